#include "server/server_core.h"

#include <map>

namespace tb {

Pin::Pin(ServerRef server, std::shared_ptr<void> object, ModelId model)
    : server_(std::move(server)), model_(std::move(model)) {
  std::lock_guard lock(server_->pins_mutex_);
  position_ = server_->pins_.insert(server_->pins_.end(), this);
  if (!server_->stopping_) object_ = std::move(object);
}

Pin::~Pin() {
  if (server_->is_inherited()) return;
  std::lock_guard lock(server_->pins_mutex_);
  server_->pins_.erase(position_);
}

void Pin::let_go() {
  std::shared_ptr<void> object;
  std::lock_guard lock(server_->pins_mutex_);
  object.swap(object_);
}

TRITONSERVER_Server* ServerCore::get() const {
  if (is_inherited()) refuse_after_fork();
  return server_;
}

void ServerCore::evict_pins(const std::function<bool(const ModelId&)>& predicate) {
  // Deleted after the lock is released, since that can run callbacks.
  std::vector<std::shared_ptr<void>> evicted;
  std::lock_guard lock(pins_mutex_);
  for (Pin* pin : pins_) {
    if (pin->object_ && predicate(pin->model_)) evicted.push_back(std::move(pin->object_));
  }
}

void ServerCore::catch_up_since(uint64_t generation) {
  if (generation != generation_) without_gil([this] { release_unloaded_models(); });
}

void ServerCore::release_unloaded_models() {
  std::map<std::pair<std::string, int64_t>, bool> answers;
  const auto is_gone = [&](const ModelId& model) {
    const auto [entry, is_new] = answers.try_emplace({model.name, model.version}, true);
    if (is_new && !model.name.empty()) entry->second = !is_loaded(server_, model);
    return entry->second;
  };
  for (const auto& each : work->all()) {
    const ModelId* model = each->pinning_model();
    if (model && is_gone(*model)) each->stop_pinning();
  }
  // Triton is asked outside the lock, as it may be slow to answer during a load.
  std::vector<ModelId> pinned;
  evict_pins([&](const ModelId& model) { return pinned.push_back(model), false; });
  for (const ModelId& model : pinned) is_gone(model);
  evict_pins([&](const ModelId& model) {
    const auto entry = answers.find({model.name, model.version});
    return entry != answers.end() && entry->second;
  });
}

void ServerCore::let_go_after_requests(HeldSteps& steps) {
  std::set<std::string> ensembles;
  std::vector<std::weak_ptr<Work>> requests;
  for (const auto& each : work->all()) {
    const std::string name(each->called_model());
    if (!each->is_awaited() || !steps.is_called_through(name)) continue;
    ensembles.insert(name);
    requests.push_back(each);
  }
  steps.let_go(ensembles, [requests, self = self_.lock()] {
    for (const auto& request : requests) {
      look_until(Clock::time_point::max(), [&] {
        const auto each = request.lock();
        return !each || !each->is_awaited();
      });
    }
  });
}

bool ServerCore::is_ready(const ModelId& model) {
  bool is_ready = false;
  const auto ask = [&] {
    check(c::ServerModelIsReady(get(), model.name.c_str(), model.version, &is_ready));
  };
  if (!asks_instances()) {
    ask();
  } else if (readiness_.try_asking(ask)) {
    return is_ready;
  } else {
    is_ready = is_loaded(get(), model);
  }
  return is_ready && instances_are_ready(&model);
}

bool ServerCore::is_ready() {
  if (settings.has_strict_readiness) return loaded_models_answer();
  bool is_ready = false;
  const auto ask = [&] { check(c::ServerIsReady(get(), &is_ready)); };
  if (!asks_instances()) {
    ask();
  } else if (!readiness_.try_asking(ask)) {
    const std::vector<IndexRow> rows = model_index();
    is_ready = std::all_of(rows.begin(), rows.end(), [](const IndexRow& row) {
      return row.version < 0 || row.state == "READY" || row.reason == "unloaded";
    });
    return is_ready && instances_are_ready(nullptr);
  }
  return is_ready;
}

// Triton's own answer counts every version that is on its way in or out, or that has ever failed.
// Which of the models that are not loaded are missed, the package knows.
bool ServerCore::loaded_models_answer() {
  bool is_live = false;
  check(c::ServerIsLive(get(), &is_live));
  if (!is_live || stopping_) return false;
  if (!*settings.has_strict_readiness) return true;
  if (!asks_instances()) return instances_are_ready(nullptr);
  const std::vector<ModelId> models = index_.noted();
  return std::all_of(models.begin(), models.end(), [this](const ModelId& model) {
    return !is_loaded(server_, model) || is_ready(model) || !is_loaded(server_, model);
  });
}

// What newer cores do themselves.
bool ServerCore::instances_are_ready(const ModelId* only_model) {
  std::vector<std::shared_ptr<Work>> instances;
  int64_t latest = -1;
  for (auto& each : work->all()) {
    const ModelId* model = each->served_model();
    if (!model || (only_model && model->name != only_model->name)) continue;
    if (!is_loaded(server_, *model)) continue;
    latest = std::max(latest, model->version);
    instances.push_back(std::move(each));
  }
  const int64_t version = only_model && only_model->version >= 0 ? only_model->version : latest;
  return std::all_of(instances.begin(), instances.end(), [&](const auto& instance) {
    const ModelId& model = *instance->served_model();
    // One that was unloaded meanwhile has no say.
    return (only_model && model.version != version) || instance->is_ready() ||
           (!only_model && !is_loaded(server_, model));
  });
}

}  // namespace tb
