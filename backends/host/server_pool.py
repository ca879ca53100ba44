"""A sweep's fork servers on one node. All its workers share them through a private folder."""

import contextlib
import dataclasses
import fcntl
import hashlib
import os
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..common import codec, processes
from ..common.channels import Greeting, ServerSpec, receive
from ..common.launch import PACKAGE, boot_command
from ..common.vendors import sdk_modules
from ..protocol import OUT_OF_BUDGET, Case, CaseError
from .janitor import owning
from .leases import timing_cores
from .limits import available_bytes

_START_LIMIT_S = 900
_LOG_TAIL_BYTES = 4000
# It takes half a second, which would be part of every first backward pass.
_IMPORTED_BY_BACKWARD = "torch.fx.experimental.symbolic_shapes"
_SEARCH_PATHS = ("PYTHONPATH", "PATH", "LD_LIBRARY_PATH")
# Each turns on a cache outside the trial's own folder, where no compile is cold and picks last.
_SHARED_CACHES = (
    "TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE",
    "TORCHINDUCTOR_AUTOGRAD_REMOTE_CACHE",
    "TORCHINDUCTOR_AUTOTUNE_REMOTE_CACHE",
    "TORCHINDUCTOR_BUNDLED_AUTOTUNE_REMOTE_CACHE",
    "TORCH_DYNAMO_AUTOMATIC_DYNAMIC_REMOTE_PGO",
    "TRITON_CACHE_MANAGER",
)

SERVER_FROZE = "the fork server stopped answering"
# One trial has no spread, so nothing could be judged from it.
FEWEST_TRIALS = 2
# Of the memory that would be free without them.
MEMORY_SHARE = 0.4
# Both sides of an `ab`, or a trial's server and its profiler's.
_ALWAYS_KEPT = 2


