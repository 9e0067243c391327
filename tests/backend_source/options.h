// What a model does. Config parameters set the defaults and request parameters override them.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <string>
#include <variant>
#include <vector>

#include "core.h"

namespace fixture {

using Value = std::variant<std::string, int64_t, bool, double>;

struct Parameter {
  std::string name;
  Value value;
};

// tests/README.md describes each option.
struct Options {
  int64_t delay_ms = 0;
  int64_t load_delay_ms = 0;
  int64_t yields = 0;
  int64_t ignore_cancel = 0;
  int64_t error_code = -1;
  int64_t error_after = 0;
  int64_t responses = 1;
  int64_t final_with_last = 0;
  int64_t release_last = 0;
  int64_t echo = 0;
  int64_t query = 0;
  std::string gate;

  void Set(const Parameter& parameter) {
    static constexpr std::pair<const char*, int64_t Options::*> kNumbers[] = {
        {"delay_ms", &Options::delay_ms},
        {"load_delay_ms", &Options::load_delay_ms},
        {"yields", &Options::yields},
        {"ignore_cancel", &Options::ignore_cancel},
        {"error_code", &Options::error_code},
        {"error_after", &Options::error_after},
        {"responses", &Options::responses},
        {"final_with_last", &Options::final_with_last},
        {"release_last", &Options::release_last},
        {"echo", &Options::echo},
        {"query", &Options::query},
    };
    const auto* text = std::get_if<std::string>(&parameter.value);
    if (text != nullptr && parameter.name == "gate") gate = *text;
    for (const auto& [name, member] : kNumbers) {
      if (parameter.name == name) this->*member = std::visit(ToNumber{}, parameter.value);
    }
  }

 private:
  struct ToNumber {
    int64_t operator()(const std::string& text) const { return std::atoll(text.c_str()); }
    template <typename Number>
    int64_t operator()(Number number) const {
      return static_cast<int64_t>(number);
    }
  };
};

// Triton writes a config as compact JSON, where a parameter is "name":{"string_value":"text"}.
inline Options ConfigOptions(const std::string& json) {
  const std::string middle = "\":{\"string_value\":\"";
  Options options;
  for (size_t at = json.find(middle); at != std::string::npos; at = json.find(middle, at + 1)) {
    const size_t name = json.rfind('"', at - 1) + 1;
    const size_t text = at + middle.size();
    options.Set({json.substr(name, at - name), json.substr(text, json.find('"', text) - text)});
  }
  return options;
}

inline std::vector<Parameter> RequestParameters(TRITONBACKEND_Request* request) {
  uint32_t count;
  CALL(RequestParameterCount, request, &count);
  std::vector<Parameter> parameters;
  for (uint32_t index = 0; index < count; ++index) {
    const char* name;
    TRITONSERVER_ParameterType type;
    const void* value;
    CALL(RequestParameter, request, index, &name, &type, &value);
    if (type == TRITONSERVER_PARAMETER_STRING) {
      parameters.push_back({name, std::string(static_cast<const char*>(value))});
    } else if (type == TRITONSERVER_PARAMETER_INT) {
      parameters.push_back({name, *static_cast<const int64_t*>(value)});
    } else if (type == TRITONSERVER_PARAMETER_BOOL) {
      parameters.push_back({name, *static_cast<const bool*>(value)});
    } else {
      parameters.push_back({name, *static_cast<const double*>(value)});
    }
  }
  return parameters;
}

}  // namespace fixture
