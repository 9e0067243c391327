// The queue between Triton's threads and the readers of one request.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <list>
#include <mutex>

#include "request/response_data.h"
#include "stream/classification.h"

namespace tb {

struct Delivery : ResponseData {
  bool is_final = false;
  std::vector<Ranking> rankings;
};

// Tells an event loop which of its waits can go on, with one write for each burst.
class Waker {
 public:
  Waker();
  ~Waker();
  Waker(const Waker&) = delete;

  int descriptor() const { return descriptor_; }
  void wake(uint64_t token);
  std::vector<uint64_t> take_tokens();

 private:
  const int descriptor_;
  std::mutex mutex_;
  std::vector<uint64_t> tokens_;
};

class Channel {
 public:
  using Item = std::shared_ptr<const Delivery>;

  // With a `limit` above 0, push() waits while that many items are unread.
  explicit Channel(size_t limit) : limit_(limit) {}

  // Nothing is accepted after a final item.
  void push(Item item);
  void lift_limit();
  // Discards what is unread and what is still to come.
  void close();

  // Null if nothing is unread.
  Item take();
  bool is_finished() const { return finished_; }
  bool has_ended() const { return ended_; }

  // Until there is an item or the channel is finished. Call it without the GIL.
  void wait(std::chrono::nanoseconds timeout, bool spin);
  // False, and no wake-up, if there is no need to wait.
  bool watch(const std::shared_ptr<Waker>& waker, uint64_t token);
  void unwatch(uint64_t token);

 private:
  struct Watcher {
    std::weak_ptr<Waker> waker;
    uint64_t token;
  };
  void wake_readers(std::unique_lock<std::mutex> lock);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Item> items_;
  std::vector<Watcher> watchers_;
  size_t limit_;
  int sleepers_ = 0;
  std::atomic<bool> ended_{false};     // No more items will be added.
  std::atomic<bool> finished_{false};  // And none is left.
  std::atomic<bool> readable_{false};  // There is an item, or the channel is finished.
};

}  // namespace tb
