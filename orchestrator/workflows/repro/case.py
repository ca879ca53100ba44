"""The case that a bundle is about: its plan, and what happened when it ran."""

import contextlib
import dataclasses
import glob
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from orchestrator.config.filters import selecting
from orchestrator.config.invocation import config_folders, key_of
from orchestrator.config.load import Config, load_config
from orchestrator.errors import UsageError
from orchestrator.judge.baselines import Baselines
from orchestrator.judge.differences import differences
from orchestrator.model.case_id import CaseId, matches, split_axes
from orchestrator.model.notes import order_of
from orchestrator.model.results import CaseResult, Sweep, summarise
from orchestrator.model.summary import Point, Summary
from orchestrator.model.verdicts import PINNED, Comparison, Difference
from orchestrator.plan.cases import PlannedCase
from orchestrator.run.executor import OpenExecutor
from orchestrator.store.archive import Archive
from orchestrator.store.folders import why_pruned
from orchestrator.workflows.planning import plan_cases
from orchestrator.workflows.provenance import provenance
from orchestrator_backends.common.redact import REDACTED
from orchestrator_backends.protocol import Outcome

_NO_RESULT = ("planned", "skipped")
_MOST_NAMED = 8
_SAID_BY_THE_NAME = ("case", "kernel")


@dataclass
class Subject:
    planned: PlannedCase
    result: CaseResult
    packages: dict[str, str]
    log: str
    artifacts: dict[str, bytes]
    # Where a sweep found it slower or broken, and what else had changed by then.
    regressions: list[Comparison] = field(default_factory=list)
    differences: list[Difference] = field(default_factory=list)
    # The case that it was shrunk from.
    original: CaseResult | None = None
    # For the user, not the vendor.
    notes: list[str] = field(default_factory=list)
    # Variables of the user's shell that the kernel names and the script does not set.
    unset: list[str] = field(default_factory=list)


def latest_result(
    archive: Archive, wanted: str, words: list[str]
) -> tuple[Sweep, CaseResult] | None:
    """`wanted` is an id, or a part or pattern that fits one case of the latest sweep it fits."""
    if not _is_id(wanted) and "shapes" in map(key_of, words):
        return None  # only a plan knows what a set holds
    newest_first = [each.sweep_id for each in reversed(archive.headers()) if each.kind == "sweep"]
    is_selected = selecting([word for word in words if key_of(word) not in _SAID_BY_THE_NAME])
    for summary in archive.each_summary(newest_first):
        ran = [case for case in summary.readings.values() if case.status not in _NO_RESULT]
        ids = [case.id for case in ran if _fits(case.id, wanted) and is_selected(case)]
        if len(ids) > 1:
            raise _ambiguous(wanted, ids)
        if ids:
            sweep = archive.sweep(summary.sweep_id)
            return sweep, next(case for case in sweep.cases if case.id == ids[0])
    return None


def _ambiguous(wanted: str, ids: list[str]) -> UsageError:
    listed = "".join(f"\n  {name}" for name in ids[:_MOST_NAMED])
    more = f"\n  and {len(ids) - _MOST_NAMED} more" if len(ids) > _MOST_NAMED else ""
    return UsageError(f"'{wanted}' fits {len(ids)} cases. Name one:{listed}{more}")


@dataclass(frozen=True)
class CasePlanner:
    typed: list[str]
    config_dir: str | None
    open_executor: OpenExecutor

    def unstored(self, wanted: str) -> tuple[Config, PlannedCase]:
        config, planned = self._plan(wanted, self.typed, self.config_dir)
        if _is_id(wanted):
            for word in self.typed:
                if key_of(word) not in _SAID_BY_THE_NAME and not selecting([word])(planned.case_id):
                    advice = "Leave it out, or change the id."
                    raise UsageError(f"{word} does not select {wanted}. {advice}")
        return config, planned

    def stored(self, sweep: Sweep, result: CaseResult) -> tuple[Config, PlannedCase]:
        """As the sweep planned it, though its device or interpreter may be on another machine."""
        stored = [w for w in sweep.overrides if REDACTED not in w and key_of(w) != "budget"]
        config_dir = self.config_dir
        if not config_dir and all(folder.is_dir() for folder in config_folders(sweep.config_dir)):
            config_dir = sweep.config_dir
        try:
            return self._plan(result.id, [*stored, *self.typed], config_dir)
        except UsageError as error:
            if not_ours := [word for word in self.typed if changes_the_case(word)]:
                raise UsageError(f"{error} (with {' '.join(not_ours)})") from None
            local = [w for w in stored if not w.startswith("cluster") and "python" not in key_of(w)]
            local += ["cluster=inline", "backend.python=null", "backend.targets=[]"]
            local.append("backend.python_by_target={}")
            try:
                config, planned = self._plan(result.sibling(target=None).id, local, config_dir)
            except UsageError:
                raise UsageError(f"sweep {sweep.sweep_id} has the case, but now: {error}") from None
        planned = planned.renamed(planned.case_id.sibling(target=result.target))
        case = dataclasses.replace(planned.case, target=result.target)
        reason = f"it ran on {result.node}, with a device or an interpreter that is not here"
        return config, dataclasses.replace(planned, case=case, skip_reason=reason)

    def _plan(
        self, wanted: str, words: list[str], config_dir: str | None
    ) -> tuple[Config, PlannedCase]:
        errors = []
        for attempt in _selections(wanted, [word for word in words if key_of(word) != "case"]):
            try:
                config = load_config(attempt, config_dir)
                with self.open_executor(config.sweep.cluster) as executor:
                    cases = plan_cases(config, executor).cases
            except UsageError as error:
                errors.append(error)
                continue
            fitting = [planned for planned in cases if _fits(planned.case.id, wanted)]
            if len(fitting) > 1:
                raise _ambiguous(wanted, [planned.case.id for planned in fitting])
            if fitting:
                return config, fitting[0]
            errors.append(UsageError(f"no case fits '{wanted}'. `plan` lists their ids."))
        raise errors[0]


