#include "stream/window.h"

#include <algorithm>
#include <deque>

#include "server/server.h"
#include "stream/burst.h"
#include "stream/stream.h"

namespace tb {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kLargestBurst = 16;
// No row waits for its burst unless rows come faster than this.
constexpr std::chrono::microseconds kSlowRow{100};

nb::dict to_dict(nb::handle row) {
  if (PyDict_CheckExact(row.ptr())) return nb::borrow<nb::dict>(row);
  if (!nb::hasattr(row, "keys")) refuse_type("a row", "a mapping of input names to values", row);
  return nb::borrow<nb::dict>(call(reinterpret_cast<PyObject*>(&PyDict_Type), row));
}

// For one thread at a time, which the iterator that holds it ensures. Triton's threads touch only
// the channel.
class Window : public ChannelEnd {
 public:
  Window(nb::handle server, nb::handle model_name, int64_t model_version, nb::handle convert,
         const SettingsRef& settings, nb::handle allocator, size_t concurrency, bool is_ordered,
         bool is_relayed, size_t batch_size)
      : ChannelEnd(std::make_shared<Channel>(), Channel::kFirstReader),
        server_(server),
        convert_(convert),
        allocator_(allocator),
        model_{to_text(model_name, "the model name"), model_version},
        settings_(settings),
        capacity_(concurrency),
        // A batcher would start on the first few rows, and its model then keep the GIL from us.
        burst_size_(std::max(std::clamp<size_t>(concurrency / 4, 1, kLargestBurst),
                             std::min(concurrency / 2, batch_size))),
        is_ordered_(is_ordered),
        relay_(is_relayed ? std::make_shared<Relay>() : nullptr),
        burst_(/*is_gated=*/batch_size > 1) {}
  ~Window() { close(); }

