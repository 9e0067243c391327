"""Each guard names its defect, the releases that have it, and a test that exists."""

import re

import pytest

from tests.support import ROOT

GUARDS = sorted((ROOT / "src/native/guards").glob("*.h"))
HEADING = re.compile(r"// Defect: .+\n(?://   .+\n)*// Releases: .+\n// Test: (\w+)\n")


@pytest.mark.parametrize("guard", GUARDS, ids=lambda path: path.stem)
def test_a_guard_describes_itself(guard):
    heading = HEADING.match(guard.read_text())
    assert heading
    tests = (path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert any(f"def {heading[1]}(" in text for text in tests)
