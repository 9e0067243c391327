"""The commands that write and check generated/: `update`, `generate` and `check`."""

from __future__ import annotations

import argparse
import shlex
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

from . import tree
from .checkout import Checkout, Plan
from .drift import history, report
from .drift.change import Drift
from .drift.compare import compare
from .emit import python_api
from .errors import CodegenError
from .facts.snapshot import OLDEST_RELEASE
from .facts.source import Facts, Source
from .parse.sources import expand, parse

_Add = Callable[[str, Callable[[argparse.Namespace], int], str], argparse.ArgumentParser]


def add_commands(add: _Add) -> None:
    """Declare the three commands, each with `add(name, run, summary)`."""
    update = add("update", _update, "parse files, then rewrite their snapshots and generated/")
    update.add_argument(
        "paths",
        nargs="+",
        type=Path,
        metavar="PATH",
        help="Triton's headers and .proto files, or folders that hold them",
    )
    update.add_argument(
        "--release",
        type=history.release_argument,
        help="the release of the files, recorded for what is new",
    )
    update.add_argument(
        "--accept", action="store_true", help="also write those proposed rules that are safe"
    )
    update.add_argument(
        "--waive",
        action="append",
        default=[],
        metavar="NAME",
        help="acknowledge the break in this declaration; may be repeated",
    )
    add("generate", _generate, "rewrite generated/ from the snapshots and the rules")
    add("check", _check, "exit 1 if generated/ is not current, or a rule or its C++ is missing")


def _update(arguments: argparse.Namespace) -> int:
    checkout = Checkout(arguments.root)
    stored = checkout.snapshots()
    snapshots, drifts = dict(stored), {}
    # This one says best how old a core is.
    for path in sorted(expand(arguments.paths, stored), key=lambda it: it.name != "tritonserver.h"):
        source = parse(path)
        parsed, name = source.snapshot, source.snapshot.header
        # Writing its rules is how a new file is taken in.
        if name not in stored and not (checkout.rules / name).with_suffix(".toml").exists():
            raise CodegenError(f"{path}: {name} is not bound; expected one of {', '.join(stored)}")
        if name in drifts:
            raise CodegenError(f"{path}: {name} was given twice")
        previous = stored.get(name, parsed)
        if history.is_older(parsed, previous, arguments.release):
            print(_nothing_to_update(path, parsed, previous))
            return 0
        drifts[name] = compare(Source(previous), source)
        snapshots[name] = history.carry_over(previous, parsed, arguments.release)

    print(*map(report.as_text, drifts.values()), sep="\n")
    plan = checkout.plan(snapshots.values(), accept=arguments.accept)
    changes = python_api.changes(checkout.generated, plan.files)
    print(python_api.as_text(changes))
    _require_waivers(drifts.values(), changes, checkout, plan, arguments.waive)
    return _carry_out(checkout, plan)


def _nothing_to_update(path: Path, older: Facts, stored: Facts) -> str:
    lacking = history.lacking(older, stored)
    is_too_old = any(since and since <= OLDEST_RELEASE for since in lacking)
    cores = f"cores from {OLDEST_RELEASE} on" if is_too_old else "such a core"
    return f"{path} is older than the binding, which already loads {cores}, so nothing was changed."


def _require_waivers(
    drifts: Iterable[Drift],
    changes: Sequence[python_api.Change],
    checkout: Checkout,
    plan: Plan,
    waived: Collection[str],
) -> None:
    """Stop on a break of the C API or of the Python API. One C name acknowledges both."""
    names = [it.name for drift in drifts for it in drift.changes if it.severity == "breaking"]
    if broken := [each.name for each in changes if each.is_break and each.name not in waived]:
        c_names = checkout.project(checkout.snapshots().values()).c_names() | plan.project.c_names()
        names += [
            c_names.get(name) or c_names.get(name.rpartition(".")[0], name) for name in broken
        ]
    if missing := [name for name in dict.fromkeys(names) if name not in waived]:
        flags = " ".join(f"--waive {shlex.quote(name)}" for name in missing)
        asked = f"\n\n{plan.questions}" if plan.questions else ""
        raise CodegenError(
            "this breaks programs, so nothing was changed. Check each break against the"
            f" hand-written C++ and the older cores, then acknowledge it:\n  {flags}{asked}"
        )


def _generate(arguments: argparse.Namespace) -> int:
    checkout = Checkout(arguments.root)
    return _carry_out(checkout, checkout.plan(checkout.snapshots().values()))


def _carry_out(checkout: Checkout, plan: Plan) -> int:
    print(*checkout.carry_out(plan), sep="\n")
    if plan.questions:
        print(f"\n{plan.questions}")
    return int(bool(plan.questions))


def _check(arguments: argparse.Namespace) -> int:
    checkout = Checkout(arguments.root)
    plan = checkout.plan(checkout.snapshots().values())
    found = tree.differences(checkout.generated, plan.files)
    for name, state in found.items():
        print(f"{state}: generated/{name}")
    print("Run: python -m codegen generate" if found else "generated/ is up to date")
    undefined = checkout.undefined_names(plan.project)
    for name in undefined:
        print(f"undefined: no C++ in src/native defines {name}, which a hand_written rule names")
    if plan.questions:
        print(f"\n{plan.questions}")
    return int(bool(found or undefined or plan.questions))
