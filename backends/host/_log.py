"""A case's output, of bounded size."""

_HEAD_BYTES = 64 * 1024
_TAIL_BYTES = 192 * 1024


class Log:
    """Keeps the start and the end of whatever is written."""

    def __init__(self) -> None:
        self._head, self._tail, self._dropped = bytearray(), bytearray(), 0
        self._heading = b""

    def begin(self, heading: str) -> None:
        """Starts a section. Its heading appears only if something follows."""
        self._heading = f"--- {heading} ---\n".encode()

    def write(self, chunk: bytes) -> None:
        if not chunk:
            return
        chunk, self._heading = self._heading + chunk, b""
        room = _HEAD_BYTES - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        if (excess := len(self._tail) - _TAIL_BYTES) > 0:
            del self._tail[:excess]
            self._dropped += excess

    def text(self) -> str:
        if not self._dropped:
            return (self._head + self._tail).decode(errors="replace")
        # Whole lines where there are any: a secret cut in two would not be recognised.
        head = self._head[: self._head.rfind(b"\n") + 1] or self._head
        tail = self._tail.partition(b"\n")[2] or self._tail
        dropped = self._dropped + len(self._head) + len(self._tail) - len(head) - len(tail)
        return (head + f"[{dropped} bytes left out]\n".encode() + tail).decode(errors="replace")
