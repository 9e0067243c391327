// The queue between Triton's threads and the readers of their responses.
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
  bool is_flags_only = false;
  std::vector<Ranking> rankings;
  size_t tag = 0;  // Tells apart the requests that share a channel.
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

class Channel : public std::enable_shared_from_this<Channel> {
 public:
  using Item = std::shared_ptr<const Delivery>;
  // Each reader gets every item.
  enum Side { kFirstReader, kSecondReader, kSender };

  // While one lives, push() on its thread does not wait for room, and notes where there was none.
  struct Pacing {
    Pacing();
    ~Pacing();
    Pacing(const Pacing&) = delete;
    Pacing* const outer;
    std::shared_ptr<Channel> overfull;
  };

  // With a `limit` above 0, push() waits while the last reader has that many items unread.
  explicit Channel(size_t limit = 0, Side last_reader = kFirstReader)
      : last_reader_(last_reader), limit_(limit) {}

  // Nothing is accepted after the last item. False if the reader has been given up on.
  bool push(Item item, bool is_last);
  // Lets the sender finish without its reader: the limit gives way by a fixed amount of memory,
  // and beyond that a reader that takes nothing is given up on.
  void wind_up();
  // Discards what this reader has not read, and what is still to come.
  void close(Side reader);

  // Null if nothing is unread.
  Item take(Side reader);
  // For a channel that has one reader and no limit.
  std::list<Item> take_all();
  bool is_finished(Side reader) const;
  bool has_ended() const { return ended_; }

  // Until there is an item or the reader is finished: false if the time ran out. Without the GIL.
  bool wait(Side reader, std::chrono::nanoseconds timeout, bool may_spin);
  // False, and no wake-up, if there is no need to wait.
  bool watch(Side side, const std::shared_ptr<Waker>& waker, uint64_t token);
  void unwatch(uint64_t token);

 private:
  using Lock = std::unique_lock<std::mutex>;
  struct Cursor {
    std::list<Item>::iterator next;
    std::atomic<size_t> unread{0};
    std::atomic<bool> closed{false};
  };
  struct Watcher {
    Side side;
    std::weak_ptr<Waker> waker;
    uint64_t token;
  };

  bool can_go_on(Side side) const;
  bool make_room(Lock& lock, const Delivery& delivery);
  std::list<Item> remove_read_items();
  void notify(Lock lock);

  const Side last_reader_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Item> items_;
  Cursor cursors_[2];
  std::vector<Watcher> watchers_;
  int sleepers_ = 0;
  size_t limit_;
  std::optional<size_t> spare_bytes_;  // Set once the channel winds up.
  std::atomic<bool> ended_{false};
};

}  // namespace tb
