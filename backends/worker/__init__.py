"""Private: what runs in a backend's interpreter to measure a case."""
