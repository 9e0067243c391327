"""Event loops: waking them, and running one on a thread."""
