#include "stream/responses.h"

namespace tb {
namespace {

// The public fields of InferenceResponse, interned at import.
struct {
  nb::handle model, request_id, parameters, outputs, error, classification_label, final,
      classifications, row, flags_only;
} field;

nb::object to_label(const RankedClass& ranked) {
  return ranked.label ? nb::object(to_str(*ranked.label)) : nb::object(nb::none());
}

nb::object only_best_label(const std::vector<Ranking>& rankings) {
  const std::vector<RankedClass>* only_row = nullptr;
  for (const Ranking& ranking : rankings) {
    for (const auto& row : ranking.rows) {
      if (std::exchange(only_row, &row)) return nb::none();
    }
  }
  return only_row && !only_row->empty() ? to_label(only_row->front()) : nb::object(nb::none());
}

}  // namespace

ResponseFactory::ResponseFactory(nb::type_object response_type,
                                 nb::type_object_t<TensorView> tensor_type,
                                 nb::handle classification_type, nb::handle model_at)
    : response_type_(std::move(response_type)),
      tensor_type_(std::move(tensor_type)),
      classification_type_(nb::borrow(classification_type)),
      model_at_(nb::borrow(model_at)) {}

nb::object ResponseFactory::make(const Delivery& delivery, std::optional<uint64_t> row) const {
  nb::dict parameters, outputs;
  for (const auto& [name, value] : delivery.parameters) parameters[to_str(name)] = to_python(value);
  for (const OutputData& output : delivery.outputs) {
    outputs[to_str(output.name)] = make_instance<TensorView>(tensor_type_, output.tensor.share());
  }
  auto* type = reinterpret_cast<PyTypeObject*>(response_type_.ptr());
  const auto create = reinterpret_cast<newfunc>(PyType_GetSlot(type, Py_tp_new));
  nb::object response = nb::steal(create(type, nb::tuple().ptr(), nullptr));
  if (!response) throw nb::python_error();
  const auto set = [&response](nb::handle name, nb::handle value) {
    nb::setattr(response, name, value);
  };
  set(field.model, model_of(delivery.model.version));
  set(field.request_id, to_str(delivery.request_id));
  set(field.parameters, parameters);
  set(field.outputs, outputs);
  set(field.error, delivery.error ? delivery.error->to_python() : nb::object(nb::none()));
  set(field.classification_label, only_best_label(delivery.rankings));
  set(field.final, nb::bool_(delivery.is_final));
  set(field.classifications, classifications_of(delivery.rankings));
  if (delivery.is_flags_only) set(field.flags_only, nb::bool_(true));
  if (row) set(field.row, nb::int_(*row));
  return response;
}

nb::object ResponseFactory::model_of(int64_t version) const {
  const nb::int_ key(version);
  if (nb::object known = models_.get(key, nb::handle())) return known;
  nb::object model = call(model_at_, key);
  models_[key] = model;
  return model;
}

nb::dict ResponseFactory::classifications_of(const std::vector<Ranking>& rankings) const {
  nb::dict by_output;
  for (const Ranking& ranking : rankings) {
    nb::list rows;
    for (const auto& row : ranking.rows) {
      nb::list classes;
      for (const RankedClass& each : row) {
        classes.append(call(classification_type_, each.index, each.score, to_label(each)));
      }
      rows.append(classes);
    }
    by_output[to_str(ranking.output)] = rows;
  }
  return by_output;
}

void ResponseFactory::traverse(Visitor& visit) const {
  for (const auto* each : {&response_type_, &tensor_type_, &classification_type_, &model_at_}) {
    visit(*each);
  }
  visit(models_);
}

void bind_responses(nb::module_& module) {
  const auto name = PyUnicode_InternFromString;
  field = {name("model"),     name("request_id"),      name("parameters"),
           name("outputs"),   name("error"),           name("classification_label"),
           name("final"),     name("classifications"), name("row"),
           name("flags_only")};
  nb::class_<ResponseFactory>(module, "ResponseFactory", nb::is_final(),
                              collectable<ResponseFactory>())
      .def(nb::init<nb::type_object, nb::type_object_t<TensorView>, nb::handle, nb::handle>());
}

}  // namespace tb
