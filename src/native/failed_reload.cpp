#include "failed_reload.h"

#include <set>
#include <thread>

#include "tritonserver_handles.h"
#include "values.h"

namespace tb {
namespace {

std::set<std::string> live_models(TRITONSERVER_Server* server) {
  TRITONSERVER_Message* message = nullptr;
  check(c::ServerModelIndex(server, 0, &message));
  const auto owner = own(message);
  const char* json;
  size_t size;
  check(c::MessageSerializeToJson(message, &json, &size));

  std::set<std::string> names;
  check(run_fallible_callback([&] {
    for (nb::handle row :
         nb::module_::import_("json").attr("loads")(to_str(std::string_view(json, size)))) {
      const auto state = nb::cast<std::string>(row.attr("get")("state", "UNAVAILABLE"));
      if (state != "UNAVAILABLE") names.insert(nb::cast<std::string>(row["name"]));
    }
  }));
  return names;
}

}  // namespace

bool is_failed_reload(TRITONSERVER_Server* server, const Failure& failure) {
  constexpr std::string_view kBefore = "load failed for model '", kAfter = "': version ";
  const std::string message = failure.what();
  const size_t start = message.find(kBefore), end = message.find(kAfter, start);
  if (end == message.npos) return false;
  const std::string name = message.substr(0, end).substr(start + kBefore.size());
  bool is_ready = false;
  ignore(without_gil([&] { return c::ServerModelIsReady(server, name.c_str(), -1, &is_ready); }));
  return is_ready;
}

bool unload_all_models(TRITONSERVER_Server* server, std::chrono::seconds limit) {
  const auto deadline = std::chrono::steady_clock::now() + limit;
  try {
    for (const std::string& name : live_models(server)) {
      ignore(c::ServerUnloadModel(server, name.c_str()));
    }
    while (!live_models(server).empty()) {
      if (std::chrono::steady_clock::now() >= deadline) return false;
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    return true;
  } catch (const Failure&) {
    return false;
  }
}

}  // namespace tb
