// capi.InferenceRequest.
#pragma once

#include <functional>

#include "request/flight.h"
#include "server/server.h"

namespace tb {

class InferenceTrace;

// A record of the edits made to a request. They are tried on a draft, which is never submitted,
// and replayed on a new C request for each submit.
class InferenceRequest {
 public:
  using Step = std::function<TRITONSERVER_Error*(TRITONSERVER_InferenceRequest*)>;

  struct Edit {
    std::string_view topic;          // Empty if there is nothing to replay.
    std::optional<std::string> key;  // Which input, output or parameter it concerns.
    Step step;
    Memory memory{};                                              // What the step lends to Triton.
    TRITONSERVER_DataType data_type = TRITONSERVER_TYPE_INVALID;  // Of the input that it adds.
  };

  static void construct(InferenceRequest* self, const Server& server, const std::string& model_name,
                        int64_t model_version);
  InferenceRequest(ServerRef server, ModelId model);
  InferenceRequest(InferenceRequest&&) = default;

  // The draft.
  Lease<TRITONSERVER_InferenceRequest> use();
  // Once it has succeeded, drops the earlier edits of the `undone` topics that have its key.
  void edit(Edit edit, std::initializer_list<std::string_view> undone);

  void set_release_callback(nb::handle request_release_fn, nb::handle request_release_userp);
  void set_response_callback(nb::handle response_allocator, nb::handle response_allocator_userp,
                             nb::handle response_fn, nb::handle response_userp);
  void get_next_response(nb::handle future);

  void submit(nb::handle self, const ServerRef& server, InferenceTrace* trace);
  void cancel();
  bool is_cancelled() const;

  bool closed() const { return !server_; }
  void close() { clear(); }
  void traverse(Visitor& visit) const;
  void clear();

  // What a submission takes with it.
  struct Callbacks {
    Callbacks share() const;
    PyRef release_fn, release_userp, response_fn, response_userp;
    // With no response_fn: lists of the responses and the futures that wait for each other.
    PyRef unread_responses, waiting_futures;
  };

 private:
  void require_open() const;
  void require_idle() const;

  ServerRef server_;
  ModelId model_;
  std::vector<Edit> edits_;
  std::weak_ptr<TRITONSERVER_InferenceRequest> draft_;
  std::unique_ptr<Pin> draft_pin_;
  size_t edits_of_draft_ = 0;
  Callbacks callbacks_;
  PyRef allocator_, allocator_userp_;
  std::weak_ptr<Flight> last_flight_;
  bool cancelled_ = false;
};

}  // namespace tb
