#include "guards/support/queries.h"

#include "binding/values.h"
#include "tritonserver_handles.h"

namespace tb {
namespace {

// Never released. Unlike json.loads it runs no Python code, where a Ctrl-C would be raised and
// lost.
nb::handle scan_json;

nb::object parse(const nb::str& json) { return call(scan_json, json, 0)[0]; }

template <class Reader>
void read_message(TRITONSERVER_Message* message, Reader&& reader) {
  const auto owner = own(message);
  const char* json;
  size_t size;
  check(c::MessageSerializeToJson(message, &json, &size));
  check(run_fallible_callback([&] { reader(parse(to_str({json, size}))); }));
}

std::string text_of(nb::handle object, const char* key) {
  return nb::cast<std::string>(object.attr("get")(key, ""));
}

}  // namespace

void prepare_queries() {
  scan_json =
      nb::object(nb::module_::import_("json").attr("JSONDecoder")().attr("scan_once")).release();
}

int minor_version(TRITONSERVER_Server* server) {
  TRITONSERVER_Message* metadata = nullptr;
  check(c::ServerMetadata(server, &metadata));
  int minor = 0;
  read_message(metadata, [&](nb::handle parsed) {
    std::sscanf(text_of(parsed, "version").c_str(), "%*d.%d", &minor);
  });
  return minor;
}

bool is_loaded(TRITONSERVER_Server* server, const ModelId& model) {
  uint32_t flags;
  TRITONSERVER_Error* error =
      c::ServerModelBatchProperties(server, model.name.c_str(), model.version, &flags, nullptr);
  ignore(error);
  return !error;
}

std::optional<ModelFacts> facts_of(TRITONSERVER_Server* server, const std::string& name) {
  TRITONSERVER_Message* message = nullptr;
  ignore(c::ServerModelMetadata(server, name.c_str(), -1, &message));
  if (!message) return std::nullopt;
  ModelFacts facts;
  read_message(std::exchange(message, nullptr), [&](nb::handle metadata) {
    facts.is_ensemble = text_of(metadata, "platform") == "ensemble";
    for (nb::handle version : metadata["versions"]) {
      facts.versions.push_back(std::stoll(nb::cast<std::string>(version)));
    }
  });
  if (facts.is_ensemble) ignore(c::ServerModelConfig(server, name.c_str(), -1, 1, &message));
  if (!message) return facts;
  read_message(message, [&](nb::handle config) {
    for (nb::handle step :
         config.attr("get")("ensemble_scheduling", nb::dict()).attr("get")("step", nb::tuple())) {
      facts.steps.push_back(text_of(step, "model_name"));
    }
  });
  return facts;
}

std::vector<IndexRow> read_index(TRITONSERVER_Server* server) {
  TRITONSERVER_Message* index = nullptr;
  check(c::ServerModelIndex(server, 0, &index));
  std::vector<IndexRow> rows;
  read_message(index, [&](nb::handle parsed) {
    for (nb::handle row : parsed) {
      const std::string version = text_of(row, "version");
      rows.push_back({text_of(row, "name"), version.empty() ? -1 : std::stoll(version),
                      text_of(row, "state"), text_of(row, "reason")});
    }
  });
  return rows;
}

size_t warm_up_batches(const nb::str& config) {
  size_t batches = 0;
  for (nb::handle sample : parse(config).attr("get")("model_warmup", nb::tuple())) {
    if (nb::cast<size_t>(sample["batch_size"]) == 0) continue;
    batches += std::max<size_t>(nb::cast<size_t>(sample.attr("get")("count", 1)), 1);
  }
  return batches;
}

}  // namespace tb
