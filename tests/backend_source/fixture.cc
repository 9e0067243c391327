// The `fixture` backend: identity, with options for streams, delays and errors.
#include <chrono>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "counters.h"
#include "echo.h"

namespace fixture {
namespace {

using Clock = std::chrono::steady_clock;
constexpr uint32_t kFinal = TRITONSERVER_RESPONSE_COMPLETE_FINAL;

uint64_t Now() { return std::chrono::nanoseconds(Clock::now().time_since_epoch()).count(); }

struct Model {
  std::string name;
  bool decoupled;
  bool batching;
  Options options;
};

// What the work on one request needs, and may keep after the request is released.
struct Job {
  void Prepare(TRITONBACKEND_Request* request) {
    std::vector<Parameter> given = RequestParameters(request);
    for (const Parameter& parameter : given) options.Set(parameter);
    if (options.echo) {
      parameters = std::move(given);
      DescribeRequest(request, parameters);
    }
    if (options.query) QueryOutputBuffer(request, parameters);
    if (model->decoupled || Waits()) {
      request_id = RequestId(request);
      Record("started");
    }
  }

  bool Waits() const { return options.delay_ms > 0 || !options.gate.empty(); }

  void Record(const std::string& event) const {
    Count(event + "/" + model->name, 1);
    if (!request_id.empty()) Count(event + "/" + model->name + "/" + request_id, 1);
  }

