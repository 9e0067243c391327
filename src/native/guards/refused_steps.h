// Defect: if a scheduler refuses one of an ensemble's parallel steps, Triton frees the request
//   twice, or never answers it. Full queues and unknown sequences are refused so.
// Releases: before r26.05.
// Test: test_a_full_queue_refuses_the_whole_request
#pragma once

#include <chrono>
#include <string>
#include <variant>
#include <vector>

#include "binding/errors.h"

namespace tb {

// The schedulers that a request will meet, itself or in its steps, and that can refuse it.
struct Schedulers {
  bool empty() const { return queues.empty() && sequences.empty(); }

  // For each use of a model: its name and `max_queue_size`.
  std::vector<std::pair<std::string, uint64_t>> queues;
  // A model's name and `max_sequence_idle_microseconds`.
  std::vector<std::pair<std::string, uint64_t>> sequences;
};

// For a model that has been loaded anew, or unloaded. `server` is its ServerCore.
void forget_sequences(const void* server, const std::string& model);

// Keeps count of what those schedulers hold, in order to refuse an ensemble's request as a whole.
class Admission {
 public:
  using Microseconds = std::chrono::duration<double, std::micro>;
  struct Request {
    std::variant<uint64_t, std::string> correlation_id;
    uint32_t flags;
    int64_t rows;
    // Others are refused only where they would take the place of such a request's step.
    bool has_parallel_steps;
  };

  // Throws what Triton would have said of the step.
  Admission(const void* server, const Schedulers& schedulers, Request request);
  ~Admission();
  Admission(const Admission&) = delete;

  // A step has left its queue.
  void on_step(const std::string& model);
  // Triton has not taken the request.
  void on_refusal();
  void on_failure(const Failure& failure);

 private:
  struct Sequence {
    std::string model;
    Microseconds was_open_until;
    bool is_reached;
  };

  Microseconds open_until(const std::string& model) const;
  void set_open_until(const std::string& model, Microseconds time) const;
  void require_room(const Schedulers& schedulers) const;
  void require_sequences(const Schedulers& schedulers) const;
  void leave_queue(const std::string& model) const;

  const void* const server_;
  const Request request_;
  // Guarded by the mutex of the tables.
  std::vector<std::string> queues_;  // Those that it has yet to leave.
  std::vector<Sequence> sequences_;
};

}  // namespace tb
