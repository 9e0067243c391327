"""Starting and stopping a server, and changing its models."""
