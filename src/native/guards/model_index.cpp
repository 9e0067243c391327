#include "guards/model_index.h"

#include <stdlib.h>

#include <algorithm>
#include <filesystem>

#include "binding/handle.h"

namespace tb {
namespace {

namespace fs = std::filesystem;

// A repository of empty folders, for as long as it takes to read the index. Only a server in
// explicit mode accepts one, and only such a server loads models from bytes.
class StandIns {
 public:
  StandIns(TRITONSERVER_Server* server, const std::set<std::string>& names) : server_(server) {
    std::error_code unlisted;
    path_ = fs::temp_directory_path(unlisted) / "tritonbind-index-XXXXXX";
    if (unlisted || !mkdtemp(path_.data())) {
      path_.clear();
      return;
    }
    for (const std::string& name : names) {
      if (name.find('/') == name.npos) fs::create_directory(fs::path(path_) / name, unlisted);
    }
    ignore(c::ServerRegisterModelRepository(server, path_.c_str(), nullptr, 0));
  }
  ~StandIns() {
    if (path_.empty()) return;
    ignore(c::ServerUnregisterModelRepository(server_, path_.c_str()));
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }
  StandIns(const StandIns&) = delete;

 private:
  TRITONSERVER_Server* const server_;
  std::string path_;
};

}  // namespace

bool ModelIndex::note(TRITONSERVER_Server* server, const std::string& name) {
  std::set<std::string> seen;
  return note_once(server, name, seen);
}

bool ModelIndex::note_once(TRITONSERVER_Server* server, const std::string& name,
                           std::set<std::string>& seen) {
  const std::optional<ModelFacts> facts =
      seen.insert(name).second ? facts_of(server, name) : std::nullopt;
  if (!facts) return false;
  if (facts->is_ensemble) has_had_ensemble_ = true;
  std::unique_lock lock(mutex_);
  const std::vector<int64_t> before =
      std::exchange(entries_[name], {*facts, ++last_serial_}).facts.versions;
  lock.unlock();
  const std::vector<int64_t>& after = facts->versions;
  bool has_lost = !std::includes(after.begin(), after.end(), before.begin(), before.end());
  for (const std::string& step : facts->steps) has_lost |= note_once(server, step, seen);
  return has_lost;
}

void ModelIndex::note_all(TRITONSERVER_Server* server) {
  std::set<std::string> seen;
  for (const IndexRow& row : read(server)) {
    if (row.state == "READY") note_once(server, row.name, seen);
  }
}

std::vector<IndexRow> ModelIndex::read(TRITONSERVER_Server* server) {
  std::lock_guard one_reader(repository_list);
  std::set<std::string> omitted;
  std::unique_lock lock(mutex_);
  const uint64_t serial = last_serial_;
  for (const auto& [name, entry] : entries_) omitted.insert(omitted.end(), name);
  lock.unlock();

  std::vector<IndexRow> rows = read_index(server);
  for (const IndexRow& row : rows) omitted.erase(row.name);
  if (!omitted.empty()) {
    const StandIns stand_ins(server, omitted);
    rows = read_index(server);
  }
  const auto is_spent = [&](const IndexRow& row) {
    return omitted.count(row.name) && !row.is_live();
  };
  rows.erase(std::remove_if(rows.begin(), rows.end(), is_spent), rows.end());

  std::set<std::string> live;
  for (const IndexRow& row : rows) {
    if (row.is_live()) live.insert(row.name);
  }
  // With model_namespacing or in another mode, stand-ins find nothing. What serves is still listed.
  for (const std::string& name : omitted) {
    for (const ModelId& model : live.count(name) ? std::vector<ModelId>() : noted(name)) {
      if (!is_loaded(server, model)) continue;
      rows.push_back({name, model.version, "READY", ""});
      live.insert(name);
    }
  }
  lock.lock();
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    const bool is_gone = entry->second.serial <= serial && !live.count(entry->first);
    entry = is_gone ? entries_.erase(entry) : std::next(entry);
  }
  return rows;
}

std::set<std::string> ModelIndex::live_names(TRITONSERVER_Server* server) try {
  std::set<std::string> names;
  for (const IndexRow& row : read(server)) {
    if (row.is_live()) names.insert(row.name);
  }
  return names;
} catch (const Failure&) {
  return {};
}

std::vector<ModelId> ModelIndex::noted(const std::optional<std::string>& only_name) {
  std::vector<ModelId> models;
  std::lock_guard lock(mutex_);
  auto [entry, end] =
      only_name ? entries_.equal_range(*only_name) : std::pair(entries_.begin(), entries_.end());
  for (; entry != end; ++entry) {
    for (int64_t version : entry->second.facts.versions) models.push_back({entry->first, version});
  }
  return models;
}

bool ModelIndex::is_ensemble(const std::string& name) {
  std::lock_guard lock(mutex_);
  const auto entry = entries_.find(name);
  return entry != entries_.end() && entry->second.facts.is_ensemble;
}

void ModelIndex::add_with_steps(const std::string& name, std::set<std::string>& names) {
  std::unique_lock lock(mutex_);
  const auto entry = entries_.find(name);
  if (!names.insert(name).second || entry == entries_.end()) return;
  const std::vector<std::string> steps = entry->second.facts.steps;
  lock.unlock();
  for (const std::string& step : steps) add_with_steps(step, names);
}

}  // namespace tb
