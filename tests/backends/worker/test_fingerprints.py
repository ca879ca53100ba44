"""Timed calls are held to a fingerprint of an answer that has passed."""

import itertools

import pytest
import torch

from orchestrator_backends.worker.fingerprints import Fingerprints
from orchestrator_backends.worker.trial_checks import _fingerprint_bytes
from tests.backends.worker.test_modes import job_of, run  # noqa: F401

# ruff: noqa: F811
LAYOUTS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.T,
    "with gaps": lambda x: x[3:, 5:70],
    "expanded": lambda x: x[:, :1].expand(-1, 64),
}


def drawn(dtype=torch.float32):
    return (4 * torch.randn(128, 128, generator=torch.Generator().manual_seed(0))).to(dtype)


def test_a_result_that_fits_is_read_whole():
    result = drawn()
    fingerprints = Fingerprints([result.clone()], [], result.nbytes)
    assert fingerprints.match([result])
    result[77, 78] += 1e-3
    assert not fingerprints.match([result])
    assert not fingerprints.match([drawn().double()]) and not fingerprints.match([])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e5m2", "complex128", "int64", "bool"])
def test_a_sample_of_a_larger_one_finds_lost_rows(layout, dtype):
    whole = drawn(getattr(torch, dtype))
    results = [LAYOUTS[layout](whole), torch.zeros(0), torch.tensor(1.0)]
    fingerprints = Fingerprints([result.clone() for result in results], [], 3 * 2**14)
    assert fingerprints.match(results)
    whole[32:48] = torch.zeros(())
    assert not fingerprints.match(results)


def test_bits_may_vary_as_they_did_between_two_answers_that_passed():
    first, second, third = (drawn() + 1e-4 * torch.rand(128, 128) for _ in range(3))
    fingerprints = Fingerprints([first], [second], 2**20)
    assert fingerprints.match([third])
    for fault in (0.01, torch.nan):
        third[40] += fault
        assert not fingerprints.match([third])


@pytest.mark.slow
@pytest.mark.parametrize("noise", [0, 1e-6])
@pytest.mark.parametrize("bad_call", [None, 3, 4])
def test_every_timed_call_of_a_long_kernel_is_looked_at(run, monkeypatch, noise, bad_call):
    """The first call and one of warm-up come before the three that are timed."""
    monkeypatch.setattr("orchestrator_backends.worker.trial_checks._LONG_CALL_S", 0)
    monkeypatch.setattr("orchestrator_backends.worker.trial_checks._BYTES_A_SECOND", 1e13)
    monkeypatch.setattr("orchestrator_backends.worker.audit._UNNOTICED_SHARE", 0)
    calls = itertools.count(1)

    def fn(x):
        y = x.sin() + noise * torch.rand_like(x)
        y[5, 7] += next(calls) == bad_call
        return y

    ran = run(lambda: torch.randn(16, 16), torch.sin, fn)
    assert ran.status == ("wrong" if bad_call else "ok")
    assert bad_call or ran.result.details["fingerprinted_calls"] >= 2


def test_a_fingerprint_never_comes_between_short_calls_or_turns():
    assert _fingerprint_bytes(0.01, in_turns=False) == 2_000_000
    assert _fingerprint_bytes(0.01, in_turns=True) == 0
    assert _fingerprint_bytes(0.001, in_turns=False) == 0
