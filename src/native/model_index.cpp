#include "model_index.h"

#include "tritonserver_handles.h"
#include "values.h"

namespace tb {

std::vector<IndexRow> read_model_index(TRITONSERVER_Server* server) {
  TRITONSERVER_Message* message = nullptr;
  {
    std::lock_guard lock(repository_list);
    check(c::ServerModelIndex(server, 0, &message));
  }
  const auto owner = own(message);
  const char* json;
  size_t size;
  check(c::MessageSerializeToJson(message, &json, &size));

  std::vector<IndexRow> rows;
  check(run_fallible_callback([&] {
    for (nb::handle row :
         call(nb::module_::import_("json").attr("loads"), to_str(std::string_view(json, size)))) {
      if (!nb::borrow<nb::dict>(row).contains("version")) continue;
      const auto text = [row](const char* key) { return nb::cast<std::string>(row[key]); };
      rows.push_back({text("name"), text("version"), text("state")});
    }
  }));
  return rows;
}

}  // namespace tb
