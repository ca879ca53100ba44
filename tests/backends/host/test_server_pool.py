"""Which cases share a fork server, and how many servers stay."""

import dataclasses
import importlib.util
import os
import re
import signal
import sys
from pathlib import Path

import pytest

from orchestrator_backends.common.channels import ServerSpec
from orchestrator_backends.host import server_pool
from orchestrator_backends.host.server_pool import ServerPool, open_pool
from orchestrator_backends.host.trials import is_worth_retrying
from orchestrator_backends.protocol import CaseError
from tests.processes import wait_for

CPU = "orchestrator_backends.cpu:CpuAdapter"


def spec(project, adapter=CPU, replica=0, **env):
    return ServerSpec(sys.executable, adapter, str(project), False, env, replica)


def test_projects_share_a_server_unless_it_could_load_their_code(tmp_path):
    pool, a, b = ServerPool(str(tmp_path), {"PATH": "/bin"}, [0]), tmp_path / "a", tmp_path / "b"
    assert pool.share_a_server(spec(a), spec(b))
    assert not pool.share_a_server(spec(a), spec(a, replica=1))
    assert not pool.share_a_server(spec(a, "mine:Adapter"), spec(b, "mine:Adapter"))
    assert not pool.share_a_server(spec(a, PYTHONPATH="src"), spec(b, PYTHONPATH="src"))
    (b / "triton").mkdir(parents=True)
    (b / "triton" / "__init__.py").touch()
    assert not pool.share_a_server(spec(a), spec(b))


def test_a_share_of_the_budget_never_cuts_a_case_below_two_trials(tmp_path):
    pool = ServerPool(str(tmp_path), {}, [0])
    assert pool.has_time_for(4, 1e9)
    assert [pool.within(1000, 2000).has_time_for(done, 1500) for done in (1, 2)] == [True, False]
    assert pool.within(1000, 2000).has_time_for(2, 1)


@pytest.mark.slow
def test_the_least_recently_used_idle_server_is_ended_and_can_start_again(tmp_path, monkeypatch):
    monkeypatch.setattr(server_pool, "MEMORY_SHARE", 0.0)
    (tmp_path / "torch.py").write_text("raise ImportError('quick to start')")
    first = spec(tmp_path, PYTHONPATH=str(tmp_path))
    specs = [dataclasses.replace(first, replica=number) for number in range(4)]
    with open_pool() as pool:

        def use(number):
            with pool.connect(specs[number]):
                wait_for(pool._path(specs[number], "pid").exists)
                return int(pool._path(specs[number], "pid").read_text())

        with pool.connect(specs[0]):
            pids = [use(number) for number in (0, 1, 2, 3, 3)]
            wait_for(lambda: not Path(f"/proc/{pids[1]}").exists())
            assert [use(number) for number in (2, 3, 0)] == [pids[2], pids[3], pids[0]]
        assert use(1) != pids[1]


@pytest.mark.slow
def test_a_frozen_server_is_killed_and_the_step_is_tried_on_a_new_one(tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('quick to start')")
    quick = spec(tmp_path, PYTHONPATH=str(tmp_path))
    with open_pool() as pool:
        with pool.connect(quick):
            wait_for(pool._path(quick, "pid").exists)
        frozen = int(pool._path(quick, "pid").read_text())
        os.kill(frozen, signal.SIGSTOP)
        impatient = dataclasses.replace(pool, patience_s=0.05)
        with pytest.raises(CaseError) as raised, impatient.connect(quick):
            pass
        assert is_worth_retrying(raised.value.in_phase("start"))
        wait_for(lambda: not Path(f"/proc/{frozen}").exists())
        with impatient.connect(quick) as (_, greeting):  # a start may take far longer
            assert "quick to start" in greeting.failure.reason


def test_trials_inherit_none_of_the_remote_caches_that_torch_and_triton_have(monkeypatch):
    (torch,) = importlib.util.find_spec("torch").submodule_search_locations
    configs = [Path(torch, part, "config.py") for part in ("_inductor", "_functorch", "_dynamo")]
    pattern = r'"(TORCH\w+_REMOTE_(?:CACHE|PGO))"'
    switches = {name for file in configs for name in re.findall(pattern, file.read_text())}
    assert "TORCHINDUCTOR_AUTOTUNE_REMOTE_CACHE" in switches
    switches.add("TRITON_CACHE_MANAGER")
    for name in (*switches, "TORCHINDUCTOR_MAX_AUTOTUNE"):
        monkeypatch.setenv(name, "1")
    with open_pool() as pool:
        assert switches.isdisjoint(pool.environ) and "TORCHINDUCTOR_MAX_AUTOTUNE" in pool.environ
