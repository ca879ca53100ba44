"""Private: placing cases and collecting their results."""
