"""What a cluster's config may hold. docs/fleet.md describes each key."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from orchestrator.plan._fields import Count, Duration, Names, Positive, Section, Text

_ANY_KIND = {"kind", "workers", "retries"}


class ShipConfig(Section):
    limit_mb: Positive = 200
    include: Names = []
    exclude: Names = []


class ClusterConfig(Section):
    kind: Literal["local", "inline", "ray"]
    workers: Count | None = None
    retries: Annotated[int, Field(ge=0, le=10, strict=True)] = 2
    address: str | None = None
    labels: dict[str, Text] = {}
    target_label: Annotated[str, Field(min_length=1)] = "target"
    wait: Duration | None = None
    queue_limit: Duration = 3600
    compile_cpus: Count | None = None
    every_node: bool = False
    ship: ShipConfig = Field(default_factory=ShipConfig)

    @model_validator(mode="after")
    def _never_here_in_place_of_a_cluster(self) -> "ClusterConfig":
        for key in sorted(self.model_fields_set - _ANY_KIND) if self.kind != "ray" else ():
            if getattr(self, key):
                raise ValueError(
                    f"{key} is for an existing cluster, and cluster={self.kind} runs on this "
                    "machine. Add cluster=ray"
                )
        return self
