"""What KServe v2's messages mean, and how they are written. Nothing here does I/O."""
