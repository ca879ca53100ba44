"""What every backend that times kernels must do. Adopt it with a subclass that sets `backend`."""

import math

import pytest

from tests.support import INLINE, orchestrate, write_kernel

SOURCE = """
    import torch

    def inputs(n, dtype):
        return torch.randn(n, n, dtype=dtype), torch.randn(n, n, dtype=dtype), 0.5

    def reference(x, y, scale):
        return scale * x @ y

    def flops(n, **_):
        return 2 * n**3

    def matmul(x, y, scale):
        return scale * x @ y

    def small_only(n, **_):
        return None if n <= 128 else "too large"

    def in_place(x, y, scale):
        x.copy_(scale * x @ y)

    def scale_first(x, y, scale):
        return scale * x, y

    def product(x, y):
        return x @ y

    def pair(x, y, scale):
        return scale * x @ y, x + y

    def off_a_little(x, y, scale):
        return 1.005 * scale * x @ y

    def changes_input(x, y, scale):
        out = scale * x @ y
        y.add_(1)
        return out

    def raises(x, y, scale):
        raise ValueError("no such tile")
"""
CONFIG = """
    variants:
      matmul: {fn: matmul}
      in_place: {fn: in_place, mutates: [x], supports: small_only}
      prepared: {fn: product, prepare: scale_first, supports: small_only}
      pair: {fn: pair, reference: pair, supports: small_only}
      off_a_little: {fn: off_a_little, supports: small_only}
      changes_input: {fn: changes_input, supports: small_only}
      raises: {fn: raises, supports: small_only}
    shapes:
      default:
        - {n: [128, %d], dtype: float32}
"""


@pytest.mark.slow
class BackendContract:
    backend: str
    overrides = ()
    # Large enough for the work to outweigh a launch.
    large = 1024

    @pytest.fixture(scope="class")
    @classmethod
    def project(cls, tmp_path_factory):
        return tmp_path_factory.mktemp("contract")

    @pytest.fixture(scope="class")
    @classmethod
    def sweep(cls, project):
        write_kernel(project, "contract", SOURCE, CONFIG % cls.large)
        settings = (f"backend={cls.backend}", "measure.trials=2", "measure.samples=5")
        return orchestrate(
            project, "sweep", "+kernel=contract", *INLINE, *settings, *cls.overrides, "--json"
        )

    @pytest.fixture(scope="class")
    @classmethod
    def small(cls, sweep):
        return {case["variant"]: case for case in sweep.cases if case["shape"]["n"] == 128}

    @pytest.fixture(scope="class")
    @classmethod
    def big(cls, sweep):
        return {case["variant"]: case for case in sweep.cases if case["shape"]["n"] != 128}

    @pytest.mark.parametrize("variant", ["matmul", "in_place", "prepared", "pair"])
    def test_correct_kernels_get_real_numbers(self, small, variant):
        case = small[variant]
        assert case["status"] == "ok", case["reason"]
        for name in ("latency_us", "wall_us", "init_s", "tflops"):
            assert case["metrics"][name] > 0
        assert all(math.isfinite(value) for value in case["metrics"].values())

    def test_time_grows_with_work(self, small, big):
        # 512 times the work or more. A timer that does not wait for the device reads about 1.
        latency = [cases["matmul"]["metrics"]["latency_us"] for cases in (small, big)]
        assert latency[1] > 4 * latency[0]

    def test_keeps_raw_samples_by_trial(self, small):
        trials = small["matmul"]["trials"]
        assert [len(trial["samples"]["latency_us"]) for trial in trials] == [5, 5]
        assert {trial["details"]["stopped"] for trial in trials} == {"fixed_count"}

    def test_says_how_and_where_it_measured(self, small):
        case = small["matmul"]
        assert all(case["environment"][key] for key in ("device", "timer", "cache", "torch"))
        assert case["series"] and case["node"]

    def test_steady_calls_do_not_recompile(self, small):
        for variant in ("matmul", "in_place", "prepared"):
            assert "recompile" not in [finding["kind"] for finding in small[variant]["findings"]]

    @pytest.mark.parametrize("variant", ["off_a_little", "changes_input"])
    def test_wrong_kernels_get_no_numbers(self, small, variant):
        assert (small[variant]["status"], small[variant]["metrics"]) == ("wrong", {})

    def test_an_exception_is_a_crash_with_its_cause(self, small, sweep):
        assert small["raises"]["status"] == "crashed"
        assert "no such tile" in small["raises"]["reason"]
        assert sweep.code == 1

    def test_unsupported_shapes_are_skipped(self, big):
        assert (big["pair"]["status"], big["pair"]["reason"]) == ("skipped", "too large")
