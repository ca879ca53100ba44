"""Private: the journal on disk, and its copy in MLflow."""