  // A row that cannot be converted is answered with the reason.
  void add(nb::handle row) {
    const Clock::time_point now = Clock::now();
    const bool is_source_slow = now - last_used_ > kSlowRow;
    last_used_ = now;
    const auto refuse_row = [this](const char* reason) {
      auto delivery = std::make_shared<Delivery>();
      delivery->tag = open_slot();
      delivery->is_final = true;
      delivery->error.emplace(TRITONSERVER_ERROR_INVALID_ARG, reason);
      delivery->model.version = model_.version;
      channel().push(std::move(delivery), false);
    };
    std::optional<std::vector<Input>> inputs;
    try {
      inputs = import_inputs(to_dict(row), convert_.get(), Copy::kAll);
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_Exception) || error.matches(PyExc_MemoryError)) throw;
      const nb::str text(error.value());
      refuse_row((nb::len(text) ? text : nb::type_name(error.type())).c_str());
    } catch (const std::runtime_error& error) {
      refuse_row(error.what());
    }
    if (inputs) add_to_burst(std::move(*inputs));
    if (burst_.size() >= burst_size_ || is_source_slow) {
      end_burst(/*may_wait=*/burst_.size() > 1 && !is_source_slow);
    }
    due_ = count_due(is_source_slow || !inputs);
  }

  void flush() {
    if (burst_.size() > 0 || (relay_ && relay_->has_waiting())) end_burst(/*may_wait=*/false);
  }

  // Adds rows from the iterator `rows`, if given, until a response is due. None if there is no row
  // left, or if that would mean to `wait`.
  nb::object take(const ResponseFactory& factory, nb::handle rows, bool wait) {
    if (!rows.is_none()) add_until_due(rows);
    if (size() == 0) {
      if (source_error_) std::rethrow_exception(std::exchange(source_error_, nullptr));
      return nb::none();
    }
    collect();
    while (!has_answer(0)) {
      flush();
      Channel::Item item = next(wait ? std::nullopt : std::optional(0.0));
      if (!item) return nb::none();
      store(std::move(item));
    }
    if (due_) --due_;
    Slot& slot = slots_[queue_.front()];
    nb::object result = factory.make(*slot.answer, slot.row);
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
    burst_.take();
    if (relay_) relay_->discard_waiting();
    for (const Slot& slot : std::exchange(slots_, {})) {
      if (slot.flight && !slot.answer) slot.flight->cancel();
    }
    free_.clear();
    queue_.clear();
    source_error_ = nullptr;
    channel_->close(side_);
  }

  void traverse(Visitor& visit) const {
    for (const PyRef* each : {&server_, &convert_, &allocator_}) visit(*each);
  }
  // The iterator is part of any cycle, and clearing that breaks it.
  void clear() {}

 private:
  struct Slot {
    uint64_t row = 0;
    std::shared_ptr<Flight> flight;  // Kept, so that it is freed on the thread that made it.
    Channel::Item answer;
  };

  // With `may_wait`, its rows are left to the model's thread.
  void end_burst(bool may_wait) {
    if (!relay_) {
      burst_.submit();
    } else if (!relay_->add(burst_.take()) || !may_wait) {
      // A model that has finished the last burst already needs only to be woken.
      const bool is_quick = may_wait && last_used_ - last_flush_ < 2 * kSlowRow;
      without_gil([&] { relay_->submit(is_quick ? 1 : Relay::kAll); });
    }
    last_used_ = last_flush_ = Clock::now();
    release_dropped_references();
  }

  void add_to_burst(std::vector<Input> inputs) {
    ServerRef core = nb::cast<const Server&>(server_.get()).core_for_new_work();
    AllocatorBinding allocator = ResponseAllocator::bind(allocator_.get(), nb::none());
    const size_t tag = open_slot();
    auto flight = std::make_shared<ChannelFlight>(std::move(core), model_, settings_,
                                                  std::move(inputs), channel_, tag);
    if (allocator.pointer) flight->allocator = std::move(allocator);
    slots_[tag].flight = flight;
    burst_.add(std::move(flight));
  }

  // The rows before a failure of the source, or a stop, keep their responses.
  void add_until_due(nb::handle rows) {
    while (!due_ && !has_source_ended_) {
      try {
        if (PyErr_CheckSignals() != 0) throw nb::python_error();
        if (const nb::object row = next_of(rows)) {
          add(row);
          continue;
        }
      } catch (const nb::python_error& error) {
        if (!error.matches(PyExc_Exception)) throw;
        source_error_ = std::current_exception();
      } catch (const Failure&) {
        source_error_ = std::current_exception();
      }
      has_source_ended_ = true;
      flush();
    }
  }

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
    slot.answer = std::move(item);
  }

  void collect() {
    if (has_answer(0)) return;
    for (Channel::Item& item : channel().take_all()) store(std::move(item));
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

  const PyRef server_, convert_, allocator_;
  const ModelId model_;
  const SettingsRef settings_;
  const size_t capacity_, burst_size_;
  const bool is_ordered_;
  const std::shared_ptr<Relay> relay_;
  std::vector<Slot> slots_;  // By tag.
  std::vector<size_t> free_;
  std::deque<size_t> queue_;  // Tags, in the order in which their answers are taken.
  Burst burst_;
  uint64_t rows_ = 0;
  size_t due_ = 0;  // Answers to take before another row is added.
  bool has_source_ended_ = false;
  std::exception_ptr source_error_;
  Clock::time_point last_used_, last_flush_;
};

}  // namespace

void bind_window(nb::module_& module) {
  nb::class_<Window, ChannelEnd>(module, "Window", nb::is_final(), collectable<Window>())
      .def(nb::init<nb::handle, nb::handle, int64_t, nb::handle, const SettingsRef&, nb::handle,
                    size_t, bool, bool, size_t>(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(),
           nb::arg(), nb::arg(), nb::arg())
      .def("add", &Window::add, nb::arg().none())
      .def("flush", &Window::flush)
      .def("end", &Window::end)
      .def("take", &Window::take, nb::arg(), nb::arg().none(), nb::arg())
      .def("__len__", &Window::size)
      .def("close", &Window::close);
}

}  // namespace tb
