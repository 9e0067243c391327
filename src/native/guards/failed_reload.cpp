#include "guards/failed_reload.h"

#include <set>
#include <thread>

#include "binding/handle.h"
#include "guards/model_index.h"

namespace tb {
namespace {

std::set<std::string> live_models(TRITONSERVER_Server* server) {
  std::set<std::string> names;
  for (const IndexRow& row : read_model_index(server)) {
    if (row.state != "UNAVAILABLE") names.insert(row.name);
  }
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
