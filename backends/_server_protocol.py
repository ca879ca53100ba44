"""What a node and a fork server say to each other, one message a packet."""

import json
import socket
from dataclasses import dataclass
from typing import TypeVar

from . import _codec
from ._wire import Failure

T = TypeVar("T")

MAX_MESSAGE_BYTES = 1 << 17
# In the folder of a step. Results travel apart from stdout, and without waking the node.
JOB_FILE = "job.json"
PHASE_FILE = "phase"
REPORT_FILE = "report.json"


@dataclass(frozen=True)
class ServerSpec:
    """A server's identity: all that is settled before it forks."""

    python: str
    adapter: str
    project_dir: str
    torch_compile: bool
    env: dict[str, str]
    replica: int = 0


@dataclass(frozen=True)
class Greeting:
    packages: dict[str, str]
    # Why the server can run nothing, if its imports failed.
    failure: Failure | None


@dataclass(frozen=True)
class Fork:
    """Sent with the descriptor that the child's output goes to. Hanging up kills the child."""

    folder: str
    env: dict[str, str]
    cores: list[int]


@dataclass(frozen=True)
class Child:
    """Sent when the child starts, and again with its exit code (negative for a signal)."""

    pid: int
    exit_code: int | None = None


def send(connection: socket.socket, message: object, *descriptors: int) -> None:
    socket.send_fds(connection, [_codec.dumps(message).encode()], descriptors)


def receive(connection: socket.socket, kind: type[T]) -> T | None:
    """The next message, or None if the other end has gone."""
    try:
        packet = connection.recv(MAX_MESSAGE_BYTES)
    except ConnectionError:
        return None
    return _codec.build(kind, json.loads(packet)) if packet else None
