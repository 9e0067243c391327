#include "binding/library.h"

#include <dlfcn.h>

#include "binding/errors.h"
#include "binding/values.h"
#include "python/hooks.h"

namespace tb {
namespace {

thread_local unsigned escape_count = 0;

void* library() {
  static std::atomic<void*> handle{nullptr};
  if (!handle) {
    WithGil gil;
    if (!gil) throw Failure(TRITONSERVER_ERROR_UNAVAILABLE, "the interpreter is exiting");
    handle = reinterpret_cast<void*>(nb::cast<uintptr_t>(hooks::open_library()));
  }
  return handle;
}

template <class Predicate>
nb::list server_functions(Predicate&& predicate) {
  nb::list names;
  for (const Symbol* symbol : c::all_symbols) {
    if (predicate(*symbol)) names.append(symbol->name);
  }
  return names;
}

}  // namespace

bool Symbol::is_available() const { return dlsym(library(), name) != nullptr; }

void* Symbol::resolve() {
  void* found = dlsym(library(), name);
  if (!found) {
    std::string message = std::string("this Triton library lacks ") + name;
    if (since) message += std::string(", which was added in ") + since;
    throw Failure(TRITONSERVER_ERROR_UNSUPPORTED, message);
  }
  address_.store(found, std::memory_order_release);
  return found;
}

unsigned Symbol::escapes() { return escape_count; }

void Symbol::fail(const std::exception& escaped) const {
  ++escape_count;
  std::string message = std::string(name) + " threw a C++ exception: " + escaped.what();
  if (std::string_view(escaped.what()) == "stoll") {
    message += " (is the name of a model's version directory too large a number?)";
  }
  throw Failure(TRITONSERVER_ERROR_INTERNAL, message);
}

std::string runtime_directory(const char* kind) {
  return to_path(hooks::default_directories()[kind], kind);
}

void bind_library(nb::module_& module) {
  module.def("missing_functions", [] {
    return server_functions([](const Symbol& symbol) { return !symbol.is_available(); });
  });
  module.def("uncalled_functions", [] {
    return server_functions([](const Symbol& symbol) { return !symbol.was_called(); });
  });
}

}  // namespace tb
