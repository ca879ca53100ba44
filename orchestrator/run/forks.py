"""Spreads the driver's own computing over this machine's cores."""

import gc
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

from orchestrator_backends.common import processes
from orchestrator_backends.host.limits import cpu_quota

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
# Each costs memory, and the driver may share its machine.
_MOST_FORKS = 4
_function: Callable[[Any], Any]


def map_in_forks(function: Callable[[_Item], _Result], items: Sequence[_Item]) -> Iterator[_Result]:
    """In order. Only items and results are pickled. What else `function` changes is lost."""
    count = min(len(items), len(os.sched_getaffinity(0)), cpu_quota() or _MOST_FORKS, _MOST_FORKS)
    if count < 2:
        yield from map(function, items)
        return
    gc.freeze()  # or a collection in a fork would copy every page that holds an object
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _begin, (function,))
    try:
        yield from pool.map(_call, items)
    finally:
        pool.shutdown(cancel_futures=True)


def _begin(function: Callable[[Any], Any]) -> None:
    global _function
    _function = function
    processes.die_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C


def _call(item: object) -> Any:
    return _function(item)
