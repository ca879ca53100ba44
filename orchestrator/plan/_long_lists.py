"""Carries long lists past OmegaConf, which takes a second for every few thousand values.

Hydra never merges two lists, so a name can stand in for one until the config is resolved.
"""

import re
from typing import Any

_LONG = 1000
_lists: dict[str, list[Any]] = {}


def set_aside(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: set_aside(value) for key, value in data.items()}
    if not isinstance(data, list):
        return data
    if len(data) < _LONG or re.search(r"\$\{|\?\?\?", repr(data)):
        return [set_aside(item) for item in data]
    name = f"\0list {len(_lists)}"
    _lists[name] = data
    return name


def put_back(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: put_back(value) for key, value in data.items()}
    if isinstance(data, list):
        return [put_back(item) for item in data]
    return _lists.get(data, data) if isinstance(data, str) else data
