"""Which modules an interpreter has, found without importing them."""

import functools
import importlib.metadata
import importlib.util
import json
import subprocess
import sys

from .. import _boot

_TIME_LIMIT_S = 60
_OLDEST_PYTHON = (3, 10)


class NotAnInterpreter(Exception):
    pass


@functools.cache
def missing_modules(python: str, modules: tuple[str, ...]) -> list[str]:
    """One sentence for each of `modules` that `python` lacks."""
    if python == sys.executable:
        return _missing_here(modules)
    command = _boot.command(python, "host._probe", *modules)
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_TIME_LIMIT_S)
        return list(json.loads(done.stdout.splitlines()[-1]))
    except (OSError, subprocess.SubprocessError) as error:
        raise NotAnInterpreter(f"{python} cannot be run: {error}") from None
    except (ValueError, IndexError, TypeError):
        oldest = ".".join(map(str, _OLDEST_PYTHON))
        raise NotAnInterpreter(f"{python} is not Python {oldest} or newer") from None


def main(*modules: str) -> None:
    if sys.version_info >= _OLDEST_PYTHON:
        print(json.dumps(_missing_here(modules)))


def _missing_here(modules: tuple[str, ...]) -> list[str]:
    return [
        f"{module} is not installed"
        for module in modules
        if importlib.util.find_spec(module.partition(".")[0]) is None
    ]
