"""The bundled kernels."""

from pathlib import Path

# A trial starts in its project. Where that is a checkout of this one, its kernels are under test.
if Path("backends/_boot.py").is_file() and Path("backends/kernels/__init__.py").is_file():
    __path__ = [str(Path("backends/kernels").absolute())]
