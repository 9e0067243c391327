"""Keeps private paths out of reprs and pickles, so that files can move."""

import re
import sys

_PRIVATE = re.compile(r"tritonbind.*\._|_tritonbind_model\.api\.")


def adopt_classes(module_name: str, *former_modules: str) -> None:
    """Make the classes in a module's `__all__` report that module.

    Stored pickles find the same classes in `former_modules`.
    """
    module = sys.modules[module_name]
    for name in module.__all__:
        value = getattr(module, name)
        is_class = isinstance(value, type) and value.__name__ == name
        if is_class and _PRIVATE.match(value.__module__):
            value.__module__ = module_name
    sys.modules.update(dict.fromkeys(former_modules, module))
