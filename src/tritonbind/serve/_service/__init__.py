"""What both protocols ask of a `Server`."""
