"""Private: from Hydra configs to validated cases."""
