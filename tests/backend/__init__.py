"""Tests of the in-process Python backend."""
