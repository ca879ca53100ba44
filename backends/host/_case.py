"""Runs one case on this node, on a device of its own."""

import contextlib
import os
import tempfile
from pathlib import Path

from .._wire import Case, Outcome
from ._case_run import CaseRun
from ._devices import VISIBILITY_VARIABLES
from ._leases import lease, pinned_cores
from ._pair import run_pair
from ._room import Room


def run_case(case: Case, room: Room, devices: list[str]) -> Outcome:
    """`devices` are those that the case may choose from; it waits until enough are free."""
    sides = [case.base, case] if case.base else [case]
    with contextlib.ExitStack() as held:
        resource, env = case.backend.resource, {}
        if resource:
            count = max(side.variant.devices for side in sides)
            mine = held.enter_context(lease(resource, devices, count))
            if variable := VISIBILITY_VARIABLES.get(resource):
                env[variable] = ",".join(mine)
            cores = sorted(os.sched_getaffinity(0))
        else:
            cores = held.enter_context(pinned_cores(room.cores, case.backend.threads))
        runs = []
        for side in sides:
            scratch = tempfile.TemporaryDirectory(dir=room.folder, ignore_cleanup_errors=True)
            runs.append(CaseRun(side, room, Path(held.enter_context(scratch)), env, cores))
        return run_pair(runs[0], runs[1], room) if case.base else runs[0].run()
