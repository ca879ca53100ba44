"""Cross-backend regression orchestrator for ML kernels. Its subpackages are private."""
