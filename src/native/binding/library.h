// The one Triton library of this process.
#pragma once

#include <string>

#include "python/interpreter.h"

namespace tb {

// One of the runtime's default directories: "backend", "cache" or "repo_agent".
std::string runtime_directory(const char* kind);

void bind_library(nb::module_& module);

}  // namespace tb
