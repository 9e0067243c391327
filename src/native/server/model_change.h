// Brackets one call that loads or unloads models. Every such call of ours passes here.
#pragma once

#include "guards/last_steps.h"
#include "server/server_core.h"

namespace tb {

enum class Change { load, unload, repositories };

// Who makes a change.
struct Author {
  // It does not queue, as its own load may be waiting for it.
  bool is_model = false;
  // The package's own change, for add_model or a poll, which no control mode forbids.
  bool is_manager = false;
};

class ModelChange {
 public:
  // `model` is empty if the call names none.
  ModelChange(ServerRef server, Change change, ChangeOrder::Name model, Author author);
  ~ModelChange();
  ModelChange(const ModelChange&) = delete;
  // Throws the call's error, if there is one.
  void check(TRITONSERVER_Error* error) const;

  // Throws what such a change would be refused with.
  static void require_allowed(const ServerCore& server, Change change, Author author);

 private:
  void prepare_load();
  void note_outcome() noexcept;

  const ServerRef server_;
  const Change change_;
  const ChangeOrder::Name model_;
  const unsigned escapes_ = Symbol::escapes();
  mutable bool has_succeeded_ = false;
  std::optional<MetricsTurn> turn_;
  LastSteps::Threads earlier_threads_;  // A load leaves only its new ones with steps to take.
  std::optional<ReadinessGate::Closed> closed_gate_;
  std::list<Pin> serving_;
  std::optional<HeldSteps> steps_;
};

}  // namespace tb
