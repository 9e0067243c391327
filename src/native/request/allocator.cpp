#include "request/allocator.h"

#include "binding/notify.h"
#include "request/buffer_attributes.h"
#include "request/flight.h"
#include "tensor/tensor_import.h"
#include "tritonserver_handles.h"

namespace tb {
namespace {

using Allocator = TRITONSERVER_ResponseAllocator;
using MemoryType = TRITONSERVER_MemoryType;

// The default allocator's `buffer_userp` is null for a block, or one of these for an offer.
using Keeper = std::shared_ptr<void>;

thread_local const Memory* offered = nullptr;

TRITONSERVER_Error* default_alloc(Allocator*, const char* name, size_t size, MemoryType, int64_t,
                                  void*, void** buffer, void** buffer_userp, MemoryType* type,
                                  int64_t* type_id) noexcept {
  const Memory* offer = std::exchange(offered, nullptr);
  *buffer_userp = offer && offer->size == size ? new (std::nothrow) Keeper(offer->block) : nullptr;
  *buffer = *buffer_userp ? offer->data : allocate_block(size);
  *type = TRITONSERVER_MEMORY_CPU;
  *type_id = 0;
  if (*buffer) return nullptr;
  char message[256];
  std::snprintf(message, sizeof message, "out of memory: output '%s' needs %zu bytes", name, size);
  return c::ErrorNew(TRITONSERVER_ERROR_UNAVAILABLE, message);
}

TRITONSERVER_Error* default_release(Allocator*, void* buffer, void* keeper, size_t, MemoryType,
                                    int64_t) noexcept {
  keeper ? delete static_cast<Keeper*>(keeper) : release_block(buffer);
  return nullptr;
}

TRITONSERVER_Error* default_query(Allocator*, void*, const char*, size_t*, MemoryType* type,
                                  int64_t* type_id) noexcept {
  *type = TRITONSERVER_MEMORY_CPU;
  *type_id = 0;
  return nullptr;
}

Allocator* default_allocator() {
  static Allocator* const allocator = [] {
    Allocator* created = nullptr;
    check(c::ResponseAllocatorNew(&created, default_alloc, default_release, nullptr));
    check(c::ResponseAllocatorSetQueryFunction(created, default_query));
    return created;
  }();
  return allocator;
}

// One result of alloc_fn. It is a Python object so that release_fn runs when the last view of
// the memory goes, and before the collector takes apart a cycle that release_fn is part of.
struct Allocation {
  Allocation(const AllocatorBinding& binding, nb::handle buffer, nb::handle buffer_userp,
             size_t size, MemoryType type, int64_t type_id)
      : release_fn(binding.closure.find("release_fn").function),
        // The collector cannot see through a NumPy view, so hold the allocator only if needed.
        arguments(nb::make_tuple(release_fn ? binding.object.get() : nb::handle(Py_None), buffer,
                                 buffer_userp, size, type, type_id)) {}
  ~Allocation() { release(); }

  void release() {
    const PyRef function = std::move(release_fn);
    if (!function) return;
    run_callback("a Triton allocator's release_fn",
                 [&] { require_no_work_left(call_with_tuple(function.get(), arguments)); });
  }
  nb::handle buffer_userp() const { return PyTuple_GetItem(arguments.ptr(), 2); }
  void traverse(Visitor& visit) const {
    visit(release_fn);
    visit(arguments);
    visit(source.owner);
  }

