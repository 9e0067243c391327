#include "request/trace.h"

#include <map>

#include "binding/values.h"
#include "tritonserver_handles.h"

namespace tb {
namespace {

using CTrace = TRITONSERVER_InferenceTrace;

enum Callback { kActivity, kTensorActivity, kRelease, kUserp };

// Triton spawns children unannounced, with their parent's userp, and releases them in any order.
// No moment is safe for freeing a userp, so it is the key of a family in this table.
auto& traces = *new std::map<std::pair<uintptr_t, CTrace*>, InferenceTrace*>;
uintptr_t last_family = 0;

}  // namespace

struct TraceCallbacks {
  // Null if nothing is left of the family.
  static nb::object find_or_adopt(CTrace* trace, void* key) {
    const auto family = reinterpret_cast<uintptr_t>(key);
    if (const auto known = traces.find({family, trace}); known != traces.end()) {
      return nb::find(known->second);
    }
    const auto relative = traces.lower_bound({family, nullptr});
    if (relative == traces.end() || relative->first.first != family) return {};
    const PyRef callbacks = relative->second->callbacks_.share();
    nb::object child =
        make_instance<InferenceTrace>(nb::type<InferenceTrace>(), trace, family, callbacks.get());
    nb::inst_ptr<InferenceTrace>(child)->submitted_ = true;
    nb::inst_ptr<InferenceTrace>(child)->held_for_triton_ = PyRef(child);
    return child;
  }

  template <class... Arguments>
  static void notify(nb::handle trace, Callback which, Arguments&&... arguments) {
    if (!trace) return;
    const nb::object callbacks = nb::borrow(nb::inst_ptr<InferenceTrace>(trace)->callbacks_.get());
    if (!callbacks) return;
    const nb::object function = callbacks[int{which}];
    if (!function.is_none()) call(function, trace, arguments..., callbacks[int{kUserp}]);
  }

  static void activity(CTrace* trace, TRITONSERVER_InferenceTraceActivity activity,
                       uint64_t timestamp_ns, void* key) noexcept {
    run_callback("a Triton trace's activity_fn",
                 [&] { notify(find_or_adopt(trace, key), kActivity, activity, timestamp_ns); });
  }

  static void tensor_activity(CTrace* trace, TRITONSERVER_InferenceTraceActivity activity,
                              const char* name, TRITONSERVER_DataType data_type, const void* base,
                              size_t size, const int64_t* shape, uint64_t rank,
                              TRITONSERVER_MemoryType type, int64_t type_id, void* key) noexcept {
    run_callback("a Triton trace's tensor_activity_fn", [&] {
      notify(find_or_adopt(trace, key), kTensorActivity, activity, to_str(name), data_type,
             reinterpret_cast<uintptr_t>(base), base ? size : 0,
             to_tuple(Shape(shape, shape + rank)), type, type_id);
    });
  }

  static void release(CTrace* trace, void* key) noexcept {
    run_callback("a Triton trace's release_fn", [&] {
      const nb::object object = find_or_adopt(trace, key);
      if (!object) return HandleTraits<CTrace>::destroy(trace);
      InferenceTrace* self = nb::inst_ptr<InferenceTrace>(object);
      self->held_for_triton_ = {};
      try {
        notify(object, kRelease);
      } catch (const std::exception&) {
        report_unraisable("a Triton trace's release_fn");
      }
      self->free_if_done();
    });
  }
};

void InferenceTrace::construct(InferenceTrace* self, uint32_t level, uint64_t parent_id,
                               nb::handle activity_fn, nb::handle release_fn,
                               nb::handle trace_userp) {
  construct_with_tensors(self, level, parent_id, activity_fn, nb::none(), release_fn, trace_userp);
}

void InferenceTrace::construct_with_tensors(InferenceTrace* self, uint32_t level,
                                            uint64_t parent_id, nb::handle activity_fn,
                                            nb::handle tensor_activity_fn, nb::handle release_fn,
                                            nb::handle trace_userp) {
  require_known_bits(level, kKnownBits<TRITONSERVER_InferenceTraceLevel>, "level");
  if (!activity_fn.is_none()) require_callable(activity_fn, "activity_fn");
  if (!release_fn.is_none()) require_callable(release_fn, "release_fn");
  if (!tensor_activity_fn.is_none()) {
    require_callable(tensor_activity_fn, "tensor_activity_fn");
  } else if (level & TRITONSERVER_TRACE_LEVEL_TENSORS) {
    refuse("level TENSORS needs a tensor_activity_fn");
  }
  const auto callbacks = nb::make_tuple(activity_fn, tensor_activity_fn, release_fn, trace_userp);
  const auto c_level = static_cast<TRITONSERVER_InferenceTraceLevel>(level);
  const uintptr_t family = ++last_family;
  void* key = reinterpret_cast<void*>(family);
  using On = TraceCallbacks;
  CTrace* trace = nullptr;
  check(tensor_activity_fn.is_none()
            ? c::InferenceTraceNew(&trace, c_level, parent_id, On::activity, On::release, key)
            : c::InferenceTraceTensorNew(&trace, c_level, parent_id, On::activity,
                                         On::tensor_activity, On::release, key));
  new (self) InferenceTrace(trace, family, callbacks);
}

InferenceTrace::InferenceTrace(CTrace* trace, uintptr_t family, nb::handle callbacks)
    : trace_(own(trace)), family_(family), callbacks_(callbacks) {
  traces[{family, trace}] = this;
}

InferenceTrace::~InferenceTrace() { close(); }

Lease<CTrace> InferenceTrace::use() const {
  if (closed_) refuse_closed<CTrace>();
  return {trace_};
}

void InferenceTrace::require_submitted() const {
  if (!submitted_) refuse("the trace has no model until it is submitted");
}

nb::object InferenceTrace::spawn_child_trace() const {
  CTrace* child = nullptr;
  check(c::InferenceTraceSpawnChildTrace(use(), &child));
  const PyRef callbacks = callbacks_.share();
  return make_instance<InferenceTrace>(nb::type<InferenceTrace>(), child, family_, callbacks.get());
}

void InferenceTrace::close() {
  closed_ = true;
  free_if_done();
}

void InferenceTrace::free_if_done() {
  if (!closed_ || held_for_triton_ || !trace_) return;
  traces.erase({family_, trace_.get()});
  trace_.reset();
  callbacks_ = {};
}

InferenceTrace::Loan::Loan(InferenceTrace* trace) : trace_(trace) {
  if (!trace) return;
  lease_ = trace->use();
  if (trace->submitted_) refuse("a trace can be submitted only once");
  trace->submitted_ = true;
  trace->held_for_triton_ = PyRef(nb::find(trace));
}

// Triton releases the trace of a request that it cannot schedule, but never sees the trace of one
// that fails validation. That trace is as good as new.
InferenceTrace::Loan::~Loan() {
  if (!trace_ || !trace_->held_for_triton_) return;
  trace_->submitted_ = false;
  trace_->held_for_triton_ = {};
  trace_->free_if_done();
}

}  // namespace tb
