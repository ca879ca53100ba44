"""A sweep that is killed posts nothing, so the next one does."""

import fcntl
import subprocess
import sys

from orchestrator.notify.killed import owing_a_post
from tests.scripted import write_project

KILLED_SWEEP = """
import os, pathlib, sys
from orchestrator.notify.killed import owing_a_post
with owing_a_post(pathlib.Path(sys.argv[1]), "ALERTS", sys.argv[2]):
    os.kill(os.getpid(), 9)
"""


def test_each_killed_sweep_is_told_once_before_the_next_measures(nap, executor, webhook, tmp_path):
    def night():
        told = []
        executor.before = lambda case: told.extend(webhook.take())
        assert nap("sweep", "notify.webhook_env=ALERTS").code == 0
        assert not webhook.take()
        return told

    write_project(tmp_path, a=1000)
    home = tmp_path / ".orchestrator"
    with owing_a_post(home, "ALERTS", "still-running"):
        assert not night()
    for sweep_id in ("monday", "tuesday"):
        subprocess.run([sys.executable, "-c", KILLED_SWEEP, home, sweep_id])
        (text,) = night()
        assert "an earlier one was killed" in text and f"orchestrator resume {sweep_id}" in text
    assert not night()


def test_a_sweep_that_is_just_starting_is_not_taken_for_killed(tmp_path, monkeypatch):
    def lock_late(*arguments):
        monkeypatch.undo()
        with owing_a_post(tmp_path, "ALERTS", "other") as killed:
            assert not killed
        fcntl.flock(*arguments)

    monkeypatch.setattr(fcntl, "flock", lock_late)
    with owing_a_post(tmp_path, "ALERTS", "starting"):
        assert (tmp_path / "unposted/ALERTS/starting").exists()


def test_an_experiment_neither_owes_a_post_nor_makes_one(nap, executor, webhook, tmp_path):
    write_project(tmp_path, a=1000)
    home, owing = tmp_path / ".orchestrator", set()
    subprocess.run([sys.executable, "-c", KILLED_SWEEP, home, "monday"])
    executor.before = lambda case: owing.update(f.name for f in home.glob("unposted/ALERTS/*"))
    assert nap("sweep", "notify.webhook_env=ALERTS", "experiment=true").code == 0
    assert owing == {"monday"} and not webhook.take()
