"""What configs may hold. docs/configuration.md and docs/kernels.md describe each key."""

import re
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from orchestrator._errors import UsageError, suggest

_SECONDS = {"s": 1, "m": 60, "h": 3600}


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) or value is None else [value]


def _names(value: Any) -> Any:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else _listed(value)


def _duration(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not re.fullmatch(r"(\d+(\.\d+)?[smh])+|\d+(\.\d+)?", value):
        raise ValueError("write a duration such as 90s, 10m or 1h30m")
    parts = re.findall(r"([\d.]+)([smh]?)", value)
    return sum(float(amount) * _SECONDS[unit or "s"] for amount, unit in parts)


def _architecture(value: Any) -> Any:
    if not (match := re.fullmatch(r"(?:sm_?)?(\d{2,3})a?", str(value))):
        raise ValueError("write an architecture such as sm_90")
    return int(match[1])


def _as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


def _tolerance(value: Any) -> Any:
    return {"rtol": value, "atol": value} if isinstance(value, int | float) else value


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("write a number")
    return value


Names = Annotated[list[Annotated[str, BeforeValidator(_as_text)]], BeforeValidator(_names)]
Count = Annotated[int, Field(gt=0), BeforeValidator(_not_boolean)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_not_boolean)]
NotNegative = Annotated[float, Field(ge=0), BeforeValidator(_not_boolean)]
Function = Annotated[str, Field(pattern=r"^(\w+(\.\w+)*:)?\w+(\.\w+)*$")]
Scalar = bool | int | float | str | None


class Section(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {suggest(key, cls.model_fields)}")
        return data


class ToleranceConfig(Section):
    rtol: NotNegative = 0.0
    atol: NotNegative = 0.0


Tolerances = Annotated[ToleranceConfig, BeforeValidator(_tolerance)]


class VariantConfig(Section):
    fn: Function
    backends: Names | None = None
    prepare: Function | None = None
    compile: bool | Function = False
    cache_env: Names = []
    mutates: Annotated[list[int | str], BeforeValidator(_listed)] = []
    supports: Function | None = None
    reference: Function | None = None
    flops: Function | None = None
    bytes_moved: Function | None = None
    tolerance: Tolerances | None = None
    check_with: dict[str, Scalar] = {}
    devices: Count = 1
    min_arch: Annotated[int, BeforeValidator(_architecture)] | None = None
    device_kernels: dict[Annotated[str, Field(pattern=r"^\w+$")], str] = {}


class KernelConfig(Section):
    module: Annotated[str, Field(pattern=r"^\w+(\.\w+)*$")]
    variants: Annotated[dict[str, VariantConfig], Field(min_length=1)]
    shapes: Annotated[
        dict[str, Annotated[list[Any], BeforeValidator(_listed)]], Field(min_length=1)
    ]
    baseline: str | None = None
    tolerance: Tolerances | None = None


class MeasureConfig(Section):
    trials: Count
    cold_compiles: Count
    samples: Count | None
    seed: Annotated[int, Field(ge=0, lt=2**32)]
    timeout_s: Positive
    memory_limit_gb: Positive | None
    min_warmup_s: NotNegative
    max_warmup_s: NotNegative
    min_samples: Count
    min_sampling_s: NotNegative
    max_sampling_s: Positive
    precision: Positive


class BackendConfig(Section):
    adapter: Annotated[str, Field(pattern=r"^\w+(\.\w+)*:\w+$")]
    python: str | None = None
    requires: Names = ["torch"]
    install: str = "Install it, or set backend.python to an interpreter that has it."
    resource: str | None = None
    threads: Count = 1
    env: dict[Annotated[str, Field(pattern=r"^\w+$")], str] = {}
    targets: Names = []
    opt_in: bool = False
    options: dict[str, Any] = {}
    choices: dict[str, list[Scalar]] = {}
    positive: Names = []
    measure: dict[str, Any] = {}


class ClusterConfig(Section):
    kind: Literal["local", "inline", "ray"]
    workers: Count | None = None
    address: str | None = None


class TrackingConfig(Section):
    enabled: bool = True
    uri: str | None = None
    experiment: Annotated[str, Field(min_length=1, max_length=500)] = "kernels"


class SweepConfig(Section):
    kernel: Names | None
    backend: Names | None
    variant: Names | None
    shapes: Names | None
    shape: dict[str, Any]
    case: str | None
    gate: bool
    budget: Annotated[Positive, BeforeValidator(_duration)] | None
    measure: MeasureConfig
    cluster: ClusterConfig
    tracking: TrackingConfig


S = TypeVar("S", bound=Section)


def validate(schema: type[S], data: Any, origin: object) -> S:
    try:
        return schema.model_validate(data)
    except ValidationError as invalid:
        error = invalid.errors()[0]
    key = ".".join(str(part) for part in error["loc"] if "[" not in str(part))
    problem = error["msg"].removeprefix("Value error, ")
    if error["type"] == "missing":
        problem = "this key is required"
    elif error["type"] == "string_pattern_mismatch":
        problem = "write a Python name: `package.module`, `function` or `package.module:function`"
    elif error["type"] == "model_type":
        problem = "write `key: value` pairs here"
    if isinstance(error["input"], str | int | float):
        problem = f"{problem[0].lower()}{problem[1:]}, not {error['input']!r}"
    raise UsageError(": ".join(str(part) for part in (origin, key, problem) if part))
