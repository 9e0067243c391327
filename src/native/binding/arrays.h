// Arrays that cross the C API. Each class is cheap to copy, and may be dropped without the GIL.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <initializer_list>
#include <limits>
#include <memory>

#include "binding/values.h"

namespace tb {

// Refuses a size below `least` or above `most`.
void require_size(size_t size, size_t least, size_t most, const char* what);
// The one size of the arrays that the parameter `what` counts, which has to be at most `most`.
size_t common_size(std::initializer_list<size_t> sizes, size_t most, const char* what);

template <class Count>
Count count_as(std::initializer_list<size_t> sizes, const char* what) {
  return static_cast<Count>(common_size(sizes, std::numeric_limits<Count>::max(), what));
}

template <class Count>
size_t to_size(Count count, const char* what) {
  if constexpr (std::is_signed_v<Count>) {
    if (count < 0) refuse(std::string(what) + " is negative: " + std::to_string(count));
  }
  return count;
}

// How many items Triton says that it wrote. Some functions say how many they would have needed.
template <class Count>
size_t checked_count(Count reported, size_t capacity, const char* what) {
  const size_t count = to_size(reported, (std::string("the length of ") + what).c_str());
  if (count <= capacity) return count;
  refuse(std::string(what) + " needs a capacity of " + std::to_string(count) + ", not " +
         std::to_string(capacity));
}

// Zeroed room for `size` items, and for one more that ends any text.
template <class T>
class Items {
 public:
  explicit Items(size_t size) : size_(size) {
    if (size + 1 > size) data_.reset(static_cast<T*>(std::calloc(size + 1, sizeof(T))), std::free);
    if (!data_) throw std::bad_alloc();
  }
  // A copy of `items`, with room for at least `capacity`.
  template <class Range>
  Items(const Range& items, size_t capacity) : Items(std::max(items.size(), capacity)) {
    std::copy(items.begin(), items.end(), data());
  }

  T* data() const { return data_.get(); }
  size_t size() const { return size_; }
  template <class Count>
  size_t filled(Count reported, const char* what) const {
    return checked_count(reported, size_, what);
  }

 private:
  std::shared_ptr<T> data_;
  size_t size_;
};

// The memory of a bytes, a bytearray or a memoryview, which is copied only if it is strided.
class Bytes {
 public:
  static bool accepts(nb::handle object);
  Bytes(nb::handle object, const char* what);

  const uint8_t* data() const { return data_; }
  size_t size() const { return size_; }
  const uint8_t* begin() const { return data_; }
  const uint8_t* end() const { return data_ + size_; }

  // Keeps the memory alive and in place.
  std::shared_ptr<const void> owner;

 private:
  const uint8_t* data_;
  size_t size_;
};

// Strings as an array of C strings, with a null after the last.
class Texts {
 public:
  Texts(const std::vector<std::string>& texts, const char* what);

  const char** data() const { return pointers_.data(); }
  size_t size() const { return pointers_.size(); }

 private:
  std::shared_ptr<const std::vector<std::string>> texts_;
  Items<const char*> pointers_;
};

// A Python value as a `void*` and the type that says what it points at.
class Tagged {
 public:
  // Leaves bytes, which need a size as well, to the next overload.
  Tagged(nb::handle value, std::string_view name);

  TRITONSERVER_ParameterType type() const { return parameter_type_of(value_); }
  const void* data() const;

 private:
  ParameterValue value_;
};

// Where Triton writes a result that is taken for one value. If that was a wrong guess and it is an
// array, the rest lands in spare room and the call raises.
template <class T>
class Fenced {
 public:
  Fenced() { std::fill_n(spare_, kFence, kUntouched); }

  void check(const char* what) const {
    if (std::count(spare_, spare_ + kFence, kUntouched) == kFence) return;
    throw Failure(TRITONSERVER_ERROR_INTERNAL,
                  std::string(what) + " is an array, but was bound as one value: it needs a rule");
  }

  T value{};

 private:
  static constexpr int kFence = 16;
  static constexpr unsigned char kUntouched = 0xA5;
  unsigned char spare_[4096];
};

inline nb::bytes bytes_of(const void* data, size_t size) {
  return nb::bytes(data, data ? size : 0);
}
// Up to the first NUL, if there is one.
inline nb::str text_within(const char* text, size_t size) {
  return text_of(text, std::find(text, text + size, '\0') - text);
}

}  // namespace tb
