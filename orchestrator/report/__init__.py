"""Private: views of results."""
