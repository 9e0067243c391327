"""Runs NVIDIA's own Python models, unmodified, from checkouts of its repositories."""
