"""The words after the verb, read as Hydra overrides."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob, Override, QuotedString
from hydra.errors import HydraException

from orchestrator._errors import UsageError

# Hydra's grammar would reject or reinterpret paths, URIs, flags and ids.
_AS_TYPED = re.compile(
    r"case|budget|tracking\.(uri|experiment)|cluster\.address|kernel\.module"
    r"|notify\.webhook_env|(base|head)\..+|good|bad|pythons|metric"
    r"|backend(\.[^.]+)?\.(python|adapter|env\..+|\w*flags)"
)
SIDES = ("base", "head")
_SELECTIONS = ("kernel", "backend", "variant", "shapes")
_NAMES = (*_SELECTIONS, "suite", "cluster", "tracking")
_MAX_SWEEP_VALUES = 100_000


@dataclass(frozen=True)
class Setting:
    key: str
    value: Any
    as_typed: bool = False

    @property
    def path(self) -> list[str]:
        return self.key.split(".")


def parse_overrides(words: list[str]) -> list[Setting]:
    settings: list[Setting] = []
    for word in words:
        setting = _parse(word)
        # `+kernel=a +kernel=b` adds up. Without the plus the last one wins, as in Hydra.
        if word.startswith("+") and setting.key in _SELECTIONS:
            earlier = [s.value for s in settings if s.key == setting.key][-1:]
            names = [*(earlier[0] or [] if earlier else []), *(setting.value or [])]
            setting = Setting(setting.key, names or setting.value, as_typed=True)
        settings.append(setting)
    return settings


def _parse(word: str) -> Setting:
    key, equals, text = word.partition("=")
    key = key.lstrip("+")
    if not equals or not key or key.startswith("~"):
        raise UsageError(
            f"'{word}' is not an override. Write KEY=VALUE, such as +kernel={word.lstrip('+~-')}, "
            "or KEY=null to unset a value."
        )
    if _AS_TYPED.fullmatch(key):
        unset = text == "null" and ".env." not in key
        return Setting(key, None if unset else _unquoted(text), as_typed=True)
    if key in _NAMES and not text.startswith("glob("):
        names = _unquoted(text).removeprefix("[").removesuffix("]").split(",")
        chosen = [_unquoted(name.strip()) for name in names if name.strip()]
        return Setting(key, None if text == "null" else chosen, as_typed=True)
    try:
        override = OverridesParser.create().parse_overrides([f"value={text}"])[0]
        return Setting(key, _value(override))
    except HydraException:
        raise UsageError(f"cannot read the value in '{word}'. If it is text, quote it.") from None


def _value(override: Override) -> Any:
    value = override._value
    if isinstance(value, Glob):
        if value.exclude:
            raise UsageError("glob() cannot exclude here. List the names that you want.")
        return list(value.include)
    if override.is_discrete_sweep():
        values: Iterable[Any] = override.sweep_iterator()
        listed = list(islice(values, _MAX_SWEEP_VALUES + 1))
        if len(listed) > _MAX_SWEEP_VALUES:
            raise UsageError(f"'{override.input_line}' has over {_MAX_SWEEP_VALUES:,} values")
        return [item.text if isinstance(item, QuotedString) else item for item in listed]
    if override.is_sweep_override():
        raise UsageError("a sweep needs a list of values, such as 1,2 or range(1,9)")
    return override.value()


def _unquoted(text: str) -> str:
    quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "'\""
    return text[1:-1] if quoted and text[0] not in text[1:-1] else text
