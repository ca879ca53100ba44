"""Modules, modes, `clobbers` and `preload`, from a kernel's YAML to its result."""

import importlib.util
import shutil

import pytest

from orchestrator.workflows.repro.case import from_outcome
from orchestrator_backends.host.case import run_case
from tests import shared_servers
from tests.support import ROOT, planned_cases, write_kernel

pytestmark = pytest.mark.slow
needs_xla = pytest.mark.skipif(not importlib.util.find_spec("torch_xla"), reason="needs torch-xla")
NOT_XLAS_TIME = {"recompile", "eager_fallback"}


@pytest.fixture(scope="module")
def pool():
    return shared_servers.pool()


@pytest.fixture
def results(pool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def of(*words, fault=None):
        if fault:
            shutil.copytree(ROOT / "tests/data/faults" / fault, tmp_path, dirs_exist_ok=True)
        quick = ("kernel=k", "backend=cpu", "measure.trials=1", "measure.samples=3")
        cases = planned_cases(*quick, *words)
        return [from_outcome(each, run_case(each.case, pool, [])).result for each in cases]

    return of


def assert_ok(results, count):
    assert [(result.status, result.reason) for result in results] == [("ok", None)] * count


def test_an_input_that_is_scratch_is_ok_with_the_key_that_the_error_advises(results):
    words = ("variant=undeclared,declared,prepared",)
    for result in results(*words, fault="clobbered_input"):
        assert result.status == "wrong" and "`clobbers" in result.reason, result.reason
    words = [f"kernel.variants.{name}.clobbers=[x]" for name in ("undeclared", "prepared")]
    assert_ok(results("variant=undeclared,prepared", *words), 2)


def test_restoring_an_input_does_not_spoil_a_graph_that_saved_it(results):
    assert_ok(results(fault="backward_only"), 2)


def test_a_modules_gradients_do_not_pile_up(results):
    assert_ok(results(fault="module_inputs"), 2)


@needs_xla
def test_a_module_moves_to_xla_in_every_mode(results):
    words = ("backend=xla", "kernel.modes=[forward,backward,full]")
    cases = results(*words, fault="module_inputs")
    assert_ok(cases, 3)
    for case in cases:
        assert case.metrics["compile_s"] > 0
        assert not NOT_XLAS_TIME & {finding.kind for finding in case.findings}


@needs_xla
def test_a_gradient_may_round_as_the_references_does_on_xla(results, tmp_path):
    source = """
        import torch

        def inputs(n):
            bias = torch.randn(64, 1, 1).bfloat16().requires_grad_()
            return bias, torch.ones(n, 64, 8, 8).bfloat16()

        def reference(bias, x):
            return x + bias

        def scaled(bias, x):
            return x + (bias.detach() + 1.2 * (bias - bias.detach()))
    """
    variants = "{plain: {fn: reference}, scaled: {fn: scaled}}"
    config = f"modes: full\nvariants: {variants}\nshapes: {{default: [{{n: 8}}]}}"
    write_kernel(tmp_path, "k", source, config)
    plain, scaled = results("backend=xla")
    assert (plain.status, scaled.status) == ("ok", "wrong"), plain.reason


@needs_xla
def test_a_backward_pass_may_write_over_its_output_on_xla(results, tmp_path):
    source = """
        import torch

        def inputs(n):
            return torch.randn(n, requires_grad=True)

        def reference(x):
            return x.exp()

        class Exp(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x, error):
                y, ctx.error = x.exp() + error, error
                ctx.save_for_backward(y)
                return y

            @staticmethod
            def backward(ctx, dy):
                return ctx.saved_tensors[0].sub_(ctx.error).mul_(dy), None

        def right(x):
            return Exp.apply(x, 0)

        def shifted(x):
            return Exp.apply(x, 1)
    """
    variants = "{right: {fn: right, modes: [backward, full]}, shifted: {fn: shifted, modes: full}}"
    write_kernel(tmp_path, "k", source, f"variants: {variants}\nshapes: {{default: [{{n: 32}}]}}")
    *right, shifted = results("backend=xla")
    assert_ok(right, 2)
    assert not {finding.kind for case in right for finding in case.findings} & NOT_XLAS_TIME
    assert shifted.status == "wrong" and "the output differs" in shifted.reason


@needs_xla
def test_batch_norm_may_keep_xlas_own_variance_but_must_keep_one(results, tmp_path):
    source = """
        import torch

        def inputs(n):
            return torch.nn.BatchNorm2d(8), torch.randn(n, 8, 4, 4)

        def reference(norm, x):
            return norm(x)

        def forgetful(norm, x):
            y = norm(x)
            norm.running_var.fill_(1)
            return y
    """
    variants = "{plain: {fn: reference}, forgetful: {fn: forgetful}}"
    write_kernel(tmp_path, "k", source, f"variants: {variants}\nshapes: {{default: [{{n: 4}}]}}")
    plain, forgetful = results("backend=xla")
    assert (plain.status, forgetful.status) == ("ok", "wrong"), plain.reason
    assert "running_var" in forgetful.reason


def test_the_fork_server_preloads_libraries_and_never_the_projects_code(results, tmp_path):
    source = """
        import sys
        import torch

        assert "colorsys" in sys.modules

        def inputs(n):
            return torch.randn(n)

        def reference(x):
            return x.sin()
    """
    config = "preload: colorsys\nvariants: {a: {fn: reference}}\nshapes: {default: [{n: 8}]}"
    write_kernel(tmp_path, "k", source, config)
    assert_ok(results(), 1)
    (tmp_path / "colorsys.py").touch()
    (shadowed,) = results()
    assert shadowed.status == "crashed" and "part of the code under test" in shadowed.reason
