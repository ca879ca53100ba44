"""Runs a bundle's script in a fork of this process, which has paid for importing torch."""

import multiprocessing
import os
import runpy
import sys
import tempfile

import torch  # noqa: F401

from orchestrator.repro import _trying


def run_script(subject, folder, *arguments):
    """In place of `_trying._run`."""
    with tempfile.TemporaryFile("w+") as output:
        given = (folder, _trying._environment(subject), output, arguments)
        process = multiprocessing.get_context("fork").Process(target=_as_python, args=given)
        process.start()
        process.join()
        output.seek(0)
        return process.exitcode, output.read()


def _as_python(folder, env, output, arguments):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = str(folder)
    sys.stdout = sys.stderr = output
    if arguments[0] == "-c":
        sys.argv = ["-c", *arguments[2:]]
        exec(arguments[1], {})
    else:
        runpy.run_path(str(folder / arguments[0]), run_name="__main__")
