"""Facts against facts: what changed, and in which release."""
