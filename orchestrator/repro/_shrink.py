"""The smallest shape that still fails in the same way."""

from collections.abc import Callable
from dataclasses import dataclass

from orchestrator_backends._wire import Shape


class OutOfRuns(Exception):
    """The search may try no more shapes."""


@dataclass(frozen=True)
class Shrunk:
    shape: Shape
    # False if the search was cut short.
    is_smallest: bool


def sizes(shape: Shape) -> dict[str, int]:
    return {key: value for key, value in shape.items() if type(value) is int and value > 1}


def shrink(shape: Shape, fails: Callable[[Shape], bool]) -> Shrunk:
    """Makes each size in turn as small as it can be, until none moves or `fails` gives up."""
    smallest, known = dict(shape), dict[tuple[object, ...], bool]()

    def take(key: str, size: int) -> bool:
        tried = smallest | {key: size}
        if (values := tuple(tried.values())) not in known:
            known[values] = fails(tried)
        if known[values]:
            smallest[key] = size
        return known[values]

    try:
        # First those that do not matter: it takes one run each, and makes the other runs quick.
        for key in sizes(smallest):
            take(key, 1)
        before = None
        while before != smallest:
            before = dict(smallest)
            for key, size in sizes(smallest).items():
                if take(key, 1):
                    continue
                # Powers of two, the largest first, so that a size stays a multiple of its tile.
                for step in (1 << bit for bit in reversed(range(size.bit_length()))):
                    if size - step > 1 and take(key, size - step):
                        size -= step
    except OutOfRuns:
        return Shrunk(smallest, is_smallest=False)
    return Shrunk(smallest, is_smallest=True)
