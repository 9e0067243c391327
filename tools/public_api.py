"""Lists the public API, one name or argument a line, and compares it with public-api.txt.

python tools/public_api.py            fail on any difference
python tools/public_api.py --update   add new lines; never removes one
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

import griffe

ROOT = Path(__file__).resolve().parents[1]
LISTING = ROOT / "public-api.txt"
MODULES = [
    "capi",
    "backend",
    "backend.pytest_plugin",
    "compat",
    "config",
    "ray",
    "serve",
    "typed",
]
COMMANDS = ["doctor", "drift", "infer", "models", "run", "runtime install", "serve", "types"]

_POSITIONAL = (griffe.ParameterKind.positional_only, griffe.ParameterKind.positional_or_keyword)
_INCIDENTAL = {"__module__", "__slots__", "__post_init__", "__repr__", "__triton_error_code__"}


def python_api(source):
    loader = griffe.GriffeLoader(
        search_paths=[source],
        allow_inspection=False,
        extensions=griffe.load_extensions("unpack_typeddict"),
    )
    pb_utils = loader.load("_tritonbind_model.pb_utils")
    package = loader.load("tritonbind")
    modules = {module.path: module for module in (package, *(package[name] for name in MODULES))}
    for path, module in (modules | {"tritonbind.backend.pb_utils": pb_utils}).items():
        exports = module.exports or [
            name for name, member in module.members.items() if not member.is_alias
        ]
        for name in map(str, exports):
            if not name.startswith("_"):
                yield from describe(f"{path}.{name}", module[name])
    # Merging a stub into its module loses the methods that exist only as overloads.
    stub = source / "tritonbind" / "capi.pyi"
    for owner in griffe.visit("capi", stub, stub.read_text(encoding="utf-8")).members.values():
        if not owner.is_alias and owner.is_class:
            for name, overloads in owner.overloads.items():
                if overloads:
                    yield f"tritonbind.capi.{owner.name}.{name}"
                for overload in overloads:
                    yield from arguments(f"tritonbind.capi.{owner.name}.{name}", overload)


def describe(path, member):
    yield path
    target = member.final_target if member.is_alias else member
    if target.path.startswith("tritonbind.capi.") and target.path != path:
        return
    if target.is_class:
        for name, inner in target.all_members.items():
            if not name.startswith("_") or (name.endswith("__") and name not in _INCIDENTAL):
                yield from describe(f"{path}.{name}", inner)
    elif target.is_function:
        yield from arguments(path, target)


def arguments(path, function):
    """A line changes if an argument is renamed or moved, or stops being optional."""
    for position, parameter in enumerate(p for p in function.parameters if p.name != "self"):
        place = f" at {position}" if parameter.kind in _POSITIONAL else ""
        yield f"{path}({parameter.name}{place})"
        if not parameter.required:
            yield f"{path}({parameter.name}{place}) is optional"


def command_line():
    for command in COMMANDS:
        ask = [sys.executable, "-m", "tritonbind", *command.split(), "--help"]
        text = subprocess.check_output(ask, text=True)
        spellings = " ".join(re.findall(r"^  (-\S+(?: \S+)*)", text, re.MULTILINE))
        yield f"$ tritonbind {command}"
        for flag in re.findall(r"(?<!\S)--?[a-z][a-z-]*", spellings):
            yield f"$ tritonbind {command} {flag}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--update", action="store_true", help="add the new lines to the listing")
    options = parser.parse_args()
    listed = set(LISTING.read_text(encoding="utf-8").splitlines())
    present = {*python_api(ROOT / "src"), *command_line()}
    if options.update:
        listed |= present
        LISTING.write_text("".join(f"{line}\n" for line in sorted(listed)), encoding="utf-8")
    for line in sorted(listed - present):
        print(f"removed, which breaks programs: {line}")
    for line in sorted(present - listed):
        print(f"new; keep it private, or promise it with --update: {line}")
    return int(listed != present)


if __name__ == "__main__":
    sys.exit(main())
