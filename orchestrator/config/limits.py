"""Refuses a config that its aliases or its `${...}` would make endless."""

import re
from collections import Counter
from typing import Any

MAX_BYTES = 4 * 2**20
MAX_VALUES = 200_000
MAX_DEPTH = 32
_LIMITS = {"values": MAX_VALUES, "characters": MAX_BYTES, "uses of ${...}": 20_000}
_REFERENCE = re.compile(r"\$\{\s*(?:oc\.(?:select|dict\.values):\s*)?(\.*)([\w\-.\[\]]*\$?)")
TOO_DEEP = f"it is nested too deeply (over {MAX_DEPTH} levels), or a value refers to itself"


def too_many(what: str) -> str:
    return (
        f"it has over {_LIMITS[what]:,} {what} once its aliases and references are expanded. "
        "Use lists as grid axes"
    )


def check_expansion(data: dict[str, Any], group: str) -> None:
    """Raises ValueError. OmegaConf would copy every alias, and resolve every use afresh."""
    spent = Counter[str]()

    def spend(what: str, amount: int) -> None:
        spent[what] += amount
        if spent[what] > _LIMITS[what]:
            raise ValueError(too_many(what))

    def visit(chain: list[Any], depth: int) -> None:
        """`chain` holds the containers from the top of the file, and then the value."""
        if depth > MAX_DEPTH:
            raise ValueError(TOO_DEEP)
        value = chain[-1]
        if isinstance(value, str):
            spend("characters", len(value))
            for dots, path in _REFERENCE.findall(value):
                spend("uses of ${...}", 1)
                keys = re.findall(r"[\w$-]+", path)  # one with a nested reference names nothing yet
                if target := _target(chain, len(dots), keys, group):
                    visit(target, depth + 1)
        elif isinstance(value, dict | list):
            spend("values", len(value))
            for item in value.values() if isinstance(value, dict) else value:
                visit([*chain, item], depth + 1)

    visit([data], 0)


def _target(chain: list[Any], dots: int, keys: list[str], group: str) -> list[Any] | None:
    """The chain to what a reference names, if that is in this file."""
    if not keys or dots >= len(chain):
        return None
    if dots:
        chain = chain[:-dots]
    elif group == "suite":  # its keys are at the top; another file's are under its group's name
        chain = chain[:1]
    elif keys[0].startswith(group):
        chain, keys = chain[:1], keys[1:]
    else:
        return None
    for key in keys:
        here = chain[-1]
        if isinstance(here, str):  # itself a reference, which holds what the rest names
            break
        try:
            chain = [*chain, here[int(key) if isinstance(here, list) else key]]
        except (LookupError, TypeError, ValueError):
            return None
    return chain
