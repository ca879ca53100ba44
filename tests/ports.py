"""Ports for servers that take seconds to start listening."""

import contextlib
import itertools
import os
import socket

# Below the range from which Linux serves port 0, as Ray asks it to many times, and above Ray's
# own. Each pytest worker has a block.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_PORTS = itertools.cycle(range(20000 + 500 * (_WORKER % 24), 20500 + 500 * (_WORKER % 24)))


def free_port():
    for port in itertools.islice(_PORTS, 500):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("no port of this worker's block is free")
