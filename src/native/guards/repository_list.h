// Defect: Triton builds its index without a lock, and crashes if a repository comes or goes
//   meanwhile.
// Releases: all.
// Test: test_the_index_against_repositories_that_come_and_go
#pragma once

#include <mutex>

namespace tb {

// Taken without the GIL.
inline std::mutex repository_list;

}  // namespace tb
