"""Prints what a workflow tells. With --json, stdout is kept for the document."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from orchestrator.model.results import CaseResult, Sweep
from orchestrator.model.verdicts import Judgement
from orchestrator.report.terminal.judgement import print_judgement
from orchestrator.report.terminal.progress import progress
from orchestrator.report.terminal.sweep import print_sweep
from orchestrator.report.text import console, say
from orchestrator.tracking.terminal import print_upload
from orchestrator.workflows.request import Listener, Request, Upload


class Terminal(Listener):
    def __init__(self, json: bool = False) -> None:
        self.out, self.errors = console(stderr=json), console(stderr=True)
        self._json = json
        self._written: set[Path] = set()

    def note(self, text: str) -> None:
        say(self.errors, text)

    def detail(self, text: str) -> None:
        say(self.errors, text, "dim")

    def warn(self, text: str) -> None:
        say(self.errors, text, "yellow")

    @contextlib.contextmanager
    def progress(self, total: int) -> Iterator[Callable[[CaseResult], None]]:
        with progress(self.errors, total) as show:
            yield show

    def judged(self, sweep: Sweep) -> None:
        assert sweep.judgement
        if sweep.kind == "sweep":
            print_sweep(self.out, sweep)
        print_judgement(self.out, sweep.judgement)

    def compared(self, judgement: Judgement) -> None:
        print_judgement(self.out, judgement)

    def wrote(self, files: list[Path]) -> None:
        self._written.update(files)

    def stored(self, folder: Path, upload: Upload | None) -> None:
        say(self.out, f"Results: {folder}")
        if upload:
            print_upload(self.out, upload.tracking, upload.result, upload.ui, upload.sync)

    def answer(self, request: Request, judgement: Judgement, print_json: Callable[[], None]) -> int:
        """The exit code. A pass needs all that was asked for, or CI would read a stale file."""
        lacking = [str(path) for path in request.outputs.values() if path not in self._written]
        if self._json and not self._delivers(print_json):
            lacking.append("the JSON")
        if not lacking:
            return judgement.exit_code
        self.warn(f"error: the answer is incomplete without {', '.join(lacking)}.")
        return judgement.exit_code or 3

    def _delivers(self, print_json: Callable[[], None]) -> bool:
        try:
            print_json()
            sys.stdout.flush()
        except BrokenPipeError:
            raise
        except OSError as error:
            # What is left in the buffer would fail again on exit, and replace the code.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            self.warn(f"warning: the JSON was not written: {error.strerror}.")
            return False
        return True
