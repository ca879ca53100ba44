"""Private: what runs on a node to supervise a case. Standard library only."""
