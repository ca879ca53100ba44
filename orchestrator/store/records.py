"""From stored JSON to typed records. Whatever is not one raises ValueError."""

import functools
import json
from collections.abc import Hashable
from dataclasses import MISSING, dataclass, fields
from typing import Any, TypeVar, cast

from pydantic import ConfigDict, TypeAdapter

from orchestrator.errors import UsageError
from orchestrator.model.results import FORMAT

T = TypeVar("T")


@dataclass
class _Versioned:
    format: int


def load_json(content: bytes) -> Any:
    """Not pydantic's parser, which refuses the lone surrogates that a path or a log can hold."""
    try:
        return json.loads(content)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def validate(kind: type[T], data: object) -> T:
    """Unknown keys are ignored, so that fields can be added."""
    return cast(T, _adapter(cast(Hashable, kind)).validate_python([data])[0])


def without_empty_fields(record: Any) -> dict[str, Any]:
    """A dataclass, less the empty fields that `validate` puts back."""
    found = {}
    for field in fields(record):
        value = getattr(record, field.name)
        default = field.default if field.default_factory is MISSING else field.default_factory()
        if value or value != default:
            found[field.name] = value
    return found


def check_format(data: object, source: str, newest: int = FORMAT) -> None:
    """Comes before `validate`: a newer file may differ in any way, and is not damaged."""
    if not 1 <= validate(_Versioned, data).format <= newest:
        raise UsageError(f"{source} was written by a newer version. Upgrade to read it.")


@functools.cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    # Of a list, since pydantic takes no settings for a bare dataclass.
    return TypeAdapter(list[kind], config=ConfigDict(allow_inf_nan=False))
