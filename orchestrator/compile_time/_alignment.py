"""Matches the source files of two profiles, each of which had its own project root guessed."""

from collections import defaultdict
from itertools import takewhile

from orchestrator_backends.compile_time._breakdown import Breakdown
from orchestrator_backends.compile_time._frames import package_of

# Beyond this, files of one name are a library's, and comparing each with each would be slow.
_MOST_NAMESAKES = 200


def names_in_head(base: Breakdown, head: Breakdown) -> dict[str, str]:
    """For files that only the base has: the head's file of that name, with the same functions."""
    before, after = _functions_by_file(base), _functions_by_file(head)
    namesakes = defaultdict[str, list[str]](list)
    for file in sorted(after.keys() - before.keys()):
        namesakes[file.rpartition("/")[2]].append(file)
    renamed = {}
    for file in before.keys() - after.keys():
        alike = [
            other
            for other in namesakes[file.rpartition("/")[2]][:_MOST_NAMESAKES]
            if 2 * len(before[file] & after[other]) > min(len(before[file]), len(after[other]))
        ]
        if alike:
            renamed[file] = max(alike, key=lambda other: _shared_ending(file, other))
    return renamed


def _functions_by_file(breakdown: Breakdown) -> dict[str, set[str]]:
    """Without `<module>` and its kind, which any two files share."""
    found = defaultdict[str, set[str]](set)
    for frame in breakdown.functions:
        if package_of(frame) and not frame.name.startswith("<"):
            found[frame.file].add(frame.name)
    return dict(found)


def _shared_ending(one: str, other: str) -> int:
    parts = zip(one.split("/")[::-1], other.split("/")[::-1], strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], parts)))
