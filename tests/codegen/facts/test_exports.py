"""The snapshots against the symbols that the real library exports."""

import subprocess

import pytest

from codegen.drift.releases import UNDECLARED_EXPORTS
from codegen.facts import store
from codegen.rules.rule_file import read_table
from tests.codegen.headers import ROOT, SNAPSHOTS, STEMS
from tritonbind import _runtime


@pytest.mark.parametrize("stem", STEMS)
def test_the_library_exports_exactly_the_functions_that_plugins_do_not_define(stem):
    stored = store.load(SNAPSHOTS / f"{stem}.json")
    not_in_core = set(read_table(ROOT / f"codegen/rules/{stem}.toml").get("entry_points", ()))
    command = ["nm", "--dynamic", "--defined-only", "--portability", _runtime.locate().library]
    listing = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    symbols = (line.split()[0].partition("@")[0] for line in listing.splitlines())
    exported = {name for name in symbols if name.startswith(f"{stored.prefix}_")}
    assert (
        exported - UNDECLARED_EXPORTS
        == {function.name for function in stored.functions} - not_in_core
    )
