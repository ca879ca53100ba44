"""Private: the command line, a module per verb."""
