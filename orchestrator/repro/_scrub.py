"""Takes secrets, and the user's own paths, out of what leaves for a vendor."""

import gzip
import io
import os
import re
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from orchestrator.repro._sources import PROJECT
from orchestrator_backends._secrets import REDACTED, Redactor, is_secret

# `API_KEY = "..."`, `token="..."`, `"password": "..."` and `environ["HF_TOKEN"] = "..."`.
_ASSIGNED = re.compile(r"""\b(\w{1,80})["'\]]{0,2}(?:: *str)? *[:=] *[bru]?(["'])([^\s"']{8,})\2""")
_KNOWN_TOKEN = re.compile(
    r"\b(?:(?:AKIA|ASIA)[0-9A-Z]{16}|(?:gh[pousr]_|github_pat_|hf_|sk-|xox[abp]-|glpat-)[\w-]{20,})"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*-----END [A-Z ]*PRIVATE KEY-----"
    r"|https://hooks\.slack\.com/[\w/]+"
)
# `cache_key = "attention"` and `pad_token = "<padding>"` name no secret.
_PLAIN_WORD = re.compile(r"[<\[]?[a-z_]+[>\]]?")
_SURELY_SECRET = re.compile(r"SECRET|PASS|API_?KEY|CREDENTIAL", re.IGNORECASE)
_SECRET_FILE = re.compile(
    r"^\.|^id_[a-z]+\d*$|\.(pem|key|p12|pfx|env)$|secret|credential|token|passw"
)
_MAX_UNPACKED_BYTES = 2**30


def is_private_file(relative: Path) -> bool:
    """Data that is never bundled, whoever opens it. A module's secrets are redacted instead."""
    parts = relative.parts[:-1] if relative.suffix == ".py" else relative.parts
    return any(_SECRET_FILE.search(part.lower()) for part in parts)


class Scrubber:
    def __init__(self, project_dir: str, env: Mapping[str, str], texts: Iterable[str]) -> None:
        """Secrets written in `texts` are removed everywhere: a traceback quotes its source."""
        written = {
            f"SECRET_{number}": value
            for number, value in enumerate(value for text in texts for value in _secrets_in(text))
        }
        self._redactor = Redactor(os.environ, env, written)
        places = {project_dir: PROJECT, str(Path.home()): "~"}
        self._places = {place: name for place, name in places.items() if len(place) > 1}

    def source(self, content: bytes) -> bytes:
        """With only its secrets changed, since it must still run."""
        try:
            return self._without_secrets(content.decode()).encode()
        except UnicodeDecodeError:
            return self._redactor.binary(content)

    def text(self, text: str) -> str:
        text = self._without_secrets(text)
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

    def _without_secrets(self, text: str) -> str:
        return _KNOWN_TOKEN.sub(REDACTED, self._redactor.text(text))


def _secrets_in(text: str) -> list[str]:
    return [
        value
        for name, _, value in _ASSIGNED.findall(text)
        if is_secret(name) and (_SURELY_SECRET.search(name) or not _PLAIN_WORD.fullmatch(value))
    ]
