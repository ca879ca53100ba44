"""The NVIDIA adapters and their parsers."""
