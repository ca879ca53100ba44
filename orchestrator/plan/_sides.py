"""The two sides of an `ab`: what `base.*` and `head.*` say, and each side's cases."""

import dataclasses
import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from orchestrator._errors import UsageError, suggest
from orchestrator.plan._cases import Plan, make_plan
from orchestrator.plan._config import Config, load_config
from orchestrator.plan._library import Library
from orchestrator.plan._overrides import SIDES, parse_overrides

_KEYS = ("rev", "dir", "python")


@dataclass(frozen=True)
class SideSpec:
    name: str
    rev: str | None = None
    dir: str | None = None
    python: str | None = None
    env: dict[str, str] = field(default_factory=dict)

    @property
    def settings(self) -> dict[str, str]:
        named = {key: value for key in _KEYS if (value := getattr(self, key))}
        return named | {f"env.{name}": value for name, value in self.env.items()}


def split_sides(words: list[str]) -> tuple[SideSpec, SideSpec, list[str]]:
    """The base, the head, and the overrides that are for both."""
    own = [word for word in words if re.match(rf"\+*({'|'.join(SIDES)})[.=]", word)]
    sides = {name: SideSpec(name) for name in SIDES}
    for word in own:
        key = word.lstrip("+").partition("=")[0]
        name, _, rest = key.partition(".")
        if rest not in _KEYS and not re.fullmatch(r"env\.\w+", rest):
            hint = suggest(key, [f"{name}.{known}" for known in (*_KEYS, "env.NAME")])
            raise UsageError(f"unknown key '{key}'. {hint}")
        value = parse_overrides([word])[0].value
        if rest.startswith("env."):
            sides[name].env[rest.removeprefix("env.")] = value
        elif value == "":
            raise UsageError(f"{key} is empty. Give it a value, or leave it out.")
        else:
            sides[name] = dataclasses.replace(sides[name], **{rest: value})
    for side in sides.values():
        if side.rev and side.dir:
            raise UsageError(f"{side.name}.rev and {side.name}.dir both name its code. Give one.")
    return sides["base"], sides["head"], [word for word in words if word not in own]


def plan_side(config: Config, words: list[str], side: SideSpec, folder: Path) -> Plan:
    """A kernel's and a backend's YAML are part of the code: each side takes its own `folder`'s."""
    if folder != Path.cwd() and config.library.user_dir.is_relative_to(Path.cwd()):
        conf = folder / config.library.user_dir.relative_to(Path.cwd())
        config = _with_files_of(conf, config, words)
    backends = {
        name: backend.model_copy(
            update={"python": side.python or backend.python, "env": backend.env | side.env}
        )
        for name, backend in config.backends.items()
    }
    own = dataclasses.replace(config, backends=backends)
    try:
        plan = make_plan(own)
    except UsageError as error:
        key = f"{side.name}.python" if side.name in SIDES else side.name
        message = str(error).replace("backend.python", key) if side.python else error
        raise UsageError(f"{side.name}: {message}") from None
    cases = [
        dataclasses.replace(
            planned, case=dataclasses.replace(planned.case, project_dir=str(folder))
        )
        for planned in plan.cases
    ]
    return dataclasses.replace(plan, cases=cases)


def _with_files_of(conf: Path, config: Config, words: list[str]) -> Config:
    def held(group: str) -> set[str]:
        return {
            name for name, file in Library(conf).files(group).items() if file.is_relative_to(conf)
        }

    # Under a pattern, a kernel that only this side has is selected too, and so can be missed.
    patterns = config.sweep.kernel or []
    kernels = sorted(
        name
        for name in held("kernel")
        if name in config.kernels or any(fnmatchcase(name, pattern) for pattern in patterns)
    )
    backends = held("backend") & config.backends.keys()
    if not kernels and not backends:
        return config
    kept = [word for word in words if word.lstrip("+").startswith(("kernel.", "backend."))]
    loaded = load_config([*kept, *(f"+kernel={name}" for name in kernels)], str(conf))
    return dataclasses.replace(
        config,
        kernels=config.kernels | loaded.kernels,
        backends=config.backends | {name: loaded.backends[name] for name in backends},
    )
