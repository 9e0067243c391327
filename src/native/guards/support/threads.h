// Telling threads apart by who started them: a new thread inherits the name of its creator.
#pragma once

#include <chrono>
#include <string>
#include <vector>

namespace tb {

// Names this thread, and so those that it starts, for as long as it lives.
class ThreadName {
 public:
  explicit ThreadName(const std::string& name);
  ~ThreadName();
  ThreadName(const ThreadName&) = delete;

 private:
  char previous_[16] = {};
};

struct ThreadState {
  std::string name;  // Empty if the thread has ended.
  bool is_asleep = true;
};

// In rising order.
std::vector<int> thread_ids();
ThreadState thread_state(int id);
// The CPU time that it has used, or 0 if it has ended.
std::chrono::nanoseconds thread_time(int id);

}  // namespace tb
