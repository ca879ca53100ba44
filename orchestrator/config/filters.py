"""Choosing among stored cases with the overrides that choose among planned ones."""

import dataclasses
from collections.abc import Callable

from orchestrator.config.invocation import key_of
from orchestrator.config.overrides import Setting, parse_overrides
from orchestrator.config.shapes import normalised
from orchestrator.errors import UsageError
from orchestrator.model.case_id import CaseId, axis_label, matches, split_axes
from orchestrator.model.summary import Summary

_FIELDS = {"kernel": "kernel", "variant": "variant", "backend": "backend", "case": "id"}


def is_filter(key: str) -> bool:
    """Such an override is kept from the config: a stored case may have none on this machine."""
    return key in _FIELDS or key == "mode" or key.startswith(("shape.", "params."))


def selecting(words: list[str]) -> Callable[[CaseId], bool]:
    """A test of whether a case passes those of `words` that are filters."""
    filters = [word for word in words if is_filter(key_of(word))]
    settings = {setting.key: setting for setting in parse_overrides(filters)}.values()
    return lambda case: all(_matches(case, setting) for setting in settings)


def selected(sweeps: list[Summary], filters: list[str]) -> list[Summary]:
    if not filters:
        return sweeps
    is_selected = selecting(filters)
    narrowed = [
        dataclasses.replace(
            sweep,
            readings={case.id: case for case in sweep.readings.values() if is_selected(case)},
        )
        for sweep in sweeps
    ]
    if not any(sweep.readings for sweep in narrowed):
        raise no_match(filters)
    return narrowed


def no_match(filters: list[str]) -> UsageError:
    return UsageError(f"no stored case matches {' '.join(filters)}. Check the names.")


def _matches(case: CaseId, setting: Setting) -> bool:
    if setting.value is None:
        return True
    wanted = setting.value if isinstance(setting.value, list) else [setting.value]
    if setting.key in _FIELDS:
        name = getattr(case, _FIELDS[setting.key])
        return any(matches(name, pattern) for pattern in wanted)
    if setting.key == "mode":
        return case.mode in wanted
    if setting.path[0] == "params":
        return split_axes(case.variant)[1].get(setting.path[1]) in set(map(axis_label, wanted))
    key = setting.key.removeprefix("shape.")
    return key in case.shape and case.shape[key] in [normalised(key, value) for value in wanted]
