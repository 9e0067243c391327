#include "stream/window.h"

#include <algorithm>
#include <cstring>
#include <deque>

#include "server/server.h"
#include "stream/channel_flight.h"
#include "stream/stream.h"

namespace tb {
namespace {

using Clock = std::chrono::steady_clock;

// Rows are submitted together, so that a burst costs one release of the GIL and one wake-up of the
// model's thread. No row waits for its burst unless rows come faster than this.
constexpr size_t kLargestBurst = 16;
constexpr std::chrono::microseconds kSlowRow{100};

// The caller cannot know when a row has been read, and sources often fill one buffer again.
void copy_lent_memory(std::vector<Input>& inputs) {
  for (Input& input : inputs) {
    Memory& memory = input.tensor.memory;
    const bool is_our_copy = !memory.owner && memory.block.use_count() == 1;
    if (is_our_copy || !memory.on_host()) continue;
    Memory copy = allocate_memory(memory.size);
    if (memory.size) std::memcpy(copy.data, memory.data, memory.size);
    memory = std::move(copy);
  }
}

// For one thread at a time. Triton's threads touch only the channel.
class Window : public ChannelEnd {
 public:
  Window(nb::handle model_name, int64_t model_version, const SettingsRef& settings,
         size_t concurrency, bool is_ordered)
      : ChannelEnd(std::make_shared<Channel>(), Channel::kFirstReader),
        model_{to_text(model_name, "the model name"), model_version},
        settings_(settings),
        capacity_(concurrency),
        burst_size_(std::clamp<size_t>(concurrency / 4, 1, kLargestBurst)),
        is_ordered_(is_ordered) {}
  ~Window() { close(); }

  // This and the next return how many answers to take before another row is added.
  size_t add(const Server& server, nb::dict values, nb::handle convert, nb::handle allocator) {
    const bool is_slow = Clock::now() - last_used_ > kSlowRow;
    std::vector<Input> inputs = import_inputs(values, convert);
    copy_lent_memory(inputs);
    ServerRef core = server.core_for_new_work();
    AllocatorBinding binding = ResponseAllocator::bind(allocator, nb::none());
    const size_t tag = open_slot();
    const auto flight = std::make_shared<ChannelFlight>(std::move(core), model_, settings_,
                                                        std::move(inputs), channel_, tag);
    flight->allocator = std::move(binding);
    slots_[tag].flight = flight;
    burst_.push_back(flight);
    const Clock::time_point now = Clock::now();
    if (burst_.size() >= burst_size_ || now - last_flush_ > kSlowRow) flush();
    last_used_ = now;
    return count_due(is_slow);
  }

  size_t add_refused(const std::string& reason) {
    auto delivery = std::make_shared<Delivery>();
    delivery->tag = open_slot();
    delivery->is_final = true;
    delivery->error.emplace(TRITONSERVER_ERROR_INVALID_ARG, reason);
    delivery->model.version = model_.version;
    channel().push(std::move(delivery), false);
    return count_due(true);
  }

  void flush() {
    if (burst_.empty()) return;
    const auto flights = std::exchange(burst_, {});
    burst_.reserve(burst_size_);
    without_gil([&] {
      for (const auto& flight : flights) flight->submit_or_fail();
    });
    last_flush_ = Clock::now();
    release_dropped_references();
  }

  // The number of a row and the fields of its response, or None if that would mean to `wait`.
  nb::object take(TensorType tensor_type, bool wait) {
    collect();
    while (!has_answer(0)) {
      if (wait) flush();
      Channel::Item item = next(wait ? std::nullopt : std::optional(0.0));
      if (!item) return nb::none();
      store(std::move(item));
    }
    Slot& slot = slots_[queue_.front()];
    nb::object result = nb::make_tuple(slot.row, to_fields(*slot.answer, tensor_type));
    slot = {};
    free_.push_back(queue_.front());
    queue_.pop_front();
    last_used_ = Clock::now();
    return result;
  }

  // No more rows will come. Wakes a reader that waits for nothing else.
  void end() {
    flush();
    if (size() == 0) close();
  }

  size_t size() const { return slots_.size() - free_.size(); }

  void close() {
    if (is_inherited()) return;
    burst_.clear();
    for (const Slot& slot : std::exchange(slots_, {})) {
      if (const auto flight = slot.flight.lock()) flight->cancel();
    }
    free_.clear();
    queue_.clear();
    channel_->close(side_);
  }

 private:
  struct Slot {
    uint64_t row = 0;
    std::weak_ptr<Flight> flight;
    Channel::Item answer;
  };

  size_t open_slot() {
    if (free_.empty()) {
      free_.push_back(slots_.size());
      slots_.emplace_back();
    }
    const size_t tag = free_.back();
    free_.pop_back();
    slots_[tag].row = rows_++;
    if (is_ordered_) queue_.push_back(tag);
    return tag;
  }

  void store(Channel::Item item) {
    Slot& slot = slots_[item->tag];
    if (!is_ordered_) queue_.push_back(item->tag);
    slot.flight.reset();
    slot.answer = std::move(item);
  }

  void collect() {
    if (has_answer(0)) return;
    while (Channel::Item item = channel().take(side_)) store(std::move(item));
  }

  bool has_answer(size_t position) const {
    return position < queue_.size() && slots_[queue_[position]].answer;
  }

  // One answer for each row keeps the model busy. But a slow source must not hold answers back.
  size_t count_due(bool is_source_slow) {
    collect();
    size_t due = has_answer(0) || size() >= capacity_;
    while (is_source_slow && due && has_answer(due - 1) && has_answer(due)) ++due;
    return due;
  }

  const ModelId model_;
  const SettingsRef settings_;
  const size_t capacity_, burst_size_;
  const bool is_ordered_;
  std::vector<Slot> slots_;  // By tag.
  std::vector<size_t> free_;
  std::deque<size_t> queue_;  // Tags, in the order in which their answers are taken.
  std::vector<std::shared_ptr<ChannelFlight>> burst_;
  uint64_t rows_ = 0;
  Clock::time_point last_used_, last_flush_;
};

}  // namespace

void bind_window(nb::module_& module) {
  nb::class_<Window, ChannelEnd>(module, "Window", nb::is_final())
      .def(nb::init<nb::handle, int64_t, const SettingsRef&, size_t, bool>())
      .def("add", &Window::add, nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("add_refused", &Window::add_refused)
      .def("flush", &Window::flush)
      .def("end", &Window::end)
      .def("take", &Window::take)
      .def("__len__", &Window::size)
      .def("close", &Window::close);
}

}  // namespace tb
