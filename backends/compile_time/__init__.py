"""Where a compile's time goes. Only `_step` imports torch."""
