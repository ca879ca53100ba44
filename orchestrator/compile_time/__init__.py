"""Reading Python profiles for `inspect`."""
