"""Kernels that keep buffers, weights or scratch from call to call, through a whole trial."""

import itertools
import time
from types import SimpleNamespace

import numpy
import pytest
import torch

from orchestrator_backends.adapter import CaseError, check_against_reference, make_workload
from orchestrator_backends.protocol import StepResult
from orchestrator_backends.worker import old_answers
from orchestrator_backends.worker.set_up import set_up
from tests.backends.worker.test_modes import InProcess, job_of, run, two  # noqa: F401

# ruff: noqa: F811
pytestmark = pytest.mark.slow


def matrices():
    return torch.randn(16, 16), torch.randn(16, 16)


def matmul(x, weight):
    return x @ weight


def padded(x, weight):
    return torch.nn.functional.pad(x @ weight, (0, 4))


def taking_turns(buffers, skips=lambda call: False):
    calls = itertools.count(1)

    def fn(x, weight):
        call = next(calls)
        out = buffers[call % len(buffers)]
        if not skips(call):
            torch.as_tensor(out)[:, :16] = x @ weight
        return out

    return fn


@pytest.fixture
def spot_checks(monkeypatch):
    """Their number then depends on no clock."""
    monkeypatch.setattr("orchestrator_backends.worker.trial_checks._LEAST_IN_FIRST_TRIAL_S", 1e3)
    monkeypatch.setattr("orchestrator_backends.worker.audit._MOST_SPOT_CHECKS", 24)


@pytest.mark.parametrize(
    "buffers",
    [
        lambda: [torch.zeros(16, 20) for _ in range(2)],
        lambda: [torch.zeros(16, 20) for _ in range(7)],
        lambda: torch.zeros(3, 16, 20),
        lambda: numpy.zeros((2, 16, 20), "float32"),
    ],
)
def test_a_kernel_may_take_turns_between_padded_buffers(run, spot_checks, buffers):
    assert run(matrices, padded, taking_turns(buffers()))[:2] == ("ok", "")


def test_no_poison_stays_in_a_buffer_whose_turn_never_came(run, spot_checks):
    buffers = torch.zeros(64, 16, 20)
    assert run(matrices, padded, taking_turns(buffers))[:2] == ("ok", "")
    assert not buffers[..., 16:].any()


def test_memory_that_a_kernel_has_taken_back_is_not_written(run, monkeypatch):
    """As a C library's output may be, each is the caller's only until the next call."""
    monkeypatch.setattr("orchestrator_backends.worker.trial_checks._LEAST_IN_FIRST_TRIAL_S", 0)
    monkeypatch.setattr("orchestrator_backends.worker.trial_checks._SPOT_SHARE", 0)
    blocks = []

    def fn(x, weight):
        if blocks:
            blocks[-1].fill(0)
        blocks.append(numpy.empty((16, 16), "float32"))
        return torch.from_numpy(blocks[-1]).copy_(x @ weight)

    assert run(matrices, matmul, fn)[:2] == ("ok", "")
    assert not numpy.any(blocks[:-1])


def test_poison_needs_no_method_that_torch_2_1_lacks(run, spot_checks, monkeypatch):
    def missing(storage):
        raise AttributeError("resizable")

    monkeypatch.setattr(torch.UntypedStorage, "resizable", property(missing))
    assert run(matrices, padded, taking_turns(torch.zeros(2, 16, 20)))[:2] == ("ok", "")


def test_buffers_may_take_turns_beside_an_output_that_is_new_each_time(run, spot_checks):
    fn = taking_turns(torch.zeros(3, 16, 20))
    ran = run(matrices, lambda x, w: (x + w, padded(x, w)), lambda x, w: (x + w, fn(x, w)))
    assert ran[:2] == ("ok", "")


@pytest.mark.parametrize("skips", [lambda call: call == 20, lambda call: call > 2])
def test_buffers_that_take_turns_must_be_written_in_every_call(run, spot_checks, skips):
    assert run(matrices, padded, taking_turns(torch.zeros(2, 16, 20), skips)).status == "wrong"


def test_buffers_that_take_turns_may_not_hold_answers_from_prepare(run, spot_checks):
    calls = itertools.count()
    keys = {"prepare": lambda x, weight: (x, weight, [x @ weight, x @ weight])}
    ran = run(matrices, matmul, lambda x, weight, answers: answers[next(calls) % 2], **keys)
    assert "writes nothing" in ran.message


def seeded_weight():
    return torch.randn(16, 16, generator=torch.Generator().manual_seed(7))


