"""Runs the command line in a fork of a process that has already imported the driver.

That saves over a second on each of several hundred commands. Ray and MLflow are not among those
imports, since the product makes settings before it loads them.
"""

import atexit
import contextlib
import multiprocessing
import os
import signal
import sys
import tempfile
from pathlib import Path

from tests import shared_servers

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        __name__,
        *(f"orchestrator.workflows.{name}" for name in ("sweep", "ab", "stored")),
        *(f"orchestrator.cli.{name}" for name in ("terminal", "inspect")),
        *("hydra._internal.core_plugins.basic_sweeper", "scipy.special"),
    ]
)


def run(arguments, cwd, env, shares_servers):
    """Gives the exit code, stdout and stderr."""
    with tempfile.TemporaryDirectory() as scratch:
        streams = [Path(scratch, name) for name in ("out", "err")]
        given = arguments, cwd, env, streams, shares_servers
        process = _CONTEXT.Process(target=_become_the_command, args=given)
        process.start()
        process.join()
        return process.exitcode, *(stream.read_text() for stream in streams)


def _become_the_command(arguments, cwd, env, streams, shares_servers):
    from orchestrator.__main__ import run

    assert not {"ray", "mlflow", "torch"} & sys.modules.keys()
    for descriptor, stream in enumerate(streams, start=1):
        os.dup2(os.open(stream, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.path[:0] = filter(None, env.get("PYTHONPATH", "").split(os.pathsep))
    tempfile.tempdir = None
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.argv = ["orchestrator", *arguments]
    try:
        with shared_servers.borrowed() if shares_servers else contextlib.nullcontext():
            run()
    finally:
        atexit._run_exitfuncs()
