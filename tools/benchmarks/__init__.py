"""Benchmarks. Run them with tools/benchmark."""
