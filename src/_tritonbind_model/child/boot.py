"""The script that a worker runs. Its interpreter may be too old, and need not have tritonbind.

`multiprocessing` runs it again in each process that the model spawns.
"""

import faulthandler
import importlib.util
import os
import signal
import sys
import traceback

_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = "_tritonbind_model"


def import_package() -> None:
    """From its files: their folder on `sys.path` would bring the host's other packages along."""
    file = os.path.join(os.path.dirname(_HERE), "__init__.py")
    spec = importlib.util.spec_from_file_location(_PACKAGE, file)
    assert spec is not None and spec.loader is not None
    package = sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    importlib.import_module(_PACKAGE + ".aliases").install()


def main() -> None:
    search_path, *numbers = sys.argv[1:]
    del sys.argv[1:]
    last_words, *descriptors = map(int, numbers)
    for descriptor in (last_words, *descriptors):
        os.set_inheritable(descriptor, False)
    faulthandler.enable(last_words)
    faulthandler.register(signal.SIGRTMAX, last_words, chain=True)
    own_path = [folder for folder in sys.path if folder != _HERE]
    sys.path[:] = search_path.split(os.pathsep) if search_path else own_path
    try:
        if sys.version_info < (3, 10):  # noqa: UP036
            raise RuntimeError("a worker needs Python 3.10 or later, not " + sys.version)
        import_package()
        importlib.import_module(_PACKAGE + ".child.main").serve(own_path, *descriptors[1:])
    except BaseException:
        os.write(last_words, traceback.format_exc().encode(errors="backslashreplace"))
        os._exit(1)


if __name__ == "__main__":
    main()
elif __name__ == "__mp_main__":
    import_package()
