#include "binding/introspection.h"

#include <structmember.h>

namespace tb {
namespace {

// nanobind's functions take no attributes, so this stands before one and adds `__text_signature__`.
struct SignedFunction {
  PyObject head;
  vectorcallfunc vectorcall;
  PyObject* function;
  const char* parameters;
};

SignedFunction& from(PyObject* self) { return *reinterpret_cast<SignedFunction*>(self); }

PyObject* forward_call(PyObject* self, PyObject* const* arguments, size_t count, PyObject* names) {
  return PyObject_Vectorcall(from(self).function, arguments, count, names);
}

PyObject* get_attribute(PyObject* self, PyObject* name) {
  for (const char* own : {"__text_signature__", "__class__", "__get__"}) {
    if (PyUnicode_CompareWithASCIIString(name, own) == 0)
      return PyObject_GenericGetAttr(self, name);
  }
  return PyObject_GetAttr(from(self).function, name);
}

// help() asks the type for this, and not get_attribute.
PyObject* get_doc(PyObject* self, void*) {
  return PyObject_GetAttrString(from(self).function, "__doc__");
}

PyObject* bind_to_instance(PyObject* self, PyObject* instance, PyObject*) {
  if (!instance || instance == Py_None) return Py_NewRef(self);
  const nb::object types = nb::steal(PyImport_ImportModule("types"));
  return types ? PyObject_CallMethod(types.ptr(), "MethodType", "OO", self, instance) : nullptr;
}

int traverse(PyObject* self, visitproc visit, void* argument) {
  Visitor visitor(visit, argument);
  visitor(nb::handle(self).type());
  visitor(from(self).function);
  return visitor.result;
}

void deallocate(PyObject* self) {
  const nb::handle type = nb::handle(self).type();
  PyObject_GC_UnTrack(self);
  Py_XDECREF(from(self).function);
  PyObject_GC_Del(self);
  type.dec_ref();
}

PyTypeObject* make_type() {
  static PyMemberDef members[] = {
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(SignedFunction, vectorcall), READONLY, nullptr},
      {"__text_signature__", T_STRING, offsetof(SignedFunction, parameters), READONLY, nullptr},
      {}};
  static PyGetSetDef getters[] = {{"__doc__", get_doc, nullptr, nullptr, nullptr}, {}};
  static PyType_Slot slots[] = {{Py_tp_members, members},
                                {Py_tp_getset, getters},
                                {Py_tp_call, reinterpret_cast<void*>(PyVectorcall_Call)},
                                {Py_tp_getattro, reinterpret_cast<void*>(get_attribute)},
                                {Py_tp_descr_get, reinterpret_cast<void*>(bind_to_instance)},
                                {Py_tp_traverse, reinterpret_cast<void*>(traverse)},
                                {Py_tp_dealloc, reinterpret_cast<void*>(deallocate)},
                                {}};
  static PyType_Spec spec = {"_native.function", sizeof(SignedFunction), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL |
                                 Py_TPFLAGS_METHOD_DESCRIPTOR | Py_TPFLAGS_IMMUTABLETYPE |
                                 Py_TPFLAGS_DISALLOW_INSTANTIATION,
                             slots};
  PyObject* type = PyType_FromSpec(&spec);
  if (!type) throw nb::python_error();
  return reinterpret_cast<PyTypeObject*>(type);
}

nb::dict fields_of(nb::handle record) {
  nb::dict fields;
  for (nb::handle name : record.attr("__match_args__")) fields[name] = record.attr(name);
  return fields;
}

}  // namespace

void set_signature(nb::handle scope, const char* name, const char* parameters) {
  static PyTypeObject* const type = make_type();
  nb::object function = scope.attr(name);
  const nb::object made = nb::steal(PyType_GenericAlloc(type, 0));
  if (!made) throw nb::python_error();
  from(made.ptr()).vectorcall = forward_call;
  from(made.ptr()).function = function.release().ptr();
  from(made.ptr()).parameters = parameters;
  scope.attr(name) = made;
}

nb::object callback_type(int type_variables) {
  const nb::object type_variable = nb::module_::import_("typing").attr("TypeVar");
  nb::list arguments;
  for (int i = 0; i < type_variables; ++i) arguments.append(type_variable("Userp"));
  const nb::object callable = nb::module_::import_("collections.abc").attr("Callable");
  return callable[nb::make_tuple(arguments, nb::handle(&PyBaseObject_Type))];
}

void bind_as_record(nb::handle type, std::initializer_list<const char*> fields) {
  nb::list names;
  for (const char* name : fields) names.append(name);
  type.attr("__match_args__") = nb::tuple(names);
  const auto define = [type](const char* name, auto function) {
    nb::cpp_function_def(function, nb::scope(type), nb::name(name), nb::is_method());
  };
  define("__eq__", [](nb::handle self, const nb::args& other) {
    return self.type().is(other[0].type()) && fields_of(self).equal(fields_of(other[0]));
  });
  define("__hash__", [](nb::handle self) { return nb::hash(nb::tuple(fields_of(self).values())); });
  define("__repr__", [](nb::handle self) {
    nb::list parts;
    for (const auto [name, value] : fields_of(self))
      parts.append(nb::str("{}={!r}").format(name, value));
    return nb::str("{}({})").format(self.type().attr("__name__"),
                                    nb::str(", ").attr("join")(parts));
  });
  define("__reduce__", [](nb::handle self) {
    const nb::object partial = nb::module_::import_("functools").attr("partial");
    return nb::make_tuple(partial(self.type(), **fields_of(self)), nb::tuple());
  });
}

void show_flag_names(nb::handle type) {
  type.attr("__repr__") = nb::module_::import_("enum").attr("Flag").attr("__str__");
}

}  // namespace tb
