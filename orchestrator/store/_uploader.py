"""Uploads a running sweep from a child of the driver, so that a hung MLflow can be left behind."""

import contextlib
import json
import os
import select
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from orchestrator._paths import child_pythonpath
from orchestrator.store._tracking import Tracking
from orchestrator_backends import _codec, _processes
from orchestrator_backends._secrets import Redactor
from orchestrator_backends.host._leases import pinned_cores, timing_cores

_UPLOAD_EVERY_S = 30
_PATIENCE_S = 120
_PATIENCE_PER_CASE_S = 1


@dataclass(frozen=True)
class Receipt:
    experiment_id: str | None = None
    run_id: str | None = None
    error: str | None = None


class Uploader:
    def __init__(self, tracking: Tracking, folder: Path) -> None:
        self._child = subprocess.Popen(
            [sys.executable, "-m", __name__, str(folder)],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": child_pythonpath()},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # it has work to do after Ctrl-C
        )
        assert self._child.stdin
        # Not as an argument, where other users could read a password.
        self._child.stdin.write(f"{_codec.dumps(tracking)}\n".encode())
        self._child.stdin.flush()

    def finish(self, cases: int) -> Receipt:
        patience = _PATIENCE_S + _PATIENCE_PER_CASE_S * cases
        try:
            output, _ = self._child.communicate(timeout=patience)
            return _codec.build(Receipt, json.loads(output.splitlines()[-1]))
        except subprocess.TimeoutExpired:
            return Receipt(error=f"no answer in {patience} s")
        except (ValueError, IndexError):
            return Receipt(error=f"the upload ended with code {self._child.returncode}")

    def close(self) -> None:
        self._child.kill()
        self._child.wait()


def describe_failure(error: Exception, tracking: Tracking) -> str:
    cause = Redactor(os.environ, {"uri": tracking.uri}).text(str(error).strip())
    hint = " (the server's --allowed-hosts must list this host and port)" if "403" in cause else ""
    return f"{cause.splitlines()[0][:300] if cause else type(error).__name__}{hint}"


def _follow(tracking: Tracking, folder: Path) -> Receipt:
    from orchestrator.store._mlflow import MlflowStore

    cores = timing_cores()
    if spare := {cpu for cpu in os.sched_getaffinity(0) if cpu < min(cores)}:
        os.sched_setaffinity(0, spare)
    # With no core to spare, it starts on a leased one and uploads when timing is over.
    with contextlib.nullcontext() if spare else pinned_cores(cores, 1):
        MlflowStore.preload(tracking)
    while not select.select([sys.stdin], [], [], _UPLOAD_EVERY_S)[0]:
        if spare:
            with contextlib.suppress(Exception):  # the last attempt is the one that is reported
                MlflowStore(tracking).upload(folder)
    store = MlflowStore(tracking)
    return Receipt(store.experiment_id, store.upload(folder)[0])


def _main(folder: str) -> None:
    _processes.die_with_parent()
    tracking = _codec.build(Tracking, json.loads(sys.stdin.readline()))
    try:
        receipt = _follow(tracking, Path(folder))
    except Exception as error:
        receipt = Receipt(error=describe_failure(error, tracking))
    print(f"\n{_codec.dumps(receipt)}", flush=True)
    os._exit(0)


if __name__ == "__main__":
    _main(sys.argv[1])
