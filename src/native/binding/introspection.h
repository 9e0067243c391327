// What `inspect` and `repr` show of the generated names.
#pragma once

#include <initializer_list>

#include "python/interpreter.h"

namespace tb {

// Lets `inspect.signature` read the function `name` of `scope`, once all its overloads are defined.
// `parameters` is static text such as "(self, version=-1)".
void set_signature(nb::handle scope, const char* name, const char* parameters);

// Stands for a callback's type in annotations that are evaluated, with or without a subscript.
nb::object callback_type(int type_variables);

// Gives a struct's class `==`, `hash`, `repr` and pickling, from its fields.
void bind_as_record(nb::handle type, std::initializer_list<const char*> fields);

// nanobind shows a flag as its number.
void show_flag_names(nb::handle type);

}  // namespace tb
