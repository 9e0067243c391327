#include "guards/held_steps.h"

#include <thread>

#include "guards/last_steps.h"
#include "guards/replaced_records.h"

namespace tb {

HeldSteps::HeldSteps(TRITONSERVER_Server* server, ModelIndex& index) {
  if (!index.has_had_ensemble()) return;
  for (const ModelId& ensemble : index.noted()) {
    if (!index.is_ensemble(ensemble.name) || steps_.count(ensemble.name)) continue;
    std::set<std::string> names;
    index.add_with_steps(ensemble.name, names);
    for (const std::string& name : names) {
      if (index.is_ensemble(name)) continue;
      for (const ModelId& step : index.noted(name)) {
        if (auto held = hold_model(server, step)) steps_[ensemble.name].push_back(std::move(held));
      }
    }
  }
}

void HeldSteps::let_go(const std::set<std::string>& busy_ensembles,
                       std::function<void()> wait_for_requests) {
  if (steps_.empty()) return;
  decltype(steps_) busy;
  for (const std::string& name : busy_ensembles) busy.insert(steps_.extract(name));
  if (!busy.empty()) {
    std::thread([busy = std::move(busy), wait = std::move(wait_for_requests)]() mutable {
      wait();
      LastSteps::wait();
      busy.clear();
    }).detach();
  }
  if (!steps_.empty()) LastSteps::wait();
  steps_.clear();
}

}  // namespace tb
