"""The check has the power to fail a wrong kernel, and still passes a right one."""

import dataclasses
import runpy
import sys
import types
from typing import NamedTuple

import pytest
import torch
from torch import bfloat16, float16, float32, float64
from torch.nn import functional

from orchestrator_backends.adapter import Adapter, Workload
from orchestrator_backends.protocol import CaseError, Job, StepResult, Tolerance, Variant
from orchestrator_backends.worker.check import check_against_reference, unchecked_gradients
from orchestrator_backends.worker.inputs import make_inputs, values_digest, version
from orchestrator_backends.worker.reference import compute_truth
from orchestrator_backends.worker.set_up import set_up
from tests.backends.worker.test_check import CASE
from tests.support import ROOT


class Checked(NamedTuple):
    status: str
    findings: list
    message: str
    details: dict


@pytest.fixture
def checked(monkeypatch, tmp_path):
    def of(inputs, reference, fn=None, check=None, seed=0, **keys):
        module = types.ModuleType("kernel")
        vars(module).update(inputs=inputs, reference=reference, fn=fn or reference, check=check)
        monkeypatch.setitem(sys.modules, "kernel", module)
        names = ("kernel:fn", "kernel:inputs", "kernel:reference")
        variant = Variant(*names, check=check and "kernel:check", **keys)
        measure = dataclasses.replace(CASE.measure, seed=seed)
        case = dataclasses.replace(CASE, variant=variant, shape={}, measure=measure)
        job = Job(case, "measure", 0, str(tmp_path), str(tmp_path), cold=True)
        for stale in tmp_path.iterdir():
            stale.unlink()
        result, status, message = StepResult(), "ok", ""
        try:
            compute_truth(job, make_inputs(case, {}), "cpu", result)
            workload = Workload(Adapter(job), variant, make_inputs(case, {}))
            workload.run()
            check_against_reference(job, workload)
            result.findings += unchecked_gradients(job, workload)
        except CaseError as error:
            status, message = error.status, str(error)
        return Checked(status, [found.kind for found in result.findings], message, result.details)

    return of


def normal(*shape, dtype=float32, scale=1.0, count=1):
    return lambda: tuple((scale * torch.randn(shape)).to(dtype) for _ in range(count))


def softmax(x):
    return x.softmax(-1)


def without_its_tail(y):
    return torch.cat([y[..., :-512], 0 * y[..., -512:]], -1)


# A tolerance that zeros pass


@pytest.mark.parametrize("tolerance", [Tolerance(1e-2, 1e-2), Tolerance(1e-2, 1e-3), Tolerance(1)])
def test_zeros_fail_under_a_vacuous_tolerance_and_the_right_kernel_passes(checked, tolerance):
    inputs = normal(1, 131072, dtype=bfloat16)
    zeros = checked(inputs, softmax, torch.zeros_like, tolerance=tolerance)
    assert zeros.status == "wrong" and "too loose to mean anything" in zeros.message
    assert checked(inputs, softmax, tolerance=tolerance)[:2] == ("ok", ["loose_tolerance"])


@pytest.mark.parametrize(
    ("fn", "status"),
    [
        (lambda x: torch.full_like(x, 1 / 4096), "wrong"),
        (lambda x: without_its_tail(softmax(x)), "wrong"),
        (lambda x: 0.85 * softmax(x), "wrong"),
        (lambda x: softmax(x.bfloat16()).float(), "ok"),
        (lambda x: (softmax(x) * 4096).to(torch.float8_e5m2).float() / 4096, "ok"),
    ],
)
def test_tightened_limits_leave_room_for_low_precision_and_no_more(checked, fn, status):
    assert checked(normal(2, 4096), softmax, fn, tolerance=Tolerance(0.1, 0.1)).status == status


def test_only_the_output_that_needs_it_is_tightened(checked):
    def both(x):
        return x + 10, 1e-4 * x

    keys = {"inputs": normal(256), "reference": both, "tolerance": Tolerance(0, 1.5)}
    assert checked(fn=lambda x: (x + 11, 1e-4 * x), **keys).status == "ok"
    assert "output 1" in checked(fn=lambda x: (x + 10, 0 * x), **keys).message


