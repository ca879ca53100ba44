"""Finds the source line behind an error in a late stage of Triton's compiler, which names none."""

import contextlib
import linecache
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from triton.runtime.errors import PTXASError

from .._wire import CaseError
from . import _triton


@contextlib.contextmanager
def naming_the_line(launch_again: Callable[[], Any]) -> Iterator[None]:
    try:
        yield
    except PTXASError as error:
        if reason := _from_ptx(str(error)):
            raise CaseError("compile_error", reason) from error
        raise
    except RuntimeError as error:
        # MLIR writes its diagnosis to stderr. Diverting that the first time would lose an abort's.
        if _triton.explain(error) and (reason := from_diagnostics(_stderr_of(launch_again))):
            raise CaseError("compile_error", reason) from error
        raise


def from_diagnostics(text: str) -> str | None:
    match = re.search(r"^(.+\.py):(\d+):\d+: error: (.*)", text, re.MULTILINE)
    return f"{_quote(match[1], int(match[2]))}\n{match[3][:1000]}" if match else None


def _from_ptx(message: str) -> str | None:
    """ptxas names a line of PTX, and the last `.loc` above it names a line of Python."""
    match = re.search(r"ptxas\S* (\S+\.ptx), line (\d+); (?:error|fatal)\s*: (.*)", message)
    if not match or not Path(match[1]).is_file():
        return None
    ptx = Path(match[1]).read_text()
    files = dict(re.findall(r'\.file\s+(\d+)\s+"(.+)"', ptx))
    above = "\n".join(ptx.splitlines()[: int(match[2])])
    places = re.findall(r"\.loc\s+(\d+)\s+([1-9]\d*)", above)
    if not places or places[-1][0] not in files:
        return None
    return f"{_quote(files[places[-1][0]], int(places[-1][1]))}\nptxas: {match[3]}"


def _quote(file: str, line: int) -> str:
    return f"{Path(file).name}:{line}: {linecache.getline(file, line).strip()}"


def _stderr_of(call: Callable[[], Any]) -> str:
    sys.stderr.flush()
    with tempfile.TemporaryFile() as file:
        stderr = os.dup(2)
        os.dup2(file.fileno(), 2)
        try:
            with contextlib.suppress(Exception):
                call()
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
        file.seek(0)
        return file.read().decode(errors="replace")
