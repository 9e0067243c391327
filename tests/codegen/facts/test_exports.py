"""The snapshots against the symbols that the real library exports."""

import subprocess

import pytest

from codegen.facts import snapshot
from tests.codegen.headers import SNAPSHOTS
from tritonbind import _runtime

# A backend defines these, and the core calls them.
BACKEND_ENTRY_POINTS = {
    f"TRITONBACKEND_{name}"
    for name in [
        *("Initialize", "Finalize", "GetBackendAttribute", "ModelInitialize", "ModelFinalize"),
        *(f"ModelInstance{step}" for step in ["Initialize", "Finalize", "Execute", "Ready"]),
        *(f"ModelBatcher{step}" for step in ["Initialize", "Finalize"]),
        *(f"ModelBatch{step}" for step in ["Initialize", "Finalize", "IncludeRequest"]),
    ]
}


@pytest.mark.parametrize(
    ("stem", "not_in_core"), [("tritonserver", set()), ("tritonbackend", BACKEND_ENTRY_POINTS)]
)
def test_the_library_exports_exactly_the_functions_of_the_snapshot(stem, not_in_core):
    stored = snapshot.load(SNAPSHOTS / f"{stem}.json")
    command = ["nm", "--dynamic", "--defined-only", "--portability", _runtime.locate().library]
    listing = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    symbols = (line.split()[0].partition("@")[0] for line in listing.splitlines())
    exported = {name for name in symbols if name.startswith(f"{stored.prefix}_")}
    assert exported == {function.name for function in stored.functions} - not_in_core
