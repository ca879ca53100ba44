"""JSON for dataclasses, without a library: nothing can be installed into an SDK's environment."""

import dataclasses
import functools
import json
import types
import typing
from typing import Any, TypeVar, cast

T = TypeVar("T")
_CONTAINERS = (dict, list)


def dumps(value: object) -> str:
    return json.dumps(value, default=_fields_of, allow_nan=False, separators=(",", ":"))


def plain(value: object) -> Any:
    """`value` as dicts, lists and scalars."""
    return json.loads(dumps(value))


def build(kind: type[T], data: Any) -> T:
    """The inverse of `plain`. Unknown keys are ignored, so that fields can be added."""
    return cast(T, _build(kind, data))


def _fields_of(value: object) -> dict[str, Any]:
    if not dataclasses.is_dataclass(value):
        raise TypeError(f"{type(value).__name__} cannot be written as JSON")
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


@functools.cache
def field_types(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind)


def _build(kind: Any, data: Any) -> Any:
    if not isinstance(data, _CONTAINERS):
        return data
    if dataclasses.is_dataclass(kind):
        if not isinstance(kind, type) or not isinstance(data, dict):
            raise TypeError(f"expected an object for {kind}")
        fields = field_types(kind)
        return kind(**{key: _build(fields[key], data[key]) for key in data if key in fields})
    origin, members = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        lists = [member for member in members if typing.get_origin(member) is list]
        # Our unions put their structured member first, and a list of them may follow.
        return _build(lists[0] if lists and isinstance(data, list) else members[0], data)
    if origin is list and members[0] is not float:
        return [_build(members[0], item) for item in data]
    if origin is dict and isinstance(data, dict):
        return {key: _build(members[1], item) for key, item in data.items()}
    return data