def test_a_mask_or_small_integers_do_not_hide_a_vacuous_tolerance(checked):
    def masked(x):
        return (1e-3 * x).masked_fill(x > 1, -1e9)

    def ternary(x):
        return x.round().clamp(-1, 1).to(torch.int8)

    loose = {"tolerance": Tolerance(0.01, 1)}
    assert checked(normal(999), masked, lambda x: masked(x) * (x > 1), **loose).status == "wrong"
    assert checked(normal(999), ternary, lambda x: ternary(0 * x), **loose).status == "wrong"
    assert checked(normal(999), ternary, lambda x: ternary(x.bfloat16()), **loose).status == "ok"


def test_zeros_of_a_narrower_dtype_gain_no_room(checked):
    assert checked(normal(64, scale=1e-9), torch.neg, lambda x: x.half()).status == "wrong"


def test_an_overflow_in_the_references_own_dtype_excuses_nothing_else(checked):
    def norm(x):
        return x.square().sum(1).sqrt()

    inputs = normal(8, 64, dtype=float16, scale=100)
    assert checked(inputs, norm, lambda x: norm(x.float()).half()).status == "ok"
    assert checked(inputs, norm, lambda x: 0 * x[:, 0]).status == "wrong"


# Many small elements


def cross_entropy_gradient(logits, target):
    return logits.softmax(-1).scatter_add(1, target, -torch.ones_like(logits[:, :1]))


@pytest.mark.parametrize("tolerance", [None, Tolerance(1e-2, 1e-2)])
@pytest.mark.parametrize("dtype", [bfloat16, float16, float32])
def test_a_cross_entropy_gradient_needs_its_softmax(checked, dtype, tolerance):
    def inputs():
        return torch.rand(2, 32000, dtype=dtype), torch.randint(32000, (2, 1))

    def no_softmax(logits, target):
        return torch.zeros_like(logits).scatter_(1, target, -1)

    given = (inputs, cross_entropy_gradient)
    assert checked(*given, tolerance=tolerance)[:2] == ("ok", [])
    lost = checked(*given, no_softmax, tolerance=tolerance)
    assert lost.status == "wrong" and "`tolerance`" not in lost.message


def outlier_channel(x):
    return x * torch.tensor([3000.0] + [0.25] * 63, dtype=x.dtype)


def near_identity(x):
    return torch.eye(64, dtype=x.dtype) + 2e-4 * x


@pytest.mark.parametrize(
    ("reference", "wrong"),
    [
        (outlier_channel, lambda x: outlier_channel(x) * (torch.arange(64) == 0)),
        (near_identity, lambda x: near_identity(-x)),
        (near_identity, lambda x: near_identity(x.T)),
    ],
)
def test_small_elements_beside_large_ones_are_checked(checked, reference, wrong):
    inputs = normal(64, 64, dtype=bfloat16)
    assert checked(inputs, reference).status == "ok"
    assert "small beside the limits" in checked(inputs, reference, wrong).message


@pytest.mark.parametrize("dtype", [bfloat16, float16, float32])
@pytest.mark.parametrize("scale", [1, 5, 30])
@pytest.mark.parametrize(
    ("reference", "fn"),
    [
        (torch.sigmoid, lambda x: 0.5 + 0.5 * (x / 2).tanh()),
        (functional.gelu, lambda x: 0.5 * x * (1 + (x * 0.5**0.5).erf())),
        (softmax, lambda x: (x.float() - x.float().logsumexp(-1, True)).exp().to(x.dtype)),
        (lambda x: 1 - x.tanh() ** 2, None),
    ],
)
def test_tails_that_round_to_zero_pass(checked, reference, fn, scale, dtype):
    assert checked(normal(16, 256, dtype=dtype, scale=scale), reference, fn)[:2] == ("ok", [])


# A constant reference, and outputs that are zero on paper


def zero_weight():
    return torch.randn(32, 32), torch.zeros(32, 32)


