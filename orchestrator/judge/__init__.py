"""Private: pure functions from measurements to verdicts."""
