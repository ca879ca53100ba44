"""Finds a schedule's mistakes now, and not at two in the morning."""

from collections.abc import Iterator

from orchestrator._paths import home
from orchestrator.plan._cases import make_plan
from orchestrator.plan._checks import check_selection
from orchestrator.plan._config import Config
from orchestrator.run._provenance import provenance
from orchestrator.schedule._delivery import check_name
from orchestrator.schedule._job import Job
from orchestrator.store._tracking import Tracking


def check_sweep(config: Config, on_this_host: bool) -> None:
    sweep = config.sweep
    if sweep.notify.webhook_env:
        check_name(sweep.notify.webhook_env)
    if sweep.tracking.enabled:
        Tracking.locate(sweep.tracking.uri, sweep.tracking.experiment, home())
    # Another machine's interpreters and devices cannot be checked from here.
    if on_this_host and sweep.cluster.kind != "ray":
        make_plan(config)
    else:
        check_selection(config)


def warnings_about(config: Config, job: Job, on_this_host: bool) -> Iterator[str]:
    if on_this_host and provenance().get("git_dirty") == "true":
        yield (
            "this tree has uncommitted changes. Commit or ignore them: "
            "a sweep of such a tree is left out of the history that judges later ones."
        )
    if config.sweep.experiment:
        yield "an experiment is not posted, and later sweeps are not judged against it."
    if config.sweep.budget and config.sweep.budget >= job.timeout_s:
        yield "--timeout will stop the sweep before its budget is spent. Give it a longer one."
