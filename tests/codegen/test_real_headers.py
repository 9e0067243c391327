"""Checks against NVIDIA's headers; collected only when TRITON_INCLUDE_DIR names their directory."""

import os
from pathlib import Path

import pytest

from codegen.drift.releases import without_history
from codegen.facts import store
from codegen.facts.source import Source
from codegen.parse.header import parse
from tests.codegen.headers import SNAPSHOTS, STEMS


def real_header(stem):
    """Accept the `include` directory, or the one that holds the headers."""
    directory = Path(os.environ["TRITON_INCLUDE_DIR"])
    nested = directory / "triton/core"
    return (nested if nested.is_dir() else directory) / f"{stem}.h"


@pytest.mark.parametrize("stem", STEMS)
def test_the_real_header_has_no_drift(codegen, stem):
    result = codegen("drift", real_header(stem))
    assert result.status == 0, result.out + result.err


@pytest.mark.parametrize("stem", STEMS)
def test_the_real_header_parses_into_the_snapshot(stem):
    stored = store.load(SNAPSHOTS / f"{stem}.json")
    assert parse(real_header(stem)) == Source(without_history(stored))
