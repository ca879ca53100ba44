"""A sweep that is killed posts nothing, so the next one does."""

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
