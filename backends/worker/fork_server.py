"""Imports the framework once, touches no device, loads no kernel, and forks for each step."""

import contextlib
import gc
import importlib.metadata
import json
import os
import selectors
import signal
import socket
import sys
import time
import traceback
from pathlib import Path
from typing import NoReturn

from ..common import codec, processes
from ..common.channels import (
    MAX_MESSAGE_BYTES,
    ChildStatus,
    ForkRequest,
    Greeting,
    ServerSpec,
    send,
)
from ..common.launch import boot_command
from ..protocol import CaseError, Failure
from . import dependencies, folios, main, preload

# By then it has spent as long on forking as it takes to gather its pages.
_FORKS_BEFORE_GATHERING = 24


def serve(spec: ServerSpec, listener: socket.socket, launched_at: float) -> NoReturn:
    processes.adopt_orphans()
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)  # collecting is a tenth of the time that torch takes to load
    failure, loaded = None, None
    try:
        loaded = main.load_adapter(spec.adapter, spec.project_dir, spec.torch_compile, launched_at)
        if spec.target:
            loaded.adapter.preload_for(spec.target)
        preload.import_all(spec.preload)
    except CaseError as error:
        failure = error.in_phase("start")
    except Exception as error:
        traceback.print_exc()
        cause = f"{type(error).__name__}: {error}"
        failure = Failure("lost", f"{spec.python} cannot load {spec.adapter}: {cause}", "start")
    greeting = Greeting(_installed_packages(), failure)
    if loaded:
        main.load_what_every_step_would()
    dependencies.note_preloaded()
    gc.set_threshold(*thresholds)
    gc.freeze()  # or a collection in a child would copy every page that holds an object
    _Server(listener, greeting, loaded).run()


class _Server:
    def __init__(
        self, listener: socket.socket, greeting: Greeting, loaded: main.Loaded | None
    ) -> None:
        self._listener, self._greeting, self._loaded = listener, greeting, loaded
        self._running: dict[int, socket.socket] = {}
        self._forks, self._has_gathered = 0, False
        self._selector = selectors.DefaultSelector()
        self._exits, self._exit_signal = socket.socketpair()

    def run(self) -> NoReturn:
        self._exit_signal.setblocking(False)
        signal.set_wakeup_fd(self._exit_signal.fileno())
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self._selector.register(self._listener, selectors.EVENT_READ, self._accept)
        self._selector.register(self._exits, selectors.EVENT_READ, self._reap)
        while True:
            for key, _ in self._selector.select():
                key.data(key.fileobj)

    def _accept(self, listener: socket.socket) -> None:
        connection, _ = listener.accept()
        self._selector.register(connection, selectors.EVENT_READ, self._read)
        _tell(connection, self._greeting)

    def _read(self, connection: socket.socket) -> None:
        try:
            packet, descriptors, _, _ = socket.recv_fds(connection, MAX_MESSAGE_BYTES, 1)
        except ConnectionError:
            packet, descriptors = b"", []
        if packet:
            self._fork(connection, codec.build(ForkRequest, json.loads(packet)), descriptors[0])
            return
        for pid, caller in self._running.items():
            if caller is connection:
                os.kill(pid, signal.SIGKILL)
        self._selector.unregister(connection)
        connection.close()

    def _fork(self, connection: socket.socket, request: ForkRequest, output: int) -> None:
        self._forks += 1
        if request.is_set_up and self._forks > _FORKS_BEFORE_GATHERING and not self._has_gathered:
            self._has_gathered = True
            with processes.running_on(request.cores):
                folios.gather_pages()
        sys.stdout.flush()
        sys.stderr.flush()
        pid = os.fork()
        if pid == 0:
            try:
                self._become_child(request, output)
            except BaseException:
                traceback.print_exc()
            os._exit(1)
        os.close(output)
        self._running[pid] = connection
        _tell(connection, ChildStatus(pid))

    def _become_child(self, request: ForkRequest, output: int) -> NoReturn:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for key in self._selector.get_map().values():
            os.close(key.fd)
        os.setsid()
        processes.die_with_parent()
        processes.adopt_orphans()
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.close(output)
        os.sched_setaffinity(0, request.cores)
        os.environ.update(request.env)
        with contextlib.suppress(OSError):  # when memory runs out, this is the process to lose
            Path("/proc/self/oom_score_adj").write_text("1000")
        assert self._loaded
        if not self._loaded.adapter.forkable:
            now = repr(time.monotonic())
            command = boot_command(sys.executable, "worker.main", request.folder, now)
            os.execv(command[0], command)
        main.run(self._loaded, Path(request.folder))

    def _reap(self, exits: socket.socket) -> None:
        exits.recv(4096)
        for pid in list(self._running):
            reaped, status, usage = os.wait4(pid, os.WNOHANG)
            if reaped:
                connection = self._running.pop(pid)
                # What the step left running could hold its device, or disturb the next timing.
                processes.end_descendants(spare=self._running)
                exit_code = os.waitstatus_to_exitcode(status)
                _tell(connection, ChildStatus(pid, exit_code, usage.ru_maxrss * 1024))


def _tell(connection: socket.socket, message: object) -> None:
    with contextlib.suppress(OSError):  # the caller has hung up
        send(connection, message)


def _installed_packages() -> dict[str, str]:
    packages: dict[str, str] = {}
    for distribution in importlib.metadata.distributions():
        # Only the header: parsing every package's long description takes most of a second.
        text = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or ""
        header = text.partition("\n\n")[0].splitlines()
        fields = {name: value for name, _, value in (line.partition(": ") for line in header)}
        if "Name" in fields and "Version" in fields:
            packages.setdefault(fields["Name"].lower().replace("_", "-"), fields["Version"])
    return dict(sorted(packages.items()))
