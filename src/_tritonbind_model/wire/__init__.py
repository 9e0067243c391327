"""What passes between a worker and its host."""
