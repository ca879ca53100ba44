"""Reads YAML as people save it, and refuses what would be misread."""

import codecs
import re
from pathlib import Path
from typing import Any

import yaml

from orchestrator._errors import UsageError

_MAX_BYTES = 4 * 2**20
_MAX_VALUES = 500_000
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]*(_[0-9]+)*)([eE]\+?[0-9]{1,2})?$")
_FLOAT = re.compile(r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]-))([eE][-+]?[0-9]{1,2})?$")
_BOOLEAN = re.compile(r"(true|false)$", re.IGNORECASE)
_NULL = re.compile(r"(~|null|Null|NULL|)$")
# Their values are text: a version such as 2.30 must keep its zero.
_TEXT_MAPPINGS = ("env",)


class _Loader(yaml.SafeLoader):
    """YAML 1.1 reads `no` as false, `010` as 8, `1:30` as 90 and `1e3` as text. This does not."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012 (PyYAML's own declaration)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _error_at(key, "a key must be plain text")
            if key.value in seen:
                raise _error_at(key, f"'{key.value}' is given twice")
            seen.add(key.value)
            if key.value != "<<":
                key.tag = _tag("str")
            if key.value in _TEXT_MAPPINGS and isinstance(value, yaml.MappingNode):
                for _, item in value.value:
                    if isinstance(item, yaml.ScalarNode):
                        item.tag = _tag("str")
        return super().construct_mapping(node, deep)


def _tag(name: str) -> str:
    return f"tag:yaml.org,2002:{name}"


def _integer(_: yaml.SafeLoader, node: Any) -> int:
    digits, _e, exponent = node.value.lower().partition("e")
    return int(int(digits) * 10 ** int(exponent or 0))


for _name, _pattern in (
    ("int", _INTEGER),
    ("float", _FLOAT),
    ("bool", _BOOLEAN),
    ("null", _NULL),
    ("merge", re.compile("<<$")),
):
    _Loader.add_implicit_resolver(_tag(_name), _pattern, None)
_Loader.add_constructor(_tag("int"), _integer)


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise UsageError(f"{path} is over {_MAX_BYTES >> 20} MiB. Use lists as grid axes.")
        content = path.read_bytes()
        wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = content.decode("utf-16" if wide else "utf-8-sig")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 (at byte {error.start}). Save it as that.") from None
    # Text pasted from a web page has no-break spaces, which YAML takes as part of a name.
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")


def parse(text: str, path: Path) -> dict[str, Any]:
    try:
        data = yaml.load(text, _Loader)
        _count_values(data, path)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        where = f"{path}, line {mark.line + 1}" if mark else str(path)
        hint = ". Indent with spaces, not tabs" if "'\\t'" in str(error.problem) else ""
        raise UsageError(f"{where}: broken YAML: {error.problem}{hint}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise UsageError(f"{path}: broken YAML: {error}") from None
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply, or an alias refers to itself") from None
    if not isinstance(data, dict):
        found = "is empty" if data is None else "does not hold `key: value` lines"
        raise UsageError(f"{path} {found}. docs/configuration.md lists the keys.")
    return data


def _count_values(data: Any, path: Path, so_far: int = 0) -> int:
    if so_far > _MAX_VALUES:
        raise UsageError(f"{path} has over {_MAX_VALUES:,} values once its aliases are expanded")
    items = data.values() if isinstance(data, dict) else data if isinstance(data, list) else ()
    for item in items:
        so_far = _count_values(item, path, so_far + 1)
    return so_far


def _error_at(node: yaml.Node, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
