"""What a node, its fork servers and the two sides of a pair say over sockets and pipes."""

import json
import os
import socket
import struct
from dataclasses import dataclass, field
from typing import TypeVar

from ..protocol import Failure
from . import codec

T = TypeVar("T")

MAX_MESSAGE_BYTES = 1 << 17
# In the folder of a step. Results travel apart from stdout, and without waking the node.
JOB_FILE = "job.json"
PHASE_FILE = "phase"
RESULT_FILE = "report.json"
# The number of the last signal that the step sent to itself.
SIGNAL_FILE = "signal"
# The phase of a process whose partner has the device.
WAITING = "waiting for its turn"
# Any other message is positive: the number of calls in the next burst.
GO, DONE, GONE = 0, -1, -2
_MESSAGE = struct.Struct("i")


@dataclass(frozen=True)
class ServerSpec:
    """A server's identity: all that is settled before it forks."""

    python: str
    adapter: str
    project_dir: str
    torch_compile: bool
    env: dict[str, str]
    replica: int = 0
    preload: list[str] = field(default_factory=list)
    # Only with a kernel's own imports, since those may ask which device they have.
    target: str | None = None


@dataclass(frozen=True)
class Greeting:
    packages: dict[str, str]
    # Why the server can run nothing, if its imports failed.
    failure: Failure | None


@dataclass(frozen=True)
class ForkRequest:
    """Sent with the descriptor that the child's output goes to. Hanging up kills the child."""

    folder: str
    env: dict[str, str]
    cores: list[int]
    # Nothing is being timed on its cores, so the server may use them first.
    is_set_up: bool = False


@dataclass(frozen=True)
class ChildStatus:
    """Sent when the child starts, and again with its exit code (negative for a signal)."""

    pid: int
    exit_code: int | None = None
    # The most memory that it ever held.
    peak_bytes: int = 0


def send(connection: socket.socket, message: object, *descriptors: int) -> None:
    socket.send_fds(connection, [codec.dumps(message).encode()], descriptors)


def receive(connection: socket.socket, kind: type[T]) -> T | None:
    """The next message, or None if the other end has gone."""
    try:
        packet = connection.recv(MAX_MESSAGE_BYTES)
    except ConnectionError:
        return None
    return codec.build(kind, json.loads(packet)) if packet else None


def tell(pipe: int, message: int) -> None:
    os.write(pipe, _MESSAGE.pack(message))


def hear(pipe: int) -> int:
    return int(_MESSAGE.unpack(os.read(pipe, _MESSAGE.size))[0])
