#include "binding/callback.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>

namespace tb {
namespace {

struct Registered {
  Closure closure;
  std::vector<Registration::End> ends;
};
using Table = std::map<void*, Registered>;

// Dropping a callable can run any Python code, so what leaves the table outlives the lock.
std::mutex table_mutex;
Table& table = *new Table;

template <class Callables>
auto find_named(Callables& callables, std::string_view name) {
  return std::find_if(callables.begin(), callables.end(),
                      [name](const auto& each) { return each.name == name; });
}

}  // namespace

void Callee::require(const char* name) const {
  if (!*this) throw Failure(TRITONSERVER_ERROR_UNAVAILABLE, std::string("there is no ") + name);
}

Closure::Closure(nb::handle userp) : userp_(userp) {
  static std::atomic<uintptr_t> last_key{0};
  key_ = ++last_key;
}

void Closure::add(const char* name, nb::handle function) {
  require_callable(function, name);
  callables_.push_back({name, PyRef(function)});
}

void Closure::add_optional(const char* name, nb::handle function) {
  if (!function.is_none()) add(name, function);
}

Callee Closure::find(std::string_view name) const {
  const auto found = find_named(callables_, name);
  if (found == callables_.end()) return {};
  return {nb::borrow(found->function.get()), nb::borrow(userp_.get())};
}

Closure Closure::share(nb::handle userp) const {
  Closure copy;
  copy.key_ = key_;
  copy.userp_ = PyRef(userp ? userp : userp_.get());
  copy.callables_.reserve(callables_.size());
  for (const auto& [name, function] : callables_) {
    copy.callables_.push_back({name, function.share()});
  }
  return copy;
}

void Closure::exchange_with(Closure& other) {
  for (auto& [name, function] : other.callables_) {
    if (const auto own = find_named(callables_, name); own != callables_.end()) {
      std::swap(own->function, function);
    } else {
      callables_.push_back({name, function.share()});
    }
  }
}

void Closure::move_into(Closure& other, std::string_view name) {
  const auto found = find_named(callables_, name);
  if (found == callables_.end()) return;
  other.callables_.push_back(std::move(*found));
  callables_.erase(found);
}

void Closure::traverse(Visitor& visit) const {
  visit(userp_);
  for (const Callable& each : callables_) visit(each.function);
}

Registration::Registration(Closure closure, std::initializer_list<End> ends) : key_(closure.key()) {
  if (closure.is_empty()) return;
  std::lock_guard lock(table_mutex);
  table.emplace(key_, Registered{std::move(closure), ends});
}

Registration::~Registration() {
  if (is_accepted_) {
    find(kReturn, key_);
    return;
  }
  Table::node_type refused;
  std::lock_guard lock(table_mutex);
  refused = table.extract(key_);
}

Callee Registration::find(std::string_view name, void* key) {
  Closure ended;
  Table::node_type finished;
  std::lock_guard lock(table_mutex);
  const auto found = table.find(key);
  if (found == table.end()) return {};
  auto& [closure, ends] = found->second;
  Callee callee = closure.find(name);
  for (const End& end : ends) {
    if (end.event == name) closure.move_into(ended, end.name);
  }
  if (closure.is_empty()) finished = table.extract(found);
  return callee;
}

void Registration::drop_all() {
  Table all;
  std::lock_guard lock(table_mutex);
  all.swap(table);
}

nb::tuple require_tuple(nb::handle result, const char* callable,
                        std::initializer_list<const char*> names) {
  if (nb::isinstance<nb::tuple>(result) && nb::len(result) == names.size()) {
    return nb::borrow<nb::tuple>(result);
  }
  std::string expected;
  for (const char* name : names) expected += (expected.empty() ? "(" : ", ") + std::string(name);
  refuse_type(std::string("the result of ") + callable, (expected + ")").c_str(), result);
}

}  // namespace tb
