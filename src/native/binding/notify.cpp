#include "binding/notify.h"

#include <string>

namespace tb {

void require_no_work_left(nb::handle result) {
  // Most results are told apart by this, with no call into Python.
  const auto has = [&](int slot) { return PyType_GetSlot(Py_TYPE(result.ptr()), slot); };
  if (result.is_none() || !(has(Py_am_await) || has(Py_am_anext) || has(Py_tp_iternext))) return;
  const nb::module_ kinds = nb::module_::import_("collections.abc");
  for (const char* kind : {"Coroutine", "Generator", "AsyncGenerator"}) {
    if (!nb::isinstance(result, kinds.attr(kind))) continue;
    // Python would warn of a coroutine as well, without the cause.
    if (has(Py_am_await)) call(result.attr("close"));
    const std::string message =
        std::string("the callback returned ") + nb::repr(result).c_str() +
        ", which Triton's threads would never run. To reach an event loop, call "
        "asyncio.run_coroutine_threadsafe or loop.call_soon_threadsafe";
    throw nb::type_error(message.c_str());
  }
}

}  // namespace tb
