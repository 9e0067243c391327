"""One round of `tools/soak`."""

from tests.safety.soak import Soak


def test_rollouts_under_checked_load(tmp_path):
    soak = Soak(tmp_path, "explicit", seed=1)
    soak.run(seconds=0)
    assert soak.counts["requests"] and soak.counts["probes"]
