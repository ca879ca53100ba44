"""What configs may say about verdicts. docs/verdicts.md describes each key."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from orchestrator.judge._metrics import require_judged
from orchestrator.plan._fields import NotNegative, Section, Text, listed


def _share(value: Any) -> Any:
    if not isinstance(value, str | int | float) or isinstance(value, bool):
        return value
    try:
        amount = float(str(value).removesuffix("%"))
    except ValueError:
        raise ValueError("write a share such as 2% or 0.02") from None
    if str(value).endswith("%"):
        return amount / 100
    if amount >= 1:  # 5 is far more likely 5% than 500%
        raise ValueError(f"write a share with its sign, such as {amount:g}%, or as a fraction")
    return amount


class EffectConfig(Section):
    """None keeps what a more general place says."""

    relative: Annotated[NotNegative, BeforeValidator(_share)] | None = None
    absolute: NotNegative | None = None


def _effect(value: Any) -> Any:
    return value if isinstance(value, dict) else {"relative": value}


def _judged_metrics(effects: dict[str, EffectConfig]) -> dict[str, EffectConfig]:
    for metric in effects:
        require_judged(metric, error=ValueError)  # pydantic adds where it was written
    return effects


class KnownFailureConfig(Section):
    case: Annotated[Text, Field(min_length=1)]
    link: Annotated[Text, Field(min_length=1)]


Effects = Annotated[
    dict[str, Annotated[EffectConfig, BeforeValidator(_effect)]], AfterValidator(_judged_metrics)
]
KnownFailures = Annotated[list[KnownFailureConfig], BeforeValidator(listed)]
