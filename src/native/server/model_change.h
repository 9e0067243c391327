// Brackets one call that loads or unloads models.
#pragma once

#include "guards/new_threads.h"
#include "server/server_core.h"

namespace tb {

enum class Change { load, unload, repositories };

class ModelChange {
 public:
  // `model` is empty if the call names none.
  ModelChange(ServerRef server, Change change, ChangeOrder::Name model, bool is_by_model);
  ~ModelChange();
  ModelChange(const ModelChange&) = delete;
  // Throws the call's error, if there is one.
  void check(TRITONSERVER_Error* error) const;

 private:
  void require_changeable() const;
  void prepare_load();

  const ServerRef server_;
  const ChangeOrder::Name model_;
  const unsigned escapes_ = Symbol::escapes();
  std::optional<NewThreads> new_threads_;
  std::list<Pin> serving_;
};

}  // namespace tb
