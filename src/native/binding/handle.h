// Ownership of one C object by one Python object.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "binding/errors.h"
#include "python/state_lock.h"

namespace tb {

// Held by every function of `capi`, except while it waits. One lock serves all handles, since
// Triton shares state among them: deleting a metric, for one, races with creating its equal.
struct CapiTurn : Exclusive {
  CapiTurn() : Exclusive(lock) {}
  static inline StateLock lock;
};
inline constexpr nb::call_guard<CapiTurn> kInTurn{};

// Generated for each C handle type: its Python `name` and `destroy`.
template <class C>
struct HandleTraits;

// Takes ownership. `parent` is kept until the object is deleted; a forked child deletes nothing.
template <class C>
std::shared_ptr<C> own(C* pointer, std::shared_ptr<const void> parent = nullptr) {
  return {pointer, [parent = std::move(parent), forks = fork_count()](C* owned) mutable {
            const CapiTurn turn;
            if (owned && forks == fork_count()) HandleTraits<C>::destroy(owned);
            parent.reset();
          }};
}

// For a deleter, whose error nobody can act on.
inline void ignore(TRITONSERVER_Error* error) {
  if (error) c::ErrorDelete(error);
}

template <class C, class Result>
void delete_with(Function<Result(C*)>& deleter, C* object) {
  if constexpr (std::is_void_v<Result>) {
    deleter(object);
  } else {
    ignore(deleter(object));
  }
}

template <class C>
[[noreturn]] void refuse_closed() {
  refuse(std::string("this ") + HandleTraits<C>::name + " is closed");
}

// A C object for the length of one call, even if another thread closes its handle meanwhile.
template <class C>
struct Lease {
  operator C*() const { return pointer.get(); }

  std::shared_ptr<C> pointer;
  std::unique_lock<std::recursive_mutex> turn{};
};

template <class C>
class Handle {
 public:
  explicit Handle(std::shared_ptr<C> pointer) : pointer_(std::move(pointer)) {}
  Handle(Handle&& other) : pointer_(std::move(other.pointer_)) {}

  std::shared_ptr<C> shared() const {
    const CapiTurn turn;
    if (!pointer_) refuse_closed<C>();
    return pointer_;
  }

  // Calls take turns, since most C objects have no lock and some calls run without the GIL.
  Lease<C> use() {
    std::unique_lock turn(mutex_, std::try_to_lock);
    if (!turn) without_gil([&turn] { turn.lock(); });
    return {shared(), std::move(turn)};
  }

  bool closed() const { return !pointer_; }
  void close() {
    const CapiTurn turn;
    std::exchange(pointer_, nullptr);
  }

 private:
  std::shared_ptr<C> pointer_;
  std::recursive_mutex mutex_;
};

// A list of handles, as the array that C expects.
template <class C>
class HandleArray {
 public:
  HandleArray(const std::vector<Handle<C>*>& handles, const char* what) {
    for (const Handle<C>* handle : handles) {
      if (!handle) throw nb::type_error((std::string(what) + " contains None").c_str());
      pointers_.push_back(owners_.emplace_back(handle->shared()).get());
    }
  }
  const C** data() { return pointers_.data(); }
  size_t size() const { return pointers_.size(); }

 private:
  std::vector<std::shared_ptr<C>> owners_;
  std::vector<const C*> pointers_;
};

// Adds close(), closed and the context manager protocol.
template <class T>
void bind_closing(nb::class_<T>& type) {
  type.def("close", &T::close, kInTurn, "Release the C object. Closing again does nothing.")
      .def_prop_ro("closed", &T::closed, kInTurn, "Whether the handle has been closed.")
      .def("__enter__", [](nb::handle self) { return nb::borrow(self); })
      .def("__exit__", [](T& self, const nb::args&) { self.close(); }, kInTurn);
}

}  // namespace tb
