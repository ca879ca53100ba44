"""Takes secrets, and the user's own paths, out of what leaves for a vendor."""

import gzip
import io
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from orchestrator.repro._sources import PROJECT
from orchestrator.repro._written_secrets import quoted_secrets, unquoted_secrets
from orchestrator_backends._secrets import REDACTED, Redactor

_KNOWN_TOKEN = re.compile(
    r"\b(?:(?:AKIA|ASIA)[0-9A-Z]{16}|hf_[A-Za-z0-9]{20,})"
    r"|\b(?:gh[pousr]_|github_pat_|sk-|xox[abp]-|glpat-)[\w-]{20,}"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*-----END [A-Z ]*PRIVATE KEY-----"
    r"|https://hooks\.slack\.com/[\w/]+"
)
# Python's strings and comments. `tokenize` would refuse a file whose syntax is the failure.
_NOT_CODE = re.compile(
    r"""(?:(?:#[^\n]*|("{3}|'{3})(?:\\.|[^\\])*?\1|(["'])(?:\\.|(?!\2)[^\\\n])*\2?)\s*)+""", re.S
)
_CODE_SUFFIXES = (".py", ".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".ptx")
_SECRET_FILE = re.compile(
    r"^\.|^id_[a-z]+\d*$|\.(pem|key|p12|pfx|env)$|secret|credential|token|passw"
)
_MAX_UNPACKED_BYTES = 2**30


def is_private_file(relative: Path) -> bool:
    """Data that is never bundled, whoever opens it. A module's secrets are redacted instead."""
    parts = relative.parts[:-1] if relative.suffix == ".py" else relative.parts
    return any(_SECRET_FILE.search(part.lower()) for part in parts)


class Scrubber:
    def __init__(self, project_dir: str, env: Mapping[str, str], texts: Mapping[str, str]) -> None:
        """Secrets in `texts`, by file name, go from everywhere: a traceback quotes its source."""
        written = (value for name, text in texts.items() for value in _secrets_in(name, text))
        self._environments = [os.environ, env, _as_variables(written)]
        self._redactor = Redactor(*self._environments)
        places = {project_dir: PROJECT, str(Path.home()): "~"}
        self._places = {place: name for place, name in places.items() if len(place) > 1}

    def source(self, name: str, content: bytes) -> bytes:
        """With only its secrets changed, since it must still run."""
        try:
            text = content.decode()
        except UnicodeDecodeError:
            return self._redactor.binary(content)
        if name.endswith(".py"):
            return _NOT_CODE.sub(lambda found: _redacted(found[0], self._redactor), text).encode()
        return _redacted(text, self._redactor).encode()

    def text(self, text: str) -> str:
        text = _redacted(text, Redactor(*self._environments, _as_variables(_secrets_in("", text))))
        for place, name in self._places.items():
            text = re.sub(rf"(?<![\w/.-]){re.escape(place)}(?![\w.-])", name, text)
        return text

    def artifact(self, name: str, content: bytes) -> bytes | None:
        """None if it is packed, and cannot be looked into."""
        if name.endswith(".gz"):
            try:
                with gzip.open(io.BytesIO(content)) as file:
                    inner = file.read(_MAX_UNPACKED_BYTES)
            except (OSError, EOFError, zlib.error):
                return None
            cleaned = len(inner) < _MAX_UNPACKED_BYTES and self.artifact("", inner)
            return gzip.compress(cleaned, compresslevel=3) if cleaned else None
        try:
            return self.text(content.decode()).encode()
        except UnicodeDecodeError:
            return self._redactor.binary(content)


def _redacted(text: str, redactor: Redactor) -> str:
    return _KNOWN_TOKEN.sub(REDACTED, redactor.text(text))


def _secrets_in(name: str, text: str) -> Iterator[str]:
    yield from quoted_secrets(text)
    if not name.endswith(_CODE_SUFFIXES):
        yield from unquoted_secrets(text)


def _as_variables(secrets: Iterable[str]) -> dict[str, str]:
    return {f"SECRET_{number}": value for number, value in enumerate(set(secrets))}
