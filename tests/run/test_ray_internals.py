"""Ray's private parts: that the tested version has them, and that one without them still runs."""

import importlib
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from orchestrator.run.ray import embedded, internals


@pytest.mark.slow
def test_the_tested_ray_has_all_that_is_used():
    node = importlib.import_module("ray._private.node").Node
    worker = importlib.import_module("ray._private.worker")
    assert hasattr(worker, "print_to_stdstream") and hasattr(worker, "_global_node")
    assert hasattr(node, "dead_processes")
    before = vars(node).copy()
    with internals.without_helpers():
        replaced = [name for name, value in vars(node).items() if value is not before[name]]
    assert sorted(replaced) == ["start_api_server", "start_log_monitor", "start_monitor"]
    assert vars(node) == before


@pytest.mark.parametrize("module", [None, SimpleNamespace()])
def test_a_ray_without_them_is_left_as_it_is(module, monkeypatch):
    monkeypatch.setattr(internals, "_private_module", lambda name: module)
    internals.silence_notices()
    with internals.without_helpers():
        assert internals.dead_vital_process() is None


@pytest.mark.parametrize(
    ("failure", "tries", "cause"),
    [
        ("The current node timed out during startup.", 3, "did not start in time, in 3 tries."),
        ("Failed to start\nGCS", 1, "did not start (RuntimeError: Failed to start GCS)."),
    ],
)
def test_a_ray_that_does_not_start_is_no_answer(verb, monkeypatch, failure, tries, cause):
    start = Mock(side_effect=RuntimeError(failure))
    monkeypatch.setitem(sys.modules, "ray", Mock())
    monkeypatch.setattr(embedded, "_start", start)
    monkeypatch.setattr("orchestrator.run.local.servers_for", lambda cases: [])
    result = verb("sweep", "kernel=transpose", "backend=cpu", "cluster=local", "tracking=off")
    assert (result.code, start.call_count) == (3, tries)
    assert f"error: the embedded Ray {cause}" in result.err and "cluster=inline" in result.err
    assert "Traceback" not in result.err
