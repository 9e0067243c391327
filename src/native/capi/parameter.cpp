#include "capi/parameter.h"

#include "tensor/tensor_import.h"

namespace tb {

void construct_parameter(Parameter* self, const std::string& name, nb::handle value) {
  require_text(name, "name");
  if (PyBytes_Check(value.ptr()) || PyByteArray_Check(value.ptr()) ||
      PyMemoryView_Check(value.ptr())) {
    const auto bytes = std::make_shared<Memory>(import_tensor(value).memory);
    new (self) Parameter(own(c::ParameterBytesNew(name.c_str(), bytes->data, bytes->size), bytes));
    return;
  }
  const ParameterValue plain = to_parameter_value(value, name);
  const auto* text = std::get_if<std::string>(&plain);
  const void* address =
      text ? text->c_str() : std::visit([](auto& held) -> const void* { return &held; }, plain);
  const auto type = numbered_for_library(parameter_type_of(plain));
  new (self) Parameter(own(c::ParameterNew(name.c_str(), type, address)));
}

}  // namespace tb
