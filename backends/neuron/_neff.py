"""What a NEFF says of its own inputs."""

import json
import re
import tarfile
import zlib
from pathlib import Path

from .._json_stream import unambiguous

_HEADER_BYTES = 1024
_MAX_DEFINITION_BYTES = 256 * 2**20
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
                        inputs |= _inputs(content.read(_MAX_DEFINITION_BYTES))
    except (tarfile.TarError, zlib.error, EOFError, OSError):
        return None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None  # JSON of another layout
    return inputs or None


def _inputs(definition: bytes) -> dict[str, int]:
    variables = json.loads(definition, object_pairs_hook=unambiguous)["var"]
    return {
        name: int(str(own["size"])) for name, own in variables.items() if own["type"] == "input"
    }
