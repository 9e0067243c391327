// A C object that a callback is lent, as a Python handle that closes when the callback returns.
#pragma once

#include "binding/handle.h"

namespace tb {

template <class C>
class Borrowed {
 public:
  explicit Borrowed(const C* pointer)
      : object_(nb::cast(Handle<C>(std::shared_ptr<C>(const_cast<C*>(pointer), [](C*) {})))) {}
  Borrowed(const Borrowed&) = delete;

  ~Borrowed() {
    Handle<C>& handle = *nb::inst_ptr<Handle<C>>(object_);
    try {
      const auto turn = handle.use();  // Waits for a call that another thread is making.
      handle.close();
    } catch (const Failure&) {
      // The callback closed it.
    }
  }

  const nb::object& get() const { return object_; }

 private:
  const nb::object object_;
};

}  // namespace tb
