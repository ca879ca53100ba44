"""The errors that end a command with a message: exit codes 2 and 3."""

import difflib
from collections.abc import Iterable


class UsageError(Exception):
    """Bad usage, config or input. The message names the cause and the next step."""


class NoInterpreter(UsageError):
    """A path that should name a Python does not. `key` is where the user gave it."""

    def __init__(self, problem: str, key: str = "backend.python") -> None:
        super().__init__(f"{problem}. Correct {key}.")
        self.problem = problem


class NoAnswer(Exception):
    """The infrastructure failed. The message names the cause and the next step."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that points from a misspelt name to the valid ones."""
    names = sorted(set(known))
    nearest = difflib.get_close_matches(name.lower(), names, n=1, cutoff=0.55)
    guess = f"Did you mean '{nearest[0]}'? " if nearest else ""
    return f"{guess}Choose from: {', '.join(names)}." if names else "There are none."
