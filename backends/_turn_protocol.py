"""What the two sides of a pair, and their node, write into the pipes between them."""

import os
import struct

# The phase of a process whose partner has the device.
WAITING = "waiting for its turn"
# Any other message is positive: the number of calls in the next burst.
GO, DONE, GONE = 0, -1, -2
_MESSAGE = struct.Struct("i")


def tell(pipe: int, message: int) -> None:
    os.write(pipe, _MESSAGE.pack(message))


def hear(pipe: int) -> int:
    return int(_MESSAGE.unpack(os.read(pipe, _MESSAGE.size))[0])