def _selections(wanted: str, words: list[str]) -> list[list[str]]:
    """Overrides to try, in order. An id says all that selects its case, even an unlisted shape."""
    if "/" not in wanted:
        return [words]
    kernel = f"kernel={CaseId.kernel_in(wanted)}"
    case = CaseId.parse(wanted)
    if not case:
        return [[kernel, *words]]
    named = [*words, kernel, f"variant={case.variant}", "shapes=*"]
    named += [f"shape.{key}={value}" for key, value in case.shape.items()]
    backend, options = split_axes(case.backend)
    axes = [f"backend.{backend}.{key}=[{unquote(label)}]" for key, label in options.items()]
    return [[*named, f"backend={backend}", *axes], named, [kernel, *words]]


def changes_the_case(word: str) -> bool:
    """Whether a stored result no longer answers for the case under this override."""
    return key_of(word).startswith(("backend.", "kernel.", "measure."))


@contextlib.contextmanager
def inside_project(sweep: Sweep | None) -> Iterator[None]:
    """In the sweep's folder, where that is on this machine."""
    before = Path.cwd()
    if sweep and sweep.project_dir and Path(sweep.project_dir).is_dir():
        os.chdir(sweep.project_dir)
    try:
        yield
    finally:
        os.chdir(before)


def from_store(planned: PlannedCase, sweep: Sweep, result: CaseResult) -> Subject:
    subject = Subject(
        planned, result, sweep.packages.get(result.environment.get("packages", ""), {}), "", {}
    )
    for name in filter(None, [result.log, *result.artifacts]):
        try:
            content = Path(name).read_bytes() if _is_case_file(Path(name), sweep) else None
        except OSError:
            content = None
        if content is None:
            absent = f"{Path(name).name} is not on this machine, and was left out."
            subject.notes.append(why_pruned(Path(name)) or absent)
        elif name == result.log:
            subject.log = content.decode(errors="replace")
        else:
            subject.artifacts[Path(name).name] = content
    if judgement := sweep.judgement:
        rows = (row for row in judgement.comparisons if row.id == result.id)
        subject.regressions = [row for row in rows if row.verdict in ("slower", "broken")]
    return subject


def from_outcome(planned: PlannedCase, outcome: Outcome) -> Subject:
    result = summarise(planned.as_result(), outcome)
    return Subject(planned, result, outcome.packages, outcome.log, outcome.artifacts)


def _is_case_file(path: Path, sweep: Sweep) -> bool:
    """A record from a shared store must not be able to name any file on this machine."""
    return path.resolve().parts[-5:-2] == ("sweeps", sweep.sweep_id, "cases")


def _is_id(wanted: str) -> bool:
    return CaseId.parse(wanted) is not None


def _fits(case_id: str, wanted: str) -> bool:
    if _is_id(wanted):
        return wanted in (case_id, case_id.rpartition("@")[0])
    if "*" in wanted:
        return matches(case_id, f"*{wanted}*")
    return matches(f"/{case_id}/", f"*/{glob.escape(wanted.strip('/'))}/*")


def changes_since_good(
    archive: Archive, sweep: Sweep, regressions: list[Comparison], main_branches: list[str]
) -> list[Difference]:
    """A judgement's own differences are those of all its cases, on every backend."""
    if not regressions:
        return []
    head = archive.resolve(sweep.sweep_id)
    baselines = Baselines(head, archive.abridged(head.order), archive.acceptances(), main_branches)
    case = head.readings[regressions[0].id]
    slower = {(row.against, row.metric) for row in regressions if row.verdict == "slower"}
    good = None if slower else baselines.last_answer(case.id)
    for reference in baselines.references(case, _pinned_for(archive, head)):
        if not good and any((reference.against, metric) in slower for metric in reference.metrics):
            good = reference.version
    return differences([(good, Point(head, case))]) if good else []


def code_since(sweep: Sweep) -> list[str]:
    then, now = sweep.environment.get("git_commit"), provenance().get("git_commit")
    if then and then != now:
        return [f"The sweep ran at commit {then[:10]}, but the sources are those here now."]
    return []


def _pinned_for(archive: Archive, head: Summary) -> Summary | None:
    """None if the pin has moved since, for the sweep was then judged against another."""
    pin = archive.pins().get(PINNED)
    try:
        return archive.resolve(PINNED) if pin and order_of(pin) <= head.order else None
    except UsageError:
        return None