@pytest.mark.parametrize(
    ("inputs", "reference"),
    [
        (zero_weight, lambda x, w: (x @ w).relu()),
        (zero_weight, lambda x, w: (x @ w).sigmoid()),
        (zero_weight, lambda x, w: (x @ w).argmax(1)),
        (normal(32, 1), softmax),
        (normal(32), lambda x: softmax(x).sum()),
        (normal(8, 8, dtype=float64), lambda x: x @ x.inverse()),
        (normal(32, dtype=float16, scale=1e-3), lambda x: x**4),
        (lambda: torch.ones(32, 32), lambda x: x @ x),
    ],
)
def test_a_constant_reference_is_a_finding(checked, inputs, reference):
    assert checked(inputs, reference)[:2] == ("ok", ["constant_reference"])


@pytest.mark.parametrize(
    "reference",
    [
        lambda x: x.square().mean(),
        lambda x: x.mean().expand(64),
        lambda x: x > 0,
        lambda x: x[:2].argmin(),
        lambda x: 1e-20 * x,
        lambda x: (x + 1, 0 * x),
        lambda x: functional.pad(x, (5000, 0)),
        lambda x: functional.pad(1e-3 * x, (5000, 0), value=-1e9),
    ],
)
def test_a_reference_that_follows_its_inputs_is_not_constant(checked, reference):
    assert checked(normal(256), reference)[:2] == ("ok", [])


def test_a_fixed_pattern_is_a_constant_reference(tmp_path, monkeypatch):
    def found(reference):
        module = types.SimpleNamespace(inputs=zero_weight, reference=reference)
        monkeypatch.setitem(sys.modules, "kernel", module)
        variant = Variant("kernel:reference", "kernel:inputs", "kernel:reference")
        backend = dataclasses.replace(CASE.backend, env={}, threads=torch.get_num_threads())
        case = dataclasses.replace(CASE, variant=variant, shape={}, backend=backend)
        job, result = Job(case, "setup", 0, str(tmp_path), str(tmp_path), cold=True), StepResult()
        set_up(Adapter(job), job, result)
        return [finding.kind for finding in result.findings]

    assert found(lambda x, w: x @ w + torch.arange(32)) == ["constant_reference"]
    assert found(lambda x, w: x + torch.arange(32)) == []


def grouped(n, dtype=float32):
    return lambda: (torch.randn(4, 24, n) * 0.2 + torch.randn(24, 1) * 0.3).to(dtype)


def mean_of_group_norm(x):
    return functional.group_norm(x, 8).mean((1, 2))


def by_hand(x):
    g = x.view(4, 8, -1)
    scale = (g.var(-1, keepdim=True, correction=0) + 1e-5).rsqrt()
    return ((g - g.mean(-1, keepdim=True)) * scale).mean((1, 2))


@pytest.mark.parametrize(
    ("inputs", "reference", "fn"),
    [
        (grouped(300), mean_of_group_norm, by_hand),
        (grouped(1176), mean_of_group_norm, by_hand),
        (grouped(300, bfloat16), mean_of_group_norm, by_hand),
        (grouped(300, float64), mean_of_group_norm, by_hand),
        (grouped(300), lambda x: mean_of_group_norm(x.float()), by_hand),
        (normal(999), lambda x: (x - x.mean()).sum(), lambda x: (x - x.mean()).cumsum(0)[-1]),
        (normal(64), lambda x: x * x - x * x, lambda x: (x.double() ** 2 - x * x).float()),
    ],
)
def test_zero_on_paper_passes_but_is_still_checked(checked, inputs, reference, fn):
    for seed in range(3):
        assert checked(inputs, reference, fn, seed=seed)[:2] == ("ok", ["constant_reference"])
    assert checked(inputs, reference, fn, tolerance=Tolerance(0.01)).status == "ok"
    assert checked(inputs, reference, lambda x: fn(x) + 0.2).status == "wrong"


def test_a_tiny_output_is_not_zero_on_paper(checked):
    assert checked(normal(64), lambda x: 1e-20 * x, torch.zeros_like).status == "wrong"
    assert checked(normal(64), lambda x: (x - 40).exp(), torch.zeros_like).status == "wrong"
    coarse = (normal(64, dtype=bfloat16), lambda x: (0.1 * x.bfloat16()) ** 8)
    assert checked(*coarse, torch.zeros_like)[:2] == ("wrong", [])


# Gradients


