// Defect: the response cache's key is only the model's name and version and the inputs' bytes. A
//   request gets the answer to other shapes, parameters or outputs, or that of a replaced model.
// Releases: all.
// Test: test_requests_that_differ_never_share_an_answer
//
// server/cache.cpp stands between Triton and its cache, and completes each key from here. Triton
// looks up on the thread that submits, which knows the request, but inserts on the model's, which
// knows only the key. So each miss is noted, and a key that is awaited in two ways is not inserted.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace tb::cache_keys {

// Calls `find` with the completed key, unless the cache is to be passed by. False for a miss.
bool look_up(const std::string& key, const std::function<bool(const std::string&)>& find);
// Nothing if the answer is not to be kept.
std::optional<std::string> for_insert(const std::string& key);

// Puts all that the cache holds out of reach.
void forget_answers();

// Lookups by an ensemble's later steps come on other threads, and so cannot be told apart.
enum class Steps { kUncached, kToldByBytes, kUntold };

// One request. Make it before the request looks up its model.
class Requester {
 public:
  explicit Requester(Steps steps);
  ~Requester();
  Requester(const Requester&) = delete;

  // The first lookup within `submit` is this request's. `digest` stands for what the key lacks.
  void run(const std::function<void()>& submit, const std::function<size_t()>& digest);
  bool has_missed() const { return missed_.has_value(); }
  // Triton will insert nothing more for it.
  void finish();

 private:
  friend bool look_up(const std::string&, const std::function<bool(const std::string&)>&);

  Steps steps_;
  const uint64_t epoch_;
  const std::function<size_t()>* digest_ = nullptr;
  std::optional<std::string> missed_;
};

}  // namespace tb::cache_keys
