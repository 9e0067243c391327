// The floor: the same work written straight against the C API, with a queue and malloc.
#include <dlfcn.h>

#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <mutex>

#include "triton/core/tritonserver.h"

namespace {

void* library;

#define CALL(name, ...)                                                                          \
  [&] {                                                                                          \
    static const auto function =                                                                 \
        reinterpret_cast<decltype(&TRITONSERVER_##name)>(dlsym(library, "TRITONSERVER_" #name)); \
    if (function(__VA_ARGS__)) std::abort();                                                     \
  }()

struct Queue {
  using Item = std::pair<TRITONSERVER_InferenceResponse*, uint32_t>;

  Item pop() {
    std::unique_lock lock(mutex);
    filled.wait(lock, [this] { return !items.empty(); });
    const Item item = items.front();
    items.pop_front();
    return item;
  }
  void push(Item item) {
    std::lock_guard lock(mutex);
    items.push_back(item);
    filled.notify_one();
  }

  std::mutex mutex;
  std::condition_variable filled;
  std::deque<Item> items;
} queue;

TRITONSERVER_ResponseAllocator* new_allocator() {
  TRITONSERVER_ResponseAllocator* allocator;
  CALL(
      ResponseAllocatorNew, &allocator,
      [](auto, auto, size_t size, auto, auto, auto, void** buffer, auto, auto type,
         int64_t* id) -> TRITONSERVER_Error* {
        *buffer = std::malloc(size);
        *type = TRITONSERVER_MEMORY_CPU;
        *id = 0;
        return nullptr;
      },
      [](auto, void* buffer, auto, auto, auto, auto) -> TRITONSERVER_Error* {
        std::free(buffer);
        return nullptr;
      },
      nullptr);
  return allocator;
}

void submit(TRITONSERVER_Server* server, const char* model, const float* data, int64_t length) {
  static TRITONSERVER_ResponseAllocator* const allocator = new_allocator();
  TRITONSERVER_InferenceRequest* request;
  CALL(InferenceRequestNew, &request, server, model, -1);
  CALL(InferenceRequestAddInput, request, "INPUT0", TRITONSERVER_TYPE_FP32, &length, 1);
  CALL(InferenceRequestAppendInputData, request, "INPUT0", data, length * sizeof(float),
       TRITONSERVER_MEMORY_CPU, 0);
  CALL(
      InferenceRequestSetReleaseCallback, request,
      [](TRITONSERVER_InferenceRequest* done, uint32_t, void*) {
        CALL(InferenceRequestDelete, done);
      },
      nullptr);
  CALL(
      InferenceRequestSetResponseCallback, request, allocator, nullptr,
      [](TRITONSERVER_InferenceResponse* response, uint32_t flags, void*) {
        queue.push({response, flags});
      },
      nullptr);
  CALL(ServerInferAsync, server, request, nullptr);
}

float last_value(TRITONSERVER_InferenceResponse* response) {
  const char* name;
  TRITONSERVER_DataType data_type;
  const int64_t* shape;
  uint64_t rank;
  const void* base;
  size_t size;
  TRITONSERVER_MemoryType memory_type;
  int64_t memory_type_id;
  void* userp;
  CALL(InferenceResponseError, response);
  CALL(InferenceResponseOutput, response, 0, &name, &data_type, &shape, &rank, &base, &size,
       &memory_type, &memory_type_id, &userp);
  return static_cast<const float*>(base)[shape[0] - 1];
}

}  // namespace

// Writes the last value of each response to `answers`.
extern "C" void Run(void* triton, TRITONSERVER_Server* server, const char* model, const float* data,
                    float* answers, int64_t length, int64_t requests, int64_t in_flight) {
  library = triton;
  int64_t submitted = 0, finished = 0;
  while (finished < requests) {
    for (; submitted < requests && submitted - finished < in_flight; ++submitted) {
      submit(server, model, data, length);
    }
    const auto [response, flags] = queue.pop();
    finished += flags & TRITONSERVER_RESPONSE_COMPLETE_FINAL;
    if (!response) continue;
    *answers++ = last_value(response);
    CALL(InferenceResponseDelete, response);
  }
}
