// A function of the Triton library, looked up when it is first called.
#pragma once

#include <atomic>
#include <exception>

namespace tb {

class Symbol {
 public:
  constexpr Symbol(const char* name, const char* since) : name(name), since(since) {}

  // Whether the library has the function. Opens the library if need be.
  bool is_available() const;
  bool was_called() const { return address_.load() != nullptr; }

  // How many C++ exceptions have left the library on this thread.
  static unsigned escapes();

  const char* const name;
  const char* const since;  // The release that added it, or null.

 protected:
  void* address() {
    void* known = address_.load(std::memory_order_acquire);
    return known ? known : resolve();
  }
  [[noreturn]] void fail(const std::exception& escaped) const;

 private:
  void* resolve();
  std::atomic<void*> address_{nullptr};
};

template <class Signature>
class Function;

template <class Result, class... Arguments>
class Function<Result(Arguments...)> : public Symbol {
 public:
  using Symbol::Symbol;
  Result operator()(Arguments... arguments) {
    const auto function = reinterpret_cast<Result (*)(Arguments...)>(address());
    try {
      return function(arguments...);
    } catch (const std::exception& escaped) {
      fail(escaped);
    }
  }
};

}  // namespace tb
