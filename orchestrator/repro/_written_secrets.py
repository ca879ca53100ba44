"""Finds secrets by the name that they are given to."""

import re
from collections.abc import Iterator

from orchestrator_backends._secrets import is_secret

# Looked at and not consumed, since a string may hold an assignment of its own.
_STRING = r"""(?=[bru]?(["'])((?![\s,)])(?:(?!\2).){8,400})\2)"""
_TYPE = r"[\w.]{1,40}(?:\[[\w.\[\]|, ]{1,60}\])?"
_GIVEN = rf"""\b(\w{{1,80}})["'\]]{{0,2}}(?:: *{_TYPE}(?: *\| *{_TYPE}){{0,4}} *=| *[:=]) *"""
_FALLBACK = r"(?:,\s*(?:default *= *)?|\)\s*or\s+)"
# Each is only looked at, so that `else: API_KEY = "..."` is tried under both of its names.
_QUOTED = (
    # `API_KEY = "..."`, `token="..."`, `"password": "..."` and `environ["HF_TOKEN"] = "..."`.
    re.compile(f"(?={_GIVEN}{_STRING})"),
    # As a formatter wraps a long line.
    re.compile(rf"(?={_GIVEN}\(\n\s*{_STRING}.*(?<!,)\n\s*\))"),
    re.compile(r"""(?:get|getenv|setdefault)\(\s*["'](\w+)["']""" + _FALLBACK + _STRING),
)
# Defaults, which under a name such as `key` are mostly settings.
_DEFAULTS = (
    re.compile(
        rf"""(?={_GIVEN}(?:\w+\.){{0,3}}(?:get|getenv)\(\s*["']\w+["']{_FALLBACK}{_STRING})"""
    ),
    re.compile(r"""["']--([\w-]{1,80})["'],[^()]{0,200}?\bdefault *= *""" + _STRING),
)
_SHORTEST_RANDOM_DEFAULT = 16
# `api_key: ...` in YAML, `password = ...` in an .ini file, and `TOKEN=...` in a log.
_UNQUOTED = re.compile(
    r"""\b(\w{1,80}) *[:=] *(?=([^\s"'\\()\[\]{}<>,;$][^\s"'\\()\[\]{}]{7,400})(?![^\s"'\\]))"""
)
_SURELY_SECRET = re.compile(
    r"SECRET|PASSW|PASSPHRASE|CREDENTIAL|(API|ACCESS|AUTH|PRIVATE)_?(KEY|TOKEN)|(DB|USER)_PASS$",
    re.IGNORECASE,
)
# `CACHE_KEY = "attention"` and `pad_token = "<padding>"` name no secret.
_PLAIN_WORD = re.compile(r"[<\[|]{0,2}[a-z_]+[>\]|]{0,2}")
# Nor do `cache_key = "matmul_v2"` and `key = "layers.0.q_proj.weight"`.
_PLAIN_PART = re.compile(r"[a-z]*(\d{1,5}([a-z]{1,4}\d{0,5})?)?")
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=-]+")


def quoted_secrets(text: str) -> Iterator[str]:
    for pattern in (*_QUOTED, *_DEFAULTS):
        for match in pattern.finditer(text):
            name, value = match[1].replace("-", "_"), match[3]
            is_random = len(value) >= _SHORTEST_RANDOM_DEFAULT and _RANDOM.fullmatch(value)
            looks_secret = (pattern in _QUOTED or is_random) and not _is_plain(name, value)
            if is_secret(name) and (_SURELY_SECRET.search(name) or looks_secret):
                yield value


def unquoted_secrets(text: str) -> Iterator[str]:
    """Not for source code, where what has no quotes is an expression."""
    for match in _UNQUOTED.finditer(text):
        name, value = match[1], match[2].rstrip(",;")
        # A traceback may quote `password=self.password`.
        if not is_secret(name) or value.rpartition(".")[2].lower() == name.lower():
            continue
        if _SURELY_SECRET.search(name) or (_RANDOM.fullmatch(value) and not _is_plain(name, value)):
            yield value


def _is_plain(name: str, value: str) -> bool:
    if " " in value or _PLAIN_WORD.fullmatch(value):
        return True
    is_everyday = not name.isupper() or "CACHE" in name
    return is_everyday and all(map(_PLAIN_PART.fullmatch, re.split(r"[_./:]", value)))
