"""The binding generator: parse headers into snapshots, render them, and report drift."""
