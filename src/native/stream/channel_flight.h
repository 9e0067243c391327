// A request whose responses go into a channel, with no need for the GIL.
#pragma once

#include <functional>

#include "guards/parallel_steps.h"
#include "request/flight.h"
#include "request/trace.h"
#include "stream/channel.h"
#include "stream/deadline.h"
#include "stream/relay.h"
#include "stream/settings.h"
#include "stream/submit.h"

namespace tb {

struct Input {
  std::string name;
  TensorData tensor;
  bool is_own;  // Nothing else refers to its memory.
};

// Which inputs in host memory are copied. The caller cannot know when a model reads the others.
enum class Copy { kNone, kWritableArrays, kAll };

// `convert(name, value)` gets the values that are neither tensors nor plain arrays.
std::vector<Input> import_inputs(const nb::dict& values, nb::handle convert, Copy copy);

// Deletes each C response as it arrives, so that nothing a reader holds keeps a model loaded.
class ChannelFlight : public Flight {
 public:
  // With a `tag`, the channel is shared with other requests, and gets exactly one delivery.
  ChannelFlight(ServerRef server, ModelId model, const SettingsRef& settings,
                std::vector<Input> inputs, std::shared_ptr<Channel> channel,
                std::optional<size_t> tag = std::nullopt);

  // Throws if Triton refuses the request. Call it without the GIL, as the next.
  void submit(TRITONSERVER_InferenceTrace* trace, const TraceParent* parent = nullptr);
  // Never waits for the model, and delivers a refusal as the response. Then `done(accepted)` runs.
  void submit_or_fail(TRITONSERVER_InferenceTrace* trace = nullptr,
                      std::function<void(bool)> done = nullptr);

  Channel& channel() const { return *channel_; }

  void cancel() override;
  void before_output() override;
  void on_server_stopping() override;
  void abandon() override;

  std::shared_ptr<Relay> relay;  // If one submits it. A refusal counts as a release there.

 private:
  void on_response(TRITONSERVER_InferenceResponse* response, uint32_t flags) noexcept override;
  void on_release(uint32_t flags) noexcept override;
  std::shared_ptr<Delivery> new_delivery(bool is_final) const;
  void deliver(std::shared_ptr<Delivery> delivery);
  void fail(Failure failure);
  std::weak_ptr<ChannelFlight> weak_self();
  void add_inputs(TRITONSERVER_InferenceRequest* request, std::vector<Input>& given);
  void admit(const std::vector<Input>& given);
  void begin_run(TRITONSERVER_InferenceRequest* request, bool is_traced);
  void meet_deadline();
  void miss_deadline();

  const ModelId model_;
  const std::shared_ptr<const RequestSettings> settings_;
  std::vector<Input> unsent_;
  const std::shared_ptr<Channel> channel_;
  const std::optional<size_t> tag_;
  std::optional<cache_keys::Requester> cache_requester_;
  std::atomic<int64_t> version_;  // For a FINAL that comes with no response.
  std::atomic<bool> has_delivered_{false};
  enum Timing { kWaiting, kInTime, kTooLate };
  std::atomic<Timing> timing_{kInTime};
  deadlines::Key deadline_;
  std::shared_ptr<Admission> admission_;
  std::shared_ptr<EnsembleRun> run_;
};

}  // namespace tb
