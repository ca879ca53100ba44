"""A sweep's private folder on a node, through which all its workers share fork servers."""

import contextlib
import fcntl
import hashlib
import os
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .. import _boot, _codec
from .._server_protocol import Greeting, ServerSpec, receive
from .._wire import Case, CaseError
from ._leases import timing_cores

_START_LIMIT_S = 900
_LOG_TAIL_BYTES = 4000


@dataclass(frozen=True)
class Room:
    folder: str
    # What trials inherit: the user's environment, not the one that Ray gives its workers.
    environ: dict[str, str]
    cores: list[int]

    @contextlib.contextmanager
    def connect(self, spec: ServerSpec) -> Iterator[tuple[socket.socket, Greeting]]:
        """A connection to the server for `spec`, started if need be, once it is ready."""
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
            self._dial(connection, spec)
            connection.settimeout(_START_LIMIT_S)
            try:
                greeting = receive(connection, Greeting)
            except TimeoutError:
                greeting = None
            if greeting is None:
                last_words = self.log_of(spec).strip().splitlines()[-1:] or ["it printed nothing"]
                raise CaseError("lost", f"{spec.python} failed to start: {last_words[0]}")
            connection.settimeout(None)
            yield connection, greeting

    def start(self, spec: ServerSpec) -> None:
        """Starts the server for `spec` without waiting for it."""
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
            self._dial(connection, spec)

    def log_of(self, spec: ServerSpec) -> str:
        return self._path(spec, "log").read_bytes()[-_LOG_TAIL_BYTES:].decode(errors="replace")

    def _dial(self, connection: socket.socket, spec: ServerSpec) -> None:
        with self._path(spec, "lock").open("a") as lock, self._address(spec) as address:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                connection.connect(address)
            except (FileNotFoundError, ConnectionRefusedError):
                self._launch(spec, address, connection)

    def _launch(self, spec: ServerSpec, address: str, first: socket.socket) -> None:
        Path(address).unlink(missing_ok=True)
        with (
            socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener,
            self._path(spec, "log").open("wb") as log,
        ):
            # Listening here lets callers queue while the server is still importing.
            listener.bind(address)
            listener.listen(socket.SOMAXCONN)
            first.connect(address)
            arguments = [self.folder, str(listener.fileno()), repr(time.monotonic())]
            self._path(spec, "json").write_text(_codec.dumps(spec))
            arguments.append(str(self._path(spec, "json")))
            guardian = subprocess.Popen(
                _boot.command(spec.python, "worker._guardian", *arguments),
                env=_anchored(self.environ | spec.env, spec.project_dir),
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[listener.fileno()],
                start_new_session=True,
            )
        threading.Thread(target=guardian.wait, daemon=True).start()

    @contextlib.contextmanager
    def _address(self, spec: ServerSpec) -> Iterator[str]:
        """A short path to the socket: under a deep $TMPDIR its own would pass the length limit."""
        folder = os.open(self.folder, os.O_RDONLY)
        try:
            yield f"/proc/self/fd/{folder}/{self._path(spec, 'sock').name}"
        finally:
            os.close(folder)

    def _path(self, spec: ServerSpec, suffix: str) -> Path:
        identity = hashlib.sha256(_codec.dumps(spec).encode()).hexdigest()[:12]
        return Path(self.folder, f"{identity}.{suffix}")


def _anchored(environ: dict[str, str], project_dir: str) -> dict[str, str]:
    """A server starts in the room, where `PYTHONPATH=src` would silently find other code."""
    return environ | {
        name: os.pathsep.join(
            str(Path(project_dir, entry)) for entry in environ[name].split(os.pathsep)
        )
        for name in ("PYTHONPATH", "PATH", "LD_LIBRARY_PATH")
        if environ.get(name)
    }


@contextlib.contextmanager
def open_room() -> Iterator[Room]:
    """Everything started in the room ends when it closes, or when this process dies."""
    folder = tempfile.mkdtemp(prefix="orchestrator-")
    try:
        with Path(folder, "lifeline").open("w") as lifeline:
            fcntl.flock(lifeline, fcntl.LOCK_EX)
            yield Room(folder, dict(os.environ), timing_cores())
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def server_for(case: Case, step_env: dict[str, str] | None = None) -> ServerSpec:
    backend = case.backend
    threads = dict.fromkeys(
        ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(backend.threads)
    )
    return ServerSpec(
        python=backend.python,
        adapter=backend.adapter,
        project_dir=case.project_dir,
        torch_compile=case.variant.compile is True,
        env=threads | backend.env | (step_env or {}),
        replica=case.replica,
    )
