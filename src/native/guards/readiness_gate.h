// Defect: a question about readiness walks a model's instances with no lock, and crashes if a load
//   changes their number meanwhile.
// Releases: from r25.12.
// Test: test_readiness_against_a_change_of_the_instance_count
#pragma once

#include "guards/support/patience.h"

namespace tb {

// Keeps such questions and loads apart, without ever making a question wait.
class ReadinessGate {
 public:
  // The first version whose core asks the instances.
  static constexpr int kFirstMinorVersion = 64;
  // A model's check of its readiness may itself be waiting for the load.
  static inline Patience patience{std::chrono::seconds(10)};

  // False, and no call, while a load is under way.
  template <class Question>
  bool try_asking(Question&& question) {
    const Counted asking(questions_);
    if (loads_ > 0) return false;
    question();
    return true;
  }

  struct Counted {
    explicit Counted(std::atomic<int>& count) : count(count) { ++count; }
    ~Counted() { --count; }
    Counted(const Counted&) = delete;
    std::atomic<int>& count;
  };
  struct Closed : Counted {
    explicit Closed(ReadinessGate& gate) : Counted(gate.loads_) {
      patience.wait_for([&gate] { return gate.questions_ == 0; });
    }
  };

 private:
  std::atomic<int> questions_{0}, loads_{0};
};

}  // namespace tb