  // Waits for the delay, and until the gate has let `index` responses and this one through.
  template <typename IsCancelled>
  void Wait(int64_t index, IsCancelled is_cancelled) const {
    const auto end = Clock::now() + std::chrono::milliseconds(options.delay_ms);
    while (true) {
      if (!options.ignore_cancel && is_cancelled()) {
        Record("cancelled");
        Fail(TRITONSERVER_ERROR_CANCELLED, "the fixture model was cancelled");
      }
      const bool shut = !options.gate.empty() && Count("gate/" + options.gate, 0) <= index;
      if (!shut && (options.delay_ms <= 0 || Clock::now() >= end)) return;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

  void FailIfAsked(int64_t responses_sent) const {
    if (options.error_code >= 0 && responses_sent >= options.error_after) {
      Fail(static_cast<TRITONSERVER_Error_Code>(options.error_code), "the fixture model failed");
    }
  }

  const Model* model;
  Options options = model->options;
  std::string request_id = {};
  std::vector<Parameter> parameters = {};
};

void Release(TRITONBACKEND_Request* request) {
  Ignore(CORE(TRITONBACKEND_RequestRelease)(request, TRITONSERVER_REQUEST_RELEASE_ALL));
}

void Send(TRITONBACKEND_Response* response, uint32_t flags, TRITONSERVER_Error* error) {
  Ignore(CORE(TRITONBACKEND_ResponseSend)(response, flags, error));
  Ignore(error);
}

void FillResponse(const Job& job, TRITONBACKEND_Request* request,
                  TRITONBACKEND_Response* response) {
  if (job.Waits()) {
    job.Wait(0, [request] {
      bool cancelled;
      CALL(RequestIsCancelled, request, &cancelled);
      return cancelled;
    });
  }
  job.FailIfAsked(0);
  ForEachRequestedOutput(request, [response](const char* name, TRITONBACKEND_Input* handle) {
    if (handle == nullptr) return;
    const Input input(handle);
    input.CopyTo(AddOutput(response, name, input.layout));
  });
  SetParameters(response, job.parameters);
  job.FailIfAsked(1);
}

// The responses of a decoupled model. Its factory keeps the model loaded.
class Stream {
 public:
  Stream(Job job, TRITONBACKEND_Request* request) : job_(std::move(job)), request_(request) {
    ForEachRequestedOutput(request, [this](const char* name, TRITONBACKEND_Input* handle) {
      wants_index_ |= std::string_view(name) == "INDEX";
      if (handle == nullptr) return;
      const Input input(handle);
      const Layout& layout = input.layout;
      outputs_.push_back({name, layout.type, std::vector(layout.shape, layout.shape + layout.rank),
                          std::string(layout.byte_size, '\0')});
      input.CopyTo(outputs_.back().data.data());
    });
    CALL(ResponseFactoryNew, &factory_, request);
  }

  void Run() {
    if (!job_.options.release_last) Release(request_);
    try {
      SendAll();
    } catch (const Failure& failure) {
      if (response_ == nullptr) CALL(ResponseNewFromFactory, &response_, factory_);
      Send(response_, kFinal, failure.error);
    }
    if (job_.options.release_last) Release(request_);
    job_.Record("finished");
    Ignore(CORE(TRITONBACKEND_ResponseFactoryDelete)(factory_));
  }

 private:
  struct Output {
    std::string name;
    TRITONSERVER_DataType type;
    std::vector<int64_t> shape;
    std::string data;
  };

  void SendAll() {
    const Options& options = job_.options;
    for (int32_t index = 0; index < options.responses; ++index) {
      job_.Wait(index, [this] {
        bool cancelled;
        CALL(ResponseFactoryIsCancelled, factory_, &cancelled);
        return cancelled;
      });
      job_.FailIfAsked(index);
      CALL(ResponseNewFromFactory, &response_, factory_);
      Fill(index);
      const bool ends = options.final_with_last && index + 1 == options.responses;
      Send(std::exchange(response_, nullptr), ends ? kFinal : 0, nullptr);
      if (ends) return;
    }
    job_.FailIfAsked(options.responses);
    Ignore(CORE(TRITONBACKEND_ResponseFactorySendFlags)(factory_, kFinal));
  }

  void Fill(int32_t index) {
    for (const auto& [name, type, shape, data] : outputs_) {
      const Layout layout{type, shape.data(), static_cast<uint32_t>(shape.size()), data.size()};
      data.copy(AddOutput(response_, name.c_str(), layout), data.size());
    }
    if (wants_index_) {
      const int64_t one = 1;
      const Layout layout{TRITONSERVER_TYPE_INT32, &one, 1, sizeof index};
      std::memcpy(AddOutput(response_, "INDEX", layout), &index, sizeof index);
    }
    SetParameters(response_, job_.parameters);
  }

  Job job_;
  TRITONBACKEND_Request* request_;
  TRITONBACKEND_ResponseFactory* factory_ = nullptr;
  TRITONBACKEND_Response* response_ = nullptr;
  std::vector<Output> outputs_;
  bool wants_index_ = false;
};

uint64_t BatchSize(const Model& model, TRITONBACKEND_Request** requests, uint32_t count) {
  if (!model.batching) return count;
  uint64_t size = 0;
  for (uint32_t index = 0; index < count; ++index) {
    TRITONBACKEND_Input* input;
    CALL(RequestInputByIndex, requests[index], 0, &input);
    size += Input(input).layout.shape[0];
  }
  return size;
}

// Statistics are reported before the response is sent, so whoever holds it can rely on them.
void Execute(const Model& model, TRITONBACKEND_ModelInstance* instance,
             TRITONBACKEND_Request* request, uint64_t start, uint64_t batch_size_to_report) {
  const auto report = [&](bool success) {
    const uint64_t end = Now();
    Ignore(CORE(TRITONBACKEND_ModelInstanceReportStatistics)(instance, request, success, start,
                                                             start, end, end));
    if (batch_size_to_report == 0) return;
    Ignore(CORE(TRITONBACKEND_ModelInstanceReportBatchStatistics)(instance, batch_size_to_report,
                                                                  start, start, end, end));
  };
  TRITONBACKEND_Response* response = nullptr;
  TRITONSERVER_Error* error = nullptr;
  try {
    Job job{&model};
    job.Prepare(request);
    if (model.decoupled) {
      Stream stream(std::move(job), request);
      report(true);
      std::thread(&Stream::Run, std::move(stream)).detach();
      return;
    }
    CALL(ResponseNew, &response, request);
    FillResponse(job, request, response);
  } catch (const Failure& failure) {
    error = failure.error;
    if (response == nullptr) CALL(ResponseNew, &response, request);
  }
  report(error == nullptr);
  Send(response, kFinal, error);
  const int64_t yields = model.options.yields;
  Release(request);
  for (int64_t turn = 0; turn < yields; ++turn) {
    const auto until = Clock::now() + std::chrono::microseconds(50);
    while (Clock::now() < until) continue;
    std::this_thread::yield();
  }
}

Model ReadModel(TRITONBACKEND_Model* handle) {
  const char* name;
  CALL(ModelName, handle, &name);
  TRITONSERVER_Message* message;
  CALL(ModelConfig, handle, 1, &message);
  const char* text;
  size_t size;
  Check(CORE(TRITONSERVER_MessageSerializeToJson)(message, &text, &size));
  const std::string json(text, size);
  Check(CORE(TRITONSERVER_MessageDelete)(message));
  const auto has = [&](const char* part) { return json.find(part) != std::string::npos; };
  return {name, has("\"decoupled\":true"), !has("\"max_batch_size\":0"), ConfigOptions(json)};
}

Model* ModelOf(TRITONBACKEND_Model* handle) {
  void* state;
  CALL(ModelState, handle, &state);
  return static_cast<Model*>(state);
}

}  // namespace
}  // namespace fixture

using namespace fixture;

// A Failure that escapes these functions is a fault of this backend, and ends the process.
extern "C" {

int64_t FixtureCount(const char* name, int64_t amount) { return Count(name, amount); }

TRITONSERVER_Error* TRITONBACKEND_Initialize(TRITONBACKEND_Backend*) {
  Dl_info caller;
  dladdr(__builtin_return_address(0), &caller);
  core_handle = dlopen(caller.dli_fname, RTLD_NOW | RTLD_NOLOAD);
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelInitialize(TRITONBACKEND_Model* handle) {
  auto* model = new Model(ReadModel(handle));
  CALL(ModelSetState, handle, model);
  Count("initialized/" + model->name, 1);
  std::this_thread::sleep_for(std::chrono::milliseconds(model->options.load_delay_ms));
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelFinalize(TRITONBACKEND_Model* handle) {
  const Model* model = ModelOf(handle);
  Count("finalized/" + model->name, 1);
  delete model;
  return nullptr;
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceExecute(TRITONBACKEND_ModelInstance* instance,
                                                       TRITONBACKEND_Request** requests,
                                                       const uint32_t count) {
  TRITONBACKEND_Model* handle;
  CALL(ModelInstanceModel, instance, &handle);
  const Model& model = *ModelOf(handle);
  const uint64_t start = Now();
  const uint64_t batch_size = BatchSize(model, requests, count);
  for (uint32_t index = 0; index < count; ++index) {
    Execute(model, instance, requests[index], start, index + 1 == count ? batch_size : 0);
  }
  return nullptr;
}

}  // extern "C"
