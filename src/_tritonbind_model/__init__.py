"""The part of tritonbind that runs beside a model's code, in the program or in a worker.

It needs only NumPy and never imports `tritonbind`, which a worker's environment may lack.
"""