@dataclass(frozen=True)
class ServerPool:
    folder: str
    # What trials inherit: the user's environment, not the one that Ray gives its workers.
    environ: dict[str, str]
    cores: list[int]
    # Under a budget, on the monotonic clock: when a case has had its share, and when it is stopped.
    enough_at: float | None = None
    stop_at: float | None = None
    # A fork server or a Ray worker that is silent for so long has frozen, and is killed.
    patience_s: float = processes.PATIENCE_S

    def within(self, share_s: float, limit_s: float) -> "ServerPool":
        """The same pool, for a case that has only so long."""
        now = time.monotonic()
        return dataclasses.replace(self, enough_at=now + share_s, stop_at=now + limit_s)

    def has_time_for(self, trials_done: int, trial_s: float) -> bool:
        """Whether the case's share of the budget covers another trial of that length."""
        if self.enough_at is None or trials_done < FEWEST_TRIALS:
            return True
        return time.monotonic() + trial_s <= self.enough_at

    @contextlib.contextmanager
    def connect(self, spec: ServerSpec) -> Iterator[tuple[socket.socket, Greeting]]:
        """A connection to the server for `spec`, started if need be, once it is ready."""
        spec = self._identity(spec)  # once, and not for each of its files
        with self._connection(spec) as connection, self._until_stopped(connection):
            ready = self._path(spec, "ready")
            was_ready = ready.exists()
            connection.settimeout(self.patience_s if was_ready else _START_LIMIT_S)
            try:
                greeting = receive(connection, Greeting)
            except TimeoutError:
                greeting = None
                with contextlib.suppress(OSError):
                    _end(self._path(spec, "pid"))
            if greeting is None and was_ready:
                raise CaseError("lost", SERVER_FROZE, code="signal", number=signal.SIGKILL)
            if greeting is None:
                last_words = self.log_of(spec).strip().splitlines()[-1:] or ["it printed nothing"]
                raise CaseError("lost", f"{spec.python} failed to start: {last_words[0]}")
            if not was_ready:
                ready.touch()
            connection.settimeout(None)
            yield connection, greeting

    def start(self, spec: ServerSpec) -> None:
        """Starts the server for `spec` without waiting for it."""
        with self._connection(spec):
            pass

    def share_a_server(self, one: ServerSpec, other: ServerSpec) -> bool:
        return self._identity(one) == self._identity(other)

    def log_of(self, spec: ServerSpec) -> str:
        return self._path(spec, "log").read_bytes()[-_LOG_TAIL_BYTES:].decode(errors="replace")

    @contextlib.contextmanager
    def _connection(self, spec: ServerSpec) -> Iterator[socket.socket]:
        with (
            self._path(spec, "use").open("a") as use,
            socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection,
        ):
            fcntl.flock(use, fcntl.LOCK_SH)  # a server that is in use is never ended
            os.utime(use.fileno())
            trim(Path(self.folder))
            self._dial(connection, spec)
            yield connection

    @contextlib.contextmanager
    def _until_stopped(self, connection: socket.socket) -> Iterator[None]:
        """Hangs up when the budget ends, which kills the trial."""
        if self.stop_at is None:
            yield
            return
        stopped = threading.Event()

        def hang_up() -> None:
            stopped.set()
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

        left_s = min(self.stop_at - time.monotonic(), threading.TIMEOUT_MAX)
        timer = threading.Timer(left_s, hang_up)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            if stopped.is_set():
                reason = f"{OUT_OF_BUDGET.reason} while it ran"
                raise CaseError("skipped", reason, code=OUT_OF_BUDGET.code)

    def _dial(self, connection: socket.socket, spec: ServerSpec) -> None:
        with self._path(spec, "lock").open("a") as lock, self._address(spec) as address:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                connection.connect(address)
            except (FileNotFoundError, ConnectionRefusedError):
                self._launch(spec, address, connection)

    def _launch(self, spec: ServerSpec, address: str, first: socket.socket) -> None:
        Path(address).unlink(missing_ok=True)
        self._path(spec, "ready").unlink(missing_ok=True)
        with (
            socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener,
            self._path(spec, "log").open("wb") as log,
        ):
            # Listening here lets callers queue while the server is still importing.
            listener.bind(address)
            listener.listen(socket.SOMAXCONN)
            first.connect(address)
            arguments = [self.folder, str(listener.fileno()), repr(time.monotonic())]
            self._path(spec, "json").write_text(codec.dumps(self._identity(spec)))
            arguments.append(str(self._path(spec, "json")))
            guardian = subprocess.Popen(
                boot_command(spec.python, "worker.guardian", *arguments),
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
        identity = hashlib.sha256(codec.dumps(self._identity(spec)).encode()).hexdigest()[:12]
        return Path(self.folder, f"{identity}.{suffix}")

    def _identity(self, spec: ServerSpec) -> ServerSpec:
        """Projects share a server unless something that it loads could come from one of them."""
        if spec.project_dir == self.folder or not spec.adapter.startswith(f"{PACKAGE}."):
            return spec
        environ = self.environ | spec.env
        for name in _SEARCH_PATHS:
            entries = environ[name].split(os.pathsep) if environ.get(name) else []
            if not all(entry.startswith("/") for entry in entries):
                return spec
        # A project that holds one of these is an SDK's own checkout.
        if any(Path(spec.project_dir, name, "__init__.py").exists() for name in sdk_modules()):
            return spec
        return dataclasses.replace(spec, project_dir=self.folder)


def _anchored(environ: dict[str, str], project_dir: str) -> dict[str, str]:
    """A server starts in the pool's folder, where `PYTHONPATH=src` would find other code."""
    return environ | {
        name: os.pathsep.join(
            str(Path(project_dir, entry)) for entry in environ[name].split(os.pathsep)
        )
        for name in _SEARCH_PATHS
        if environ.get(name)
    }


@contextlib.contextmanager
def open_pool(folder: str | None = None) -> Iterator[ServerPool]:
    """Everything started in the pool ends when it closes, or when this process dies."""
    folder = folder or tempfile.mkdtemp(prefix="orchestrator-")
    environ = {name: value for name, value in os.environ.items() if name not in _SHARED_CACHES}
    with owning(folder):
        yield ServerPool(folder, environ, timing_cores())


def server_for(case: Case, step_env: dict[str, str] | None = None) -> ServerSpec:
    backend = case.backend
    threads = dict.fromkeys(
        ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(backend.threads)
    )
    torch_compile = case.variant.compile is True or case.loads_compiler
    preload = set(case.variant.preload)
    # With heavy imports, one server serves every mode. Starting the compiler imports it too.
    if (preload or case.mode != "forward") and not torch_compile:
        preload.add(_IMPORTED_BY_BACKWARD)
    return ServerSpec(
        python=backend.python,
        adapter=backend.adapter,
        project_dir=case.project_dir,
        torch_compile=torch_compile,
        env=threads | backend.env | (step_env or {}),
        replica=case.replica,
        preload=sorted(preload),
        target=case.target if case.variant.preload else None,
    )


def trim(pool: Path) -> None:
    """Ends the least recently used servers that nobody is connected to, until the rest fit."""
    files = list(pool.glob("*.pid"))
    if len(files) <= _ALWAYS_KEPT:
        return
    servers = sorted(filter(None, map(_describe, files)))
    held = sum(size for _, size, _ in servers)
    limit = MEMORY_SHARE * (available_bytes() + held)
    for _, size, file in servers[:-_ALWAYS_KEPT]:
        if held > limit and _end_if_idle(file):
            held -= size


def _describe(file: Path) -> tuple[int, int, Path] | None:
    with contextlib.suppress(OSError):
        if pid := processes.living_pid(file):
            return file.with_suffix(".use").stat().st_mtime_ns, processes.own_bytes(pid), file
    return None


def _end_if_idle(file: Path) -> bool:
    with contextlib.suppress(OSError), file.with_suffix(".use").open("a") as use:
        fcntl.flock(use, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return _end(file)
    return False


def _end(file: Path) -> bool:
    """The server whose number the file holds. The next caller starts another."""
    pid = processes.living_pid(file)
    if pid:
        file.unlink()
        file.with_suffix(".sock").unlink()
        os.kill(pid, signal.SIGKILL)
    return bool(pid)
