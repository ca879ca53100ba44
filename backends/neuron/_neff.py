"""What a NEFF says of its own inputs."""

import json
import math
import tarfile
import zlib
from pathlib import Path

_HEADER_BYTES = 1024


def declared_inputs(neff: Path) -> dict[str, int] | None:
    """Each input's name and number of elements. None if the NEFF is laid out in another way.

    A NEFF is a header and then a tar archive. The archive's contents are not documented.
    """
    try:
        with neff.open("rb") as file:
            file.seek(_HEADER_BYTES)
            with tarfile.open(fileobj=file, mode="r|*") as archive:
                for member in archive:
                    if member.name.removeprefix("./") == "neff.json":
                        return _inputs(archive, member)
    except (tarfile.TarError, zlib.error, EOFError, OSError):
        pass
    return None


def _inputs(archive: tarfile.TarFile, member: tarfile.TarInfo) -> dict[str, int] | None:
    content = archive.extractfile(member)
    try:
        graph = json.loads(content.read() if content else b"")
        inputs = graph["metadata"]["signatures"]["default"]["inputs"]
        return {name: math.prod(map(int, tensor["shape"])) for name, tensor in inputs.items()}
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
