"""What a cluster's config may hold."""

from typing import Literal

from orchestrator.plan._fields import Count, Section


class ClusterConfig(Section):
    kind: Literal["local", "inline", "ray"]
    workers: Count | None = None
    address: str | None = None
