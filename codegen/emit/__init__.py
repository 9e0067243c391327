"""Decisions to text."""
