"""Tells the guard of parallel ensembles that a load has ended a model's open sequences."""

import contextlib
import json
from collections.abc import Collection, Iterator

from .. import _native, capi


@contextlib.contextmanager
def forgetting_sequences(core: capi.Server, names: Collection[str]) -> Iterator[None]:
    """Triton does not say which models a load replaced, but a new one counts from zero."""
    before = {name: _requests_by_version(core, name) for name in names}
    try:
        yield
    finally:
        for name, old in before.items():
            new = _requests_by_version(core, name)
            if new and (old.keys() != new.keys() or any(new[each] < old[each] for each in new)):
                _native.forget_sequences(core, name)


def _requests_by_version(core: capi.Server, name: str) -> dict[str, int]:
    try:
        statistics = json.loads(core.model_statistics(name, -1).serialize_to_json())
    except capi.TritonError:
        return {}
    return {each["version"]: each["execution_count"] for each in statistics["model_stats"]}