@pytest.mark.parametrize("made", ["from the seed", "in the first call", "once in prepare"])
def test_a_private_copy_of_an_input_is_named_with_the_way_out(run, made):
    kept = {"packed": seeded_weight().T.clone()} if made == "from the seed" else {}

    def packed(weight):
        return kept.setdefault("packed", weight.T.clone())

    def by_packed(x, packed):
        return x @ packed.T

    given = lambda: (torch.randn(16, 16), seeded_weight()), matmul
    if made == "once in prepare":
        ran = run(*given, by_packed, prepare=lambda x, weight: (x, packed(weight)))
    else:
        ran = run(*given, lambda x, weight: by_packed(x, packed(weight)))
    assert ran.status == "wrong" and "follows `x` but not `weight`" in ran.message
    assert "in `prepare`" in ran.message
    assert run(*given, by_packed, prepare=lambda x, weight: (x, weight.T.clone())).status == "ok"


@pytest.mark.parametrize("handed_on", ["as it is", "in a function", "by a compile function"])
def test_what_inputs_has_packed_may_be_handed_on(run, handed_on):
    kept = {}

    def inputs():
        x, weight = matrices()
        kept["packed"] = weight.T.clone()
        return x, weight

    def bound(*_):
        packed = kept["packed"]
        return lambda x, *_: x @ packed.T

    keys = {
        "as it is": {"fn": lambda x, p: x @ p.T, "prepare": lambda x, _: (x, kept["packed"])},
        "in a function": {"fn": lambda x, f: f(x), "prepare": lambda x, _: (x * 1, bound())},
        "by a compile function": {"compile": bound},
    }
    assert run(inputs, matmul, **keys[handed_on])[:2] == ("ok", "")


@pytest.mark.parametrize("mode", ["backward", "full"])
@pytest.mark.parametrize("clobbers", [[], ["scratch"]])
@pytest.mark.parametrize(
    "scratch", [lambda: [torch.zeros(8, 16)], lambda: [torch.zeros(256)[:128].view(8, 16)]]
)
def test_scratch_from_prepare_does_not_keep_the_last_calls_graph(run, mode, clobbers, scratch):
    def fn(a, b, scratch):
        torch.zeros(8, 16, out=scratch[0])  # refused for a tensor that has a graph
        return scratch[0].addcmul_(a, b).tanh()

    keys = {"prepare": lambda a, b: (a, b, scratch()), "clobbers": clobbers}
    assert run(two, lambda a, b: (a * b).tanh(), fn, mode, **keys)[:2] == ("ok", "")


@pytest.mark.parametrize("mode", ["backward", "full"])
@pytest.mark.parametrize("copy", [torch.clone, lambda a: torch.cat([a, a])[8:]])
def test_a_copy_of_an_input_may_be_scratch(run, mode, copy):
    keys = {"prepare": lambda a, b: (copy(a), b), "clobbers": [0]}
    ran = run(two, lambda a, b: (a + b).tanh(), lambda a, b: a.add_(b).tanh(), mode, **keys)
    assert ran[:2] == ("ok", "")


def test_the_reference_runs_on_the_device_once_a_case(job_of):
    class Rounding(InProcess):
        def differs_from_cpu(self, result, dtype):
            return result == "gradient"

    dtypes = []

    def reference(a, b):
        dtypes.append(a.dtype)
        return a * b

    job = job_of(two, reference, lambda a, b: a * b + a - a.detach(), "full")
    set_up(Rounding(job), job, StepResult())
    for _ in range(3):
        workload = make_workload(Rounding(job))
        workload.wall_times(1)
        with pytest.raises(CaseError, match="the gradient of `a`"):
            check_against_reference(job, workload)
    assert dtypes.count(torch.float32) == 2  # on the CPU, and on the device


@pytest.mark.parametrize(("works_once", "status"), [(True, "wrong"), (False, "ok")])
def test_what_prepare_made_may_hold_the_inputs_but_not_the_answer(run, works_once, status):
    def prepare(x, weight):
        # Each has an attribute, so it cannot be renewed, and only a new instance is right.
        copies = x.clone(), weight.clone()
        for copy in copies:
            copy.answers = []
        return x, weight, *copies

    def fn(_x, _weight, x, weight):
        if not (works_once and x.answers):
            time.sleep(0.002)
            x.answers[:] = [x @ weight]
        return x.answers[0].clone()

    ran = run(matrices, matmul, fn, prepare=prepare)
    assert (ran.status, "repeats its old answer" in ran.message) == (status, works_once)


@pytest.mark.parametrize(
    ("times_us", "works_once"),
    [
        ([(2000, 10), (2000, 9000), (2000, 9000), (2000, 9000)], True),  # the machine was busy
        ([(9000, 100), (9000, 100), (9000, 100), (100, 100)], False),
        ([(900, 100)] * 4, False),  # cold caches
        ([(40, 1)] * 4, False),  # too short to tell
    ],
)
def test_only_the_quickest_calls_show_that_it_works_once(monkeypatch, times_us, works_once):
    instances = (SimpleNamespace(wall_times=lambda _, each=each: each) for each in times_us)
    monkeypatch.setattr(old_answers, "make_workload", lambda *_: next(instances))
    assert old_answers._works_only_once(None, ()) == works_once