def scaling(backward):
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, w):
            ctx.save_for_backward(x, w)
            return (x * w).tanh()

        @staticmethod
        def backward(ctx, dy):
            x, w = ctx.saved_tensors
            return backward(x, w, dy, 1 - (x * w).tanh() ** 2)

    return stepping(Scale.apply)


def stepping(forward):
    def step(x, w, dy):
        y = forward(x, w)
        y.backward(dy)
        return y

    return step


def trainable():
    x, w = torch.randn(32, 32), torch.randn(32)
    return x.requires_grad_(), w.requires_grad_(), torch.randn(32, 32)


STEP = stepping(lambda x, w: (x * w).tanh())


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda x, w, dy, slope: (dy * slope * w, (dy * slope * x).sum(0)), ""),
        (lambda x, w, dy, slope: (dy * w, (dy * x).sum(0)), "the gradient of `x`"),
        (lambda x, w, dy, slope: (dy * slope * w, (dy * slope * x).mean(0)), "gradient of `w`"),
        (lambda x, w, dy, slope: (dy * slope * w, None), "no gradient on `w`"),
    ],
)
def test_gradients_that_both_sides_leave_are_compared(checked, backward, message):
    result = checked(trainable, STEP, scaling(backward))
    assert result.status == ("wrong" if message else "ok") and message in result.message


def test_a_variant_that_leaves_no_gradient_is_a_finding(checked):
    forward = checked(trainable, STEP, lambda x, w, dy: (x * w).tanh())
    assert forward[:2] == ("ok", ["unchecked_gradient"])


def test_right_gradients_pass(checked):
    def centred(x, bias):  # the bias's gradient is zero on paper
        return x + bias - (x + bias).mean(0)

    assert checked(trainable, stepping(centred))[:2] == ("ok", [])
    assert checked(trainable, stepping(torch.add), tolerance=Tolerance(0, 5e-7)).status == "ok"
    assert checked(trainable, STEP, tolerance=[Tolerance(1e-3, 1e-3)]).status == "ok"


# Ties, and a tolerance for each output


def top(scores):
    return scores.topk(8)


def by_sorting(scores):
    values, indices = scores.sort(descending=True, stable=True)
    return values[:, :8], indices[:, :8]


def same_up_to_ties(inputs, actual, expected):
    (scores,), (values, indices) = inputs, actual
    if not torch.equal(values.double(), expected.values):
        return "the values differ"
    assert torch.equal(scores.gather(1, indices), values), "an index is not its value's"
    return None


def test_ties_pass_with_a_check_and_wrong_answers_do_not(checked):
    given = (normal(256, 256, dtype=bfloat16), top)
    assert "`check`" in checked(*given, by_sorting).message
    assert checked(*given, by_sorting, same_up_to_ties)[:2] == ("ok", [])
    smallest = checked(*given, lambda x: x.topk(8, largest=False), same_up_to_ties)
    assert smallest.status == "wrong" and "the values differ" in smallest.message
    shifted = checked(*given, lambda x: (top(x)[0], top(x)[1].flip(1)), same_up_to_ties)
    assert shifted.status == "wrong" and "not its value's" in shifted.message


def test_a_check_sees_one_tensor_a_dict_or_what_was_written(checked):
    def up_to_sign(inputs, actual, expected):
        assert inputs[0].min() < 0
        torch.testing.assert_close(actual.abs(), expected.abs().float())

    def of_key(inputs, actual, expected):
        return up_to_sign(inputs, actual["v"], expected["v"])

    def writing(write):
        return lambda x: (write(x), None)[1]

    x = normal(64)
    assert checked(x, torch.abs, torch.neg, up_to_sign)[:2] == ("ok", [])
    assert checked(x, lambda x: {"v": x + 0}, lambda x: {"v": -x}, of_key)[:2] == ("ok", [])
    for write, status in ((torch.abs_, "ok"), (torch.exp_, "wrong")):
        result = checked(x, writing(torch.neg_), writing(write), up_to_sign, mutates=[0])
        assert result[:2] == (status, [])


