"""One pool of real fork servers for the whole run, since each takes seconds to import torch.

A command borrows it only if its test has set no variable. Trials are fresh processes all the same.
"""

import contextlib
import json
import os
import sys
from pathlib import Path
from unittest import mock

from orchestrator_backends.common import processes
from orchestrator_backends.host.leases import timing_cores
from orchestrator_backends.host.server_pool import ServerPool, open_pool

_ROOT = Path(__file__).resolve().parent.parent
# Set by the first pytest process, for its workers and their commands.
_FOLDER = "SERVERS_OF_THE_TESTS"
_usual_variables = {}


@contextlib.contextmanager
def opened():
    with open_pool() as pool, mock.patch.dict(os.environ, {_FOLDER: pool.folder}):
        yield


def note_variables():
    """Once the tests are imported, since importing torch sets some."""
    _usual_variables.update(_variables())


def are_usable():
    """Not outside pytest, nor where a test has set a variable that its kernels must inherit."""
    return _variables() == _usual_variables


def _variables():
    return {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}


def pool():
    return ServerPool(os.environ[_FOLDER], dict(os.environ), timing_cores())


@contextlib.contextmanager
def borrowed():
    """Inside, a sweep takes this pool for its own, and leaves the stock servers running."""
    end_descendants = processes.end_descendants

    def end_the_others(spare=()):
        end_descendants({*spare, *_guardians_of_stock_servers()})

    with (
        mock.patch("orchestrator.run.local.open_pool", lambda: contextlib.nullcontext(pool())),
        mock.patch.object(processes, "end_descendants", end_the_others),
    ):
        yield


def _guardians_of_stock_servers():
    guardians = []
    for pid in processes.children():
        words = processes.read(Path(f"/proc/{pid}/cmdline")).rstrip("\0").split("\0")
        if "worker.guardian" in words and _is_stock(json.loads(Path(words[-1]).read_text())):
            guardians.append(pid)
    return guardians


def _is_stock(spec):
    """Whether it can hold nothing of a test's own: no adapter, interpreter or search path."""
    return (
        spec["project_dir"] == os.environ[_FOLDER]
        and (spec["python"] == sys.executable or Path(spec["python"]).is_relative_to(_ROOT))
        and not any("/" in value for value in spec["env"].values())
    )
