"""A `model.py` or a function in a process of its own, one for each instance.

In the host: `supervisor`, `watchdog`, `process`, `dispatch`, `services`, `pickling` and
`environment`.
In the worker, where there may be nothing but NumPy: `boot`, `child`, `remote`, `main_loop` and
`remote_platform`.
In both: `wire`, `line` and `arena`.
"""
