#include "request/trace.h"

#include <map>

#include "binding/notify.h"
#include "tritonserver_handles.h"

namespace tb {
namespace {

using CTrace = TRITONSERVER_InferenceTrace;

// Triton spawns children unannounced, with their parent's userp, and releases them in any order.
// No moment is safe for freeing a userp, so it is the key of a family in this table.
auto& traces = *new std::map<std::pair<void*, CTrace*>, InferenceTrace*>;

// Guards the table and every trace's members. Nothing under it runs or waits for Python.
std::recursive_mutex traces_mutex;

}  // namespace

InferenceTrace::InferenceTrace(std::shared_ptr<CTrace> trace, Closure closure)
    : trace_(std::move(trace)), closure_(std::move(closure)) {
  std::lock_guard lock(traces_mutex);
  traces[{closure_.key(), trace_.get()}] = this;
}

Callee InferenceTrace::find_callee(const char* name, void* key, CTrace* trace) {
  nb::object spare;
  std::unique_lock lock(traces_mutex);
  auto known = traces.find({key, trace});
  if (known == traces.end()) {
    lock.unlock();
    spare = nb::inst_alloc(nb::type<InferenceTrace>());
    lock.lock();
    known = traces.find({key, trace});
  }
  InferenceTrace* self = known == traces.end() ? nullptr : known->second;
  if (!self) {
    const auto relative = traces.lower_bound({key, nullptr});
    if (relative == traces.end() || relative->first.first != key) return {};
    self = new (nb::inst_ptr<InferenceTrace>(spare))
        InferenceTrace(own(trace), relative->second->closure_.share());
    nb::inst_mark_ready(spare);
    self->submitted_ = true;
    self->held_for_triton_ = PyRef(spare);
  }
  Callee callee = self->closure_.find(name);
  lock.unlock();
  // Alive, since it is held either for Triton or by the caller of report_activity.
  callee.holder = nb::find(self);
  return callee;
}

void InferenceTrace::on_release(CTrace* trace, void* key) noexcept {
  run_callback("release_fn", [&] {
    const Callee callee = find_callee("release_fn", key, trace);
    // Nothing is left of the family.
    if (!callee.holder) return HandleTraits<CTrace>::destroy(trace);
    InferenceTrace* self = nb::inst_ptr<InferenceTrace>(callee.holder);
    {
      std::lock_guard lock(traces_mutex);
      self->held_for_triton_ = {};
    }
    if (callee)
      run_callback("release_fn", [&] { notify(callee.function, callee.holder, callee.userp); });
    self->free_if_done();
  });
}

Lease<CTrace> InferenceTrace::use() const {
  std::lock_guard lock(traces_mutex);
  if (closed_) refuse_closed<CTrace>();
  return {trace_};
}

void InferenceTrace::require_submitted() const {
  std::lock_guard lock(traces_mutex);
  if (!submitted_) refuse("the trace has no model until it is submitted");
}

nb::object InferenceTrace::adopt_child(std::shared_ptr<CTrace> child) const {
  std::unique_lock lock(traces_mutex);
  Closure closure = closure_.share();
  lock.unlock();
  return make_instance<InferenceTrace>(nb::type<InferenceTrace>(), std::move(child),
                                       std::move(closure));
}

bool InferenceTrace::closed() const {
  std::lock_guard lock(traces_mutex);
  return closed_;
}

void InferenceTrace::close() {
  std::unique_lock lock(traces_mutex);
  closed_ = true;
  lock.unlock();
  free_if_done();
}

void InferenceTrace::free_if_done() {
  std::shared_ptr<CTrace> deleted;
  Closure dropped;
  std::lock_guard lock(traces_mutex);
  // During a call the trace stays in the table, or a callback would take it for a new child.
  if (!closed_ || held_for_triton_ || trace_.use_count() != 1) return;
  traces.erase({closure_.key(), trace_.get()});
  deleted.swap(trace_);
  std::swap(dropped, closure_);
}

InferenceTrace::Loan::Loan(InferenceTrace* trace) : trace_(trace) {
  if (!trace) return;
  object_ = PyRef(nb::find(trace));
  std::lock_guard lock(traces_mutex);
  lease_ = trace->use();
  if (trace->submitted_) refuse("a trace can be submitted only once");
  trace->submitted_ = true;
  trace->held_for_triton_ = object_.share();
}

// Triton releases the trace of a request that it cannot schedule, but never sees the trace of one
// that fails validation. That trace is as good as new.
InferenceTrace::Loan::~Loan() {
  if (!trace_) return;
  PyRef never_lent;
  std::unique_lock lock(traces_mutex);
  if (!is_accepted_ && trace_->held_for_triton_) {
    trace_->submitted_ = false;
    never_lent = std::move(trace_->held_for_triton_);
  }
  lease_ = {};
  lock.unlock();
  trace_->free_if_done();
}

void require_tensor_callback(uint32_t level, nb::handle tensor_activity_fn) {
  if (level & TRITONSERVER_TRACE_LEVEL_TENSORS && tensor_activity_fn.is_none()) {
    refuse("level TENSORS needs a tensor_activity_fn");
  }
}

}  // namespace tb
