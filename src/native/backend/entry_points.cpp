// The functions that make this extension module a Triton backend.
#include <dlfcn.h>

#include "backend/backend.h"
#include "backend/instance.h"
#include "binding/entry_point.h"
#include "guards/last_steps.h"
#include "python/hooks.h"
#include "tritonserver_handles.h"

using namespace tb;
using namespace tb::backend;

namespace {

constexpr uint32_t kConfigVersion = 1;

struct ModelState {
  ModelId id;
  TRITONSERVER_Server* server = nullptr;
  PyRef model;  // What hooks::host_model gave.
  bool starts_together = false;
  std::shared_ptr<Warnings> warnings = std::make_shared<Warnings>();
  std::mutex one_start{};
};

nb::str to_json(TRITONSERVER_Message* message) {
  const char* text;
  size_t size;
  check(c::MessageSerializeToJson(message, &text, &size));
  return to_str({text, size});
}

nb::str config_of(TRITONBACKEND_Model* model) {
  TRITONSERVER_Message* message;
  check(api::ModelConfig(model, kConfigVersion, &message));
  const auto owner = own(message);
  return to_json(message);
}

nb::str config_of(TRITONBACKEND_Backend* backend) {
  TRITONSERVER_Message* message;  // It stays the backend's.
  check(api::BackendConfig(backend, &message));
  return to_json(message);
}

void set_config(TRITONBACKEND_Model* model, const std::string& json) {
  TRITONSERVER_Message* message;
  check(c::MessageNewFromSerializedJson(&message, json.data(), json.size()));
  const auto owner = own(message);
  check(api::ModelSetConfig(model, kConfigVersion, message));
}

ModelState* state_of(TRITONBACKEND_Model* model) {
  void* state = nullptr;
  ignore(api::ModelState(model, &state));
  return static_cast<ModelState*>(state);
}

// Null if its initialisation failed: Triton finalises such an instance all the same.
Instance* state_of(TRITONBACKEND_ModelInstance* instance) {
  void* state = nullptr;
  ignore(api::ModelInstanceState(instance, &state));
  return static_cast<Instance*>(state);
}

}  // namespace

TB_ENTRY_POINT TRITONBACKEND_Initialize(TRITONBACKEND_Backend*) {
  if (is_bound()) return nullptr;
  // This copy cannot reach Python, so it takes the one function it needs from its caller.
  Dl_info caller;
  dladdr(__builtin_return_address(0), &caller);
  void* error_new =
      dlsym(dlopen(caller.dli_fname, RTLD_NOW | RTLD_NOLOAD), "TRITONSERVER_ErrorNew");
  return reinterpret_cast<decltype(&TRITONSERVER_ErrorNew)>(error_new)(
      TRITONSERVER_ERROR_UNAVAILABLE,
      "this is not the copy of tritonbind that the process imported; if tritonbind was "
      "reinstalled meanwhile, restart the program");
}

TB_ENTRY_POINT TRITONBACKEND_GetBackendAttribute(TRITONBACKEND_Backend* backend,
                                                 TRITONBACKEND_BackendAttribute* attributes) {
  return run_fallible_callback([=] {
    const char* name;
    check(api::BackendName(backend, &name));
    if (api::BackendAttributeSetParallelModelInstanceLoading.is_available()) {
      check(api::BackendAttributeSetParallelModelInstanceLoading(attributes, true));
    }
    if (!nb::cast<bool>(hooks::prefers_cpu(to_str(name)))) return;
    check(api::BackendAttributeAddPreferredInstanceGroup(
        attributes, TRITONSERVER_INSTANCEGROUPKIND_CPU, 0, nullptr, 0));
  });
}

TB_ENTRY_POINT TRITONBACKEND_ModelInitialize(TRITONBACKEND_Model* model) {
  const ThreadName inherited(ThreadName::kOfModel);
  return run_fallible_callback([model] {
    const char *name, *directory, *backend_directory;
    uint64_t version;
    bool auto_complete;
    TRITONSERVER_Server* server;
    TRITONBACKEND_Backend* backend;
    TRITONBACKEND_ArtifactType artifact;
    check(api::ModelName(model, &name));
    check(api::ModelVersion(model, &version));
    check(api::ModelRepository(model, &artifact, &directory));
    check(api::ModelAutoCompleteConfig(model, &auto_complete));
    check(api::ModelServer(model, &server));
    check(api::ModelBackend(model, &backend));
    check(api::BackendArtifacts(backend, &artifact, &backend_directory));

    const nb::object hosted = hooks::host_model(config_of(model), version, nb::bytes(directory),
                                                nb::bytes(backend_directory), config_of(backend),
                                                reinterpret_cast<uintptr_t>(server));
    const bool starts_together = nb::hasattr(hosted, "starts_together");
    auto* state = new ModelState{{name, int64_t(version)}, server, PyRef(hosted), starts_together};
    check(api::ModelSetState(model, state));
    if (!auto_complete) return;
    const nb::object completed = call(hosted.attr("complete_config"));
    if (!completed.is_none()) set_config(model, nb::cast<std::string>(completed));
  });
}

TB_ENTRY_POINT TRITONBACKEND_ModelFinalize(TRITONBACKEND_Model* model) {
  ModelState* state = state_of(model);
  if (!state) return nullptr;
  TRITONSERVER_Error* error = run_fallible_callback([state] {
    const PyRef hosted = std::move(state->model);
    call(hosted.get().attr("close"));
  });
  delete state;
  return error;
}

TB_ENTRY_POINT TRITONBACKEND_ModelInstanceInitialize(TRITONBACKEND_ModelInstance* handle) {
  const ThreadName inherited(ThreadName::kOfModel);
  return run_fallible_callback([handle] {
    TRITONBACKEND_Model* model;
    const char* name;
    TRITONSERVER_InstanceGroupKind kind;
    int32_t device;
    check(api::ModelInstanceModel(handle, &model));
    check(api::ModelInstanceName(handle, &name));
    check(api::ModelInstanceKind(handle, &kind));
    check(api::ModelInstanceDeviceId(handle, &device));
    ModelState& state = *state_of(model);
    std::unique_lock turn(state.one_start, std::defer_lock);
    if (!state.starts_together) without_gil([&] { turn.lock(); });
    const nb::str config = config_of(model);
    const nb::object runner = call(state.model.get().attr("start_instance"), config, to_str(name),
                                   c::InstanceGroupKindString(kind), device);
    const auto instance = std::make_shared<Instance>(handle, state.server, state.id, runner,
                                                     warm_up_batches(config), state.warnings);
    check(api::ModelInstanceSetState(handle, instance.get()));
    instance->enlist();
  });
}

TB_ENTRY_POINT TRITONBACKEND_ModelInstanceFinalize(TRITONBACKEND_ModelInstance* handle) {
  Instance* instance = state_of(handle);
  if (!instance) return nullptr;
  WithoutGil released;
  return instance->shared_from_this()->finalize();
}

TB_ENTRY_POINT TRITONBACKEND_ModelInstanceExecute(TRITONBACKEND_ModelInstance* handle,
                                                  TRITONBACKEND_Request** requests,
                                                  uint32_t request_count) {
  state_of(handle)->execute(requests, request_count);
  return nullptr;
}

TB_ENTRY_POINT TRITONBACKEND_ModelInstanceReady(TRITONBACKEND_ModelInstance* handle) {
  return state_of(handle)->check_ready();
}
