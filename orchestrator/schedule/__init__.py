"""Private: unattended sweeps, and how they report."""
