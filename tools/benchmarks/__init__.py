"""The benchmark. Run it with tools/benchmark.

`rows` says what is compared. It names the tables of `models`, `doors` and `stacks`.
"""

import os

os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1", DO_NOT_TRACK="1")
# As tritonbind does for itself. A peer's spinning threads would count against its CPU time.
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