  PyRef release_fn;
  nb::tuple arguments;
  Memory source;
};

// Triton's `buffer_userp`. Triton reads the allocator again to release the buffer.
struct Slot {
  std::shared_ptr<Allocator> allocator;
  Memory memory;
};

std::shared_ptr<Flight> flight_of(void* key) {
  std::shared_ptr<Flight> flight = Flight::find(key);
  if (!flight) throw Failure(TRITONSERVER_ERROR_UNAVAILABLE, "the request has already ended");
  return flight;
}

Callee callee_of(const AllocatorBinding& binding, const char* name) {
  Callee callee = binding.closure.find(name);
  callee.holder = nb::borrow(binding.object.get());
  return callee;
}

}  // namespace

TRITONSERVER_Error* python_alloc(Allocator*, const char* name, size_t size, MemoryType preferred,
                                 int64_t preferred_id, void* key, void** buffer,
                                 void** buffer_userp, MemoryType* type, int64_t* type_id) noexcept {
  // alloc_fn may make a request that the cache answers on this thread.
  offered = nullptr;
  return run_fallible_callback([&] {
    const auto flight = flight_of(key);
    flight->before_output();
    const AllocatorBinding& binding = flight->allocator;
    const Callee callee = callee_of(binding, "alloc_fn");
    callee.require("alloc_fn");
    const nb::tuple result =
        require_tuple(call(callee.function, callee.holder, to_str(name), size, preferred,
                           preferred_id, callee.userp),
                      "alloc_fn", {"buffer", "buffer_userp", "memory_type", "memory_type_id"});
    *type = from_python<MemoryType>(result[2], "memory_type", "MemoryType");
    *type_id = from_python<int64_t>(result[3], "memory_type_id", "int");
    const nb::object owner = make_instance<Allocation>(nb::type<Allocation>(), binding, result[0],
                                                       result[1], size, *type, *type_id);
    Memory& source = nb::inst_ptr<Allocation>(owner)->source;
    source = import_memory(result[0], size, *type, *type_id, /*for_writing=*/true);

    auto slot = std::make_unique<Slot>(Slot{binding.pointer, source.share()});
    slot->memory.owner = PyRef(owner);
    // Triton never releases a null buffer.
    *buffer = source.data ? source.data : slot.get();
    *buffer_userp = slot.release();
  });
}

TRITONSERVER_Error* python_release(Allocator*, void*, void* slot, size_t, MemoryType,
                                   int64_t) noexcept {
  delete static_cast<Slot*>(slot);
  return nullptr;
}

TRITONSERVER_Error* python_buffer_attributes(Allocator*, const char* name,
                                             TRITONSERVER_BufferAttributes* attributes, void* key,
                                             void* buffer_userp) noexcept {
  Slot* slot = static_cast<Slot*>(buffer_userp);
  TRITONSERVER_Error* error = run_fallible_callback([&] {
    const Callee callee = callee_of(flight_of(key)->allocator, "buffer_attributes_fn");
    if (!callee) return;
    // Python may keep its object, so it gets a copy. Triton keeps only the IPC handle of it.
    const auto copy = new_buffer_attributes(slot->memory, nullptr);
    notify(callee.function, callee.holder, to_str(name), BufferAttributes(copy), callee.userp,
           buffer_userp_of(slot->memory));
    copy_ipc_handle(copy.get(), attributes);
  });
  // After this error Triton forgets the buffer.
  if (error) delete slot;
  return error;
}

Allocator* AllocatorBinding::get() const { return pointer ? pointer.get() : default_allocator(); }

Memory AllocatorBinding::claim(const void* base, size_t size, void* buffer_userp) const {
  // With no buffer, Triton leaves the size and buffer_userp uninitialised.
  if (!base) return {};
  if (pointer) return std::move(static_cast<Slot*>(buffer_userp)->memory);
  if (!buffer_userp) return share_block(const_cast<void*>(base), size);
  return {const_cast<void*>(base),
          size,
          TRITONSERVER_MEMORY_CPU,
          0,
          false,
          *static_cast<Keeper*>(buffer_userp),
          {}};
}

OutputOffer::OutputOffer(const Memory& memory) {
  const bool is_unshared = !memory.owner && memory.block.use_count() == 1;
  if (is_unshared && memory.type == TRITONSERVER_MEMORY_CPU && !memory.read_only) offered = &memory;
}

OutputOffer::~OutputOffer() { offered = nullptr; }

void ResponseAllocator::hold(Closure closure) {
  std::lock_guard lock(closure_mutex_);
  closure_.exchange_with(closure);
}

AllocatorBinding ResponseAllocator::bind(nb::handle allocator, nb::handle userp) {
  if (allocator.is_none()) return {};
  if (!nb::isinstance<ResponseAllocator>(allocator)) {
    refuse_type("the allocator", "a ResponseAllocator or None", allocator);
  }
  const auto& self = nb::cast<const ResponseAllocator&>(allocator);
  AllocatorBinding binding{self.shared(), PyRef(allocator), {}};
  std::lock_guard lock(self.closure_mutex_);
  binding.closure = self.closure_.share(userp);
  return binding;
}

Callee ResponseAllocator::find_callee(const char* name, void* key, Allocator*) {
  return callee_of(flight_of(key)->allocator, name);
}

void ResponseAllocator::clear() {
  Handle::close();
  Closure dropped;
  std::lock_guard lock(closure_mutex_);
  std::swap(dropped, closure_);
}

nb::handle buffer_userp_of(const Memory& memory) {
  if (!memory.owner || !nb::isinstance<Allocation>(memory.owner.get())) return {};
  return nb::inst_ptr<Allocation>(memory.owner.get())->buffer_userp();
}

void bind_allocation(nb::module_& module) {
  constexpr destructor finalize = [](PyObject* self) {
    if (nb::inst_ready(self)) nb::inst_ptr<Allocation>(self)->release();
  };
  static const PyType_Slot slots[] = {
      {Py_tp_traverse, reinterpret_cast<void*>(traverse_slot<Allocation>)},
      {Py_tp_finalize, reinterpret_cast<void*>(finalize)},
      {0, nullptr}};
  nb::class_<Allocation>(module, "_Allocation", nb::type_slots(slots));
}

}  // namespace tb
