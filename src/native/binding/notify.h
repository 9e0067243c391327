// Calls of a user's callback whose result Triton has no use for.
#pragma once

#include "python/interpreter.h"

namespace tb {

// Throws for a coroutine or a generator: it is work that the callback left to its caller.
void require_no_work_left(nb::handle result);

template <class... Arguments>
void notify(nb::handle function, Arguments&&... arguments) {
  require_no_work_left(call(function, std::forward<Arguments>(arguments)...));
}

}  // namespace tb
