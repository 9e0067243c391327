// Holds what a model returns against its configuration.
#pragma once

#include <mutex>
#include <optional>
#include <set>
#include <unordered_map>

#include "tensor/memory.h"

namespace tb::backend {

using NamedTensors = std::vector<std::pair<std::string, TensorData>>;

struct OutputSpec {
  std::string name;
  TRITONSERVER_DataType data_type;
  std::vector<Shape> shapes;  // It may have any of these; -1 matches any extent.
  bool is_reshaped;           // Triton then gives it another shape, and trusts that it had this.
};

// The instances of a model share one, so that each kind of slip is logged once.
class Warnings {
 public:
  bool is_first(const std::string& subject);

 private:
  std::mutex mutex_;
  std::set<std::string> given_;
};

// NVIDIA's backend checks nothing, and real models rely on that. So unless the rules are strict, an
// output that contradicts the configuration is passed on with a warning.
class OutputRules {
 public:
  // Needs the GIL. `runner` is a _tritonbind_model.runner.Instance.
  OutputRules(std::string model_name, nb::handle runner, std::shared_ptr<Warnings> warnings);

  // The spec of each output, or null if it is to be left out.
  std::vector<const OutputSpec*> find(const NamedTensors& outputs) const;
  const std::vector<OutputSpec>& outputs() const { return outputs_; }
  // Something to send in the tensor's place, if anything. Throws if it cannot be sent.
  std::optional<TensorData> check(const OutputSpec& spec, const TensorData& tensor) const;

  // What Triton keeps from one request of a sequence to the next.
  const std::vector<OutputSpec>& states() const { return states_; }
  // The inputs of those with no initial state, for which Triton gives whatever its memory held.
  const std::vector<std::string>& blank_states() const { return blank_states_; }
  // The next request gets a state as its input, so this is always strict.
  std::optional<TensorData> check_state(const OutputSpec& spec, const TensorData& tensor) const;

 private:
  std::optional<TensorData> check(const OutputSpec& spec, const TensorData& tensor,
                                  bool is_strict) const;
  void note_unknown(const std::string& name) const;
  std::string about(const std::string& output, const std::string& fault) const;
  [[noreturn]] void refuse_output(const std::string& output, const std::string& fault) const;
  void warn(const std::string& output, const char* subject, const std::string& fault,
            const char* outcome) const;

  const std::string model_name_;
  const bool is_strict_;
  const std::vector<OutputSpec> outputs_, states_;
  const std::vector<std::string> blank_states_;
  const std::shared_ptr<Warnings> warnings_;
  std::unordered_map<std::string, size_t> numbers_;  // The outputs', and then the states'.
};

}  // namespace tb::backend
