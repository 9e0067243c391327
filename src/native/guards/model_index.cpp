#include "guards/model_index.h"

#include "binding/values.h"
#include "tritonserver_handles.h"

namespace tb {
namespace {

// Never released. Unlike json.loads it runs no Python code, where a Ctrl-C would be raised and
// lost.
nb::handle scan_json;

std::string take_json(TRITONSERVER_Message* message) {
  const auto owner = own(message);
  const char* json;
  size_t size;
  check(c::MessageSerializeToJson(message, &json, &size));
  return {json, size};
}

}  // namespace

void prepare_model_index() {
  scan_json =
      nb::object(nb::module_::import_("json").attr("JSONDecoder")().attr("scan_once")).release();
}

std::vector<IndexRow> read_model_index(TRITONSERVER_Server* server) {
  TRITONSERVER_Message* message = nullptr;
  {
    std::lock_guard lock(repository_list);
    check(c::ServerModelIndex(server, 0, &message));
  }
  const std::string json = take_json(message);
  std::vector<IndexRow> rows;
  check(run_fallible_callback([&] {
    const nb::object parsed = call(scan_json, to_str(json), 0)[0];
    for (nb::handle row : parsed) {
      if (!nb::borrow<nb::dict>(row).contains("version")) continue;
      const auto text = [row](const char* key) { return nb::cast<std::string>(row[key]); };
      rows.push_back({text("name"), std::stoll(text("version")), text("state")});
    }
  }));
  return rows;
}

bool serves_ensemble(TRITONSERVER_Server* server, const std::vector<IndexRow>& index) {
  for (const IndexRow& row : index) {
    if (row.state != "READY") continue;
    TRITONSERVER_Message* metadata = nullptr;
    ignore(c::ServerModelMetadata(server, row.name.c_str(), row.version, &metadata));
    // Quotes inside a name are escaped, so no name can look like this.
    if (metadata && take_json(metadata).find(R"("platform":"ensemble")") != std::string::npos) {
      return true;
    }
  }
  return false;
}

}  // namespace tb
