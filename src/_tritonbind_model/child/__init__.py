"""What runs only in a worker."""
