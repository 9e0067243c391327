#include "capi/constructors.h"

#include <map>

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

// Two C families of one name share their series but count its users apart, so that deleting a
// metric under one would leave a metric under the other dangling.
void construct_metric_family(MetricFamily* self, TRITONSERVER_MetricKind kind,
                             const std::string& name, const std::string& description) {
  require_text(name, "name");
  require_text(description, "description");
  using Key = std::pair<std::string, TRITONSERVER_MetricKind>;
  static auto& families = *new std::map<Key, std::weak_ptr<TRITONSERVER_MetricFamily>>;
  std::shared_ptr<TRITONSERVER_MetricFamily> family = families[{name, kind}].lock();
  if (!family) {
    TRITONSERVER_MetricFamily* created = nullptr;
    check(c::MetricFamilyNew(&created, kind, name.c_str(), description.c_str()));
    families[{name, kind}] = family = own(created);
  }
  new (self) MetricFamily(family);
}

}  // namespace tb