def test_a_check_with_no_power_is_a_finding_and_passes_neither_zeros_nor_nan(checked):
    def anything(inputs, actual, expected):
        return None

    given = (normal(64), torch.exp)
    assert checked(*given, check=anything)[:2] == ("ok", ["weak_check"])
    assert checked(*given, torch.zeros_like, anything).status == "wrong"
    assert checked(*given, torch.log, anything).status == "wrong"


@pytest.mark.parametrize("verdict", [True, False, torch.tensor(True)])
def test_a_check_must_return_a_reason(checked, verdict):
    result = checked(normal(4), torch.exp, check=lambda *_: verdict)
    assert result.status == "crashed" and "or None" in result.message


def test_each_output_may_have_its_own_tolerance(checked):
    def quantise(x, bump=0, factor=1.0):
        return (x * 20).round().to(torch.int8) + bump, x.abs().amax(1) * factor

    def status(tolerance, **error):
        given = (normal(16, 16), quantise, lambda x: quantise(x, **error))
        return checked(*given, tolerance=tolerance).status

    each = [Tolerance(atol=1), Tolerance(1e-3, 1e-3)]
    assert status(each, bump=1, factor=1.0005) == "ok"
    assert status(each, bump=2) == status(each, factor=1.01) == "wrong"
    assert status([each[0], None], factor=1.0005) == "wrong"
    assert status(each[:1]) == status(each * 2) == "crashed"


def test_an_input_that_is_written_and_returned_has_one_tolerance(checked):
    given = (normal(64), lambda x: x.mul_(2), lambda x: x.mul_(2.01))
    assert checked(*given, mutates=[0], tolerance=[Tolerance(0.01)]).status == "ok"


# Advice, and what is recorded


def test_an_advised_tolerance_works_and_has_power(checked):
    given = (normal(64, 64, count=2), torch.mm, lambda a, b: (a.bfloat16() @ b.bfloat16()).float())
    advice = checked(*given).message.partition("such as {")[2].rstrip("}")
    limits = {key: float(value) for key, value in (p.split(": ") for p in advice.split(", "))}
    assert checked(*given, tolerance=Tolerance(**limits))[:2] == ("ok", [])


@pytest.mark.parametrize(
    "fn", [torch.zeros_like, torch.neg, lambda x: 1.5 * x, lambda x: x + 0.1 * (x == x.max())]
)
def test_no_tolerance_is_advised_for_a_fault(checked, fn):
    result = checked(normal(256), torch.clone, fn)
    assert result.status == "wrong" and "tolerance" not in result.message


def test_the_precision_in_which_the_reference_ran_is_recorded(checked):
    def precision(reference):
        return checked(normal(8, 8, dtype=bfloat16), reference).details["reference_precision"]

    assert precision(softmax) == "float64"
    assert precision(lambda x: softmax(x.float()).to(x.dtype)) == "float32"
    assert precision(lambda x: softmax(x).half().T) == "float64"
    assert precision(torch.nn.Linear(8, 8).bfloat16()) == "bfloat16"


def test_a_reference_that_cannot_be_widened_beyond_16_bits_is_a_finding(checked):
    for dtype, findings in ((bfloat16, ["coarse_reference"]), (float32, [])):
        reference = torch.nn.Linear(8, 8).to(dtype)
        assert checked(normal(8, 8, dtype=dtype), reference)[:2] == ("ok", findings)


def test_a_module_of_another_size_starts_a_series(monkeypatch):
    source, versions = ROOT / "tests/data/faults/module_size_same_series/k.py", set()
    for hidden in (128, 2048):
        monkeypatch.setitem(sys.modules, "sizes", types.SimpleNamespace(HIDDEN=hidden))
        versions.add(version(CASE, runpy.run_path(str(source))["inputs"](128)))
    assert len(versions) == 2


def test_a_modules_weights_are_part_of_the_inputs():
    def network(hidden, seed=0):
        torch.manual_seed(seed)
        return (torch.nn.Sequential(torch.nn.Linear(4, hidden), torch.nn.Linear(hidden, 4)),)

    assert version(CASE, network(8)) == version(CASE, network(8, 1)) != version(CASE, network(16))
    digests = [values_digest(CASE, network(8, seed)) for seed in (0, 0, 1)]
    assert digests[0] == digests[1] != digests[2]
