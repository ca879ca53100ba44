"""What a NEFF says of its own inputs."""

import json
import re
import tarfile
import zlib
from pathlib import Path

_HEADER_BYTES = 1024
_SUBGRAPH_DEFINITION = re.compile(r"(\./)?sg\d+/def\.json")


def declared_inputs(neff: Path) -> dict[str, int] | None:
    """Each input's name and size in bytes. None if the NEFF lists none in the documented way.

    A NEFF is a header and then a tar archive, with a subgraph for each physical core.
    """
    inputs: dict[str, int] = {}
    try:
        with neff.open("rb") as file:
            file.seek(_HEADER_BYTES)
            with tarfile.open(fileobj=file, mode="r|*") as archive:
                for member in archive:
                    is_definition = _SUBGRAPH_DEFINITION.fullmatch(member.name)
                    if is_definition and (content := archive.extractfile(member)):
                        inputs |= _inputs(content.read())
    except (tarfile.TarError, zlib.error, EOFError, OSError):
        return None
    except (ValueError, LookupError, TypeError, AttributeError):  # JSON of another layout
        return None
    return inputs or None


def _inputs(definition: bytes) -> dict[str, int]:
    variables = json.loads(definition)["var"]
    return {name: int(own["size"]) for name, own in variables.items() if own["type"] == "input"}
