// Defect: the thread that destroys a model reports it as unloaded, and only then tidies the
//   server's records. By then the server may be deleted, or that record's address in use again.
// Releases: all.
// Test: test_a_server_is_freed_against_the_end_of_its_unloads
#pragma once

#include "guards/support/patience.h"

namespace tb {

struct LastSteps {
  static inline Patience patience{std::chrono::seconds(2)};

  // Such a thread cannot be told from others, but it has only a little work left. So this
  // waits until every thread has ended, sleeps, or has run for longer than that. Without the GIL.
  static void wait() noexcept;
};

}  // namespace tb
