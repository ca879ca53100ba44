"""Runs the two sides of an `ab` on one device. Their nth trials make a pair."""

import contextlib
import dataclasses
import math
import os
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

from ..common.channels import GONE, tell
from ..protocol import PAIRS_A_SERVER, Case, Outcome, PairRecord, Step, StepResult, Turns
from .server_pool import ServerPool, server_for
from .trials import ATTEMPTS, CaseRun, is_worth_retrying

# For each side. A server costs as much as six pairs, so beyond these the first are used again.
_MOST_SERVERS = 16
# Such a failure may be the partner's doing. Whether it is shows when the side runs alone.
_CONTENTION_CODES = ("out_of_memory", "memory_limit", "device_unavailable")


def run_pair(case: Case, new_run: Callable[[Case], CaseRun], pool: ServerPool) -> Outcome:
    """The head supplies the inputs, since it defines the benchmark."""
    assert case.base

    def set_up(side: Case) -> CaseRun:
        run = new_run(side)
        run.set_up()
        return run

    base, head = set_up(case.base), set_up(case)
    if _code_changed_the_modules(base, head):
        # The head's would bring its constructors' work along, and hide what that costs.
        base.outcome.setup.environment["inputs_values"] = _fact(head, "inputs_values") or ""
    elif _lacks_the_heads_inputs(base, head):
        outcome = _run_on_the_heads_inputs(base, head, set_up, pool)
        if outcome:
            return outcome
    return _run_trials(base, head, pool)


def _run_on_the_heads_inputs(
    base: CaseRun, head: CaseRun, set_up: Callable[[Case], CaseRun], pool: ServerPool
) -> Outcome | None:
    """None if each side had better keep its own."""
    if head.run_step(Step("save inputs"), 0).failure:
        return None
    # Both read them, so that they lie in memory alike.
    new_base, new_head = (
        set_up(dataclasses.replace(side.case, inputs_dir=str(head.folder))) for side in (base, head)
    )
    if new_head.outcome.failure:  # they cannot be read back
        return None
    outcome = _run_trials(new_base, new_head, pool)
    assert outcome.base
    if outcome.base.failure and _fact(base, "inputs_version") == _fact(head, "inputs_version"):
        return None  # one definition gave other values, so the code under test may prepare them
    outcome.base.took_inputs = True
    return outcome


def _lacks_the_heads_inputs(base: CaseRun, head: CaseRun) -> bool:
    if head.outcome.failure or base.case.project_dir == head.case.project_dir:
        return False
    if failure := base.outcome.failure:
        return failure.phase == "inputs" and failure.status == "crashed"
    if _differ(base, head, "asked") and _differ(base, head, "settings"):
        return True  # such as another stride, with the same weights
    return _fact(base, "inputs_values") != _fact(head, "inputs_values")


def _code_changed_the_modules(base: CaseRun, head: CaseRun) -> bool:
    """If so, the two sides have the same inputs, as far as their code can."""
    if _differ(base, head, "asked"):
        return False
    has_same_sizes = _fact(base, "inputs_version") == _fact(head, "inputs_version")
    return _differ(base, head, "settings" if has_same_sizes else "kinds")


def _differ(base: CaseRun, head: CaseRun, key: str) -> bool:
    """In that one of the worker's `module_digests`."""
    before, after = (side.outcome.setup.details.get("modules", {}) for side in (base, head))
    return bool(before.get(key) != after.get(key))


def _fact(side: CaseRun, key: str) -> str | None:
    return side.outcome.setup.environment.get(key)


def _run_trials(base: CaseRun, head: CaseRun, pool: ServerPool) -> Outcome:
    sides, replicas = (base, head), _replicas(head.case, pool.cores)
    shared = pool.share_a_server(server_for(base.case), server_for(head.case))
    takes_turns = all(side.procedure.takes_turns for side in sides)
    pacing_side = base if head.outcome.failure else head
    for trial in pacing_side.trials():
        working = [side for side in sides if not side.outcome.failure]
        if not working:
            break
        if len(working) == 1 and trial > 0:
            break  # one trial tells whether the other side works
        if not shared:
            for side in sides:
                replica = replicas[trial // PAIRS_A_SERVER]
                side.case = dataclasses.replace(side.case, replica=replica)
        order = working[::-1] if trial % 2 else working
        results = _in_turns(order, trial) if takes_turns and len(order) == 2 else []
        takes_turns = bool(results)
        for index, side in enumerate(order):
            side.run_trial(trial, results[index] if results else None)
        for side in working:
            if not side.outcome.failure:
                latest = side.outcome.trials[-1]
                latest.pair = latest.pair or PairRecord()
                latest.pair.unit = None if shared else side.case.replica
    base_outcome = base.finish()
    return dataclasses.replace(head.finish(), base=base_outcome)


def _replicas(case: Case, cores: list[int]) -> list[int]:
    """Cases share servers. Each core begins with another, so that none waits for a start."""
    count = math.ceil(case.measure.trials / PAIRS_A_SERVER)
    replicas = [(case.replica + index) % _MOST_SERVERS for index in range(count)]
    before = sum(core < min(os.sched_getaffinity(0)) for core in cores)
    first = before * count // len(cores) if case.replica else 0
    return replicas[first:] + replicas[:first]


def _in_turns(sides: list[CaseRun], trial: int) -> list[StepResult]:
    """If the machine fails one side, both start again. A kernel's own failure always stands.

    Gives no results if the two cannot share the device.
    """
    for attempt in range(1, ATTEMPTS + 1):
        results = _together(sides, trial)
        failures = [result.failure for result in results if result.failure]
        if failures and all(failure.code in _CONTENTION_CODES for failure in failures):
            for side in sides:
                side.prepare_retry(side.procedure.each_trial[0], trial, attempt=0)
            return []
        if not failures or not all(map(is_worth_retrying, failures)) or attempt == ATTEMPTS:
            break
        for side, result in zip(sides, results, strict=True):
            if result.failure:
                side.outcome.retries.append(result.failure.reason)
            side.prepare_retry(side.procedure.each_trial[0], trial, attempt)
    return results


def _together(sides: list[CaseRun], trial: int) -> list[StepResult]:
    with contextlib.ExitStack() as held:
        scratch = tempfile.TemporaryDirectory(dir=sides[0].folder, ignore_cleanup_errors=True)
        folder = Path(held.enter_context(scratch))
        paths = [str(folder / "leader"), str(folder / "follower")]
        pipes = []
        for path in paths:
            os.mkfifo(path)
            pipes.append(os.open(path, os.O_RDWR))
            held.callback(os.close, pipes[-1])

        def run(index: int) -> StepResult:
            side = sides[index]
            turns = Turns(paths[index], paths[1 - index], leads=index == 0)
            try:
                return side.run_step(side.procedure.each_trial[0], trial, turns=turns)
            finally:
                tell(pipes[1 - index], GONE)

        follower = _in_background(lambda: run(1))
        return [run(0), follower.result()]


def _in_background(work: Callable[[], StepResult]) -> Future[StepResult]:
    """A daemon, unlike an executor's thread, so that a hung kernel cannot hold up Ctrl-C."""
    future = Future[StepResult]()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
