#include "guards/refused_steps.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <tuple>

namespace tb {
namespace {

using Microseconds = Admission::Microseconds;
constexpr Microseconds kClosed{0};

struct Places {
  size_t taken = 0, taken_by_parallel_steps = 0;
};

struct Tables {
  using Sequence = std::tuple<const void*, std::string, std::variant<uint64_t, std::string>>;

  void forget_idle_sequences(Microseconds now) {
    if (open_until.size() <= 2 * open_at_last_sweep) return;
    for (auto each = open_until.begin(); each != open_until.end();) {
      each = each->second < now ? open_until.erase(each) : std::next(each);
    }
    open_at_last_sweep = open_until.size();
  }

  std::mutex mutex;
  std::map<std::pair<const void*, std::string>, Places> queues;
  // Triton counts from later, when the step reaches it, so it forgets none of these sooner.
  std::map<Sequence, Microseconds> open_until;
  size_t open_at_last_sweep = 0;
};
Tables& tables = *new Tables;

Microseconds uptime() { return std::chrono::steady_clock::now().time_since_epoch(); }

}  // namespace

void forget_sequences(const void* server, const std::string& model) {
  std::lock_guard lock(tables.mutex);
  auto each = tables.open_until.lower_bound({server, model, uint64_t{0}});
  while (each != tables.open_until.end() && std::get<0>(each->first) == server &&
         std::get<1>(each->first) == model) {
    each = tables.open_until.erase(each);
  }
}

Admission::Admission(const void* server, const Schedulers& schedulers, Request request)
    : server_(server), request_(std::move(request)) {
  std::lock_guard lock(tables.mutex);
  require_room(schedulers);
  if (request_.has_parallel_steps) require_sequences(schedulers);
  for (const auto& [model, size] : schedulers.queues) {
    Places& places = tables.queues[{server_, model}];
    ++places.taken;
    places.taken_by_parallel_steps += request_.has_parallel_steps;
    queues_.push_back(model);
  }
  const Microseconds now = uptime();
  for (const auto& [model, idle] : schedulers.sequences) {
    sequences_.push_back({model, open_until(model), false});
    const bool is_open =
        request_.flags & TRITONSERVER_REQUEST_FLAG_SEQUENCE_START || now < open_until(model);
    const bool stays_open = is_open && !(request_.flags & TRITONSERVER_REQUEST_FLAG_SEQUENCE_END);
    set_open_until(model, stays_open ? now + Microseconds(idle) : kClosed);
  }
  tables.forget_idle_sequences(now);
}

Admission::~Admission() {
  std::lock_guard lock(tables.mutex);
  for (const std::string& model : queues_) leave_queue(model);
}

void Admission::require_room(const Schedulers& schedulers) const {
  for (const auto& queue : schedulers.queues) {
    const auto found = tables.queues.find({server_, queue.first});
    if (found == tables.queues.end()) continue;
    const Places& places = found->second;
    const size_t uses = std::count(schedulers.queues.begin(), schedulers.queues.end(), queue);
    const bool matters = request_.has_parallel_steps || places.taken_by_parallel_steps > 0;
    if (matters && places.taken + uses > queue.second) {
      throw Failure(TRITONSERVER_ERROR_UNAVAILABLE,
                    "Exceeds maximum queue size of model '" + queue.first + "'");
    }
  }
}

void Admission::require_sequences(const Schedulers& schedulers) const {
  for (const auto& [model, idle] : schedulers.sequences) {
    const std::string about = "a request to model '" + model + "' ";
    if (request_.correlation_id == decltype(request_.correlation_id){}) {
      refuse(about + "must specify a non-zero or non-empty correlation ID");
    }
    if (request_.rows > 1) refuse(about + "must specify batch-size 1, as it is part of a sequence");
    if (request_.flags & TRITONSERVER_REQUEST_FLAG_SEQUENCE_START) continue;
    if (open_until(model) <= uptime()) {
      refuse(about + "must specify the START flag: its sequence has not begun, or has ended");
    }
  }
}

void Admission::leave_queue(const std::string& model) const {
  const auto found = tables.queues.find({server_, model});
  found->second.taken_by_parallel_steps -= request_.has_parallel_steps;
  if (--found->second.taken == 0) tables.queues.erase(found);
}

Microseconds Admission::open_until(const std::string& model) const {
  const auto found = tables.open_until.find({server_, model, request_.correlation_id});
  return found == tables.open_until.end() ? kClosed : found->second;
}

void Admission::set_open_until(const std::string& model, Microseconds time) const {
  const Tables::Sequence sequence{server_, model, request_.correlation_id};
  time == kClosed ? void(tables.open_until.erase(sequence))
                  : void(tables.open_until[sequence] = time);
}

void Admission::on_step(const std::string& model) {
  std::lock_guard lock(tables.mutex);
  if (const auto found = std::find(queues_.begin(), queues_.end(), model); found != queues_.end()) {
    queues_.erase(found);
    leave_queue(model);
  }
  for (Sequence& sequence : sequences_) sequence.is_reached |= sequence.model == model;
}

void Admission::on_refusal() {
  std::lock_guard lock(tables.mutex);
  for (const Sequence& sequence : sequences_)
    set_open_until(sequence.model, sequence.was_open_until);
}

void Admission::on_failure(const Failure& failure) {
  std::lock_guard lock(tables.mutex);
  for (const auto& [model, was_open_until, is_reached] : sequences_) {
    if (failure.code == TRITONSERVER_ERROR_CANCELLED) {
      set_open_until(model, kClosed);
    } else if (request_.has_parallel_steps && !is_reached) {
      // It may or may not get there still.
      set_open_until(model, std::min(was_open_until, open_until(model)));
    }
  }
}

}  // namespace tb
