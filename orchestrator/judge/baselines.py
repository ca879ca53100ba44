"""Which earlier nights a case is judged against."""

from collections import defaultdict
from dataclasses import dataclass

from orchestrator.judge.comparisons import differing_series_key, repeats_latency
from orchestrator.judge.last_good import LastGood, Lineage, last_good
from orchestrator.judge.renamed import under_todays_ids
from orchestrator.model.metrics import METRICS
from orchestrator.model.notes import Acceptance
from orchestrator.model.summary import GIT_MISSING, Point, Reading, Summary
from orchestrator.model.verdicts import KERNEL_FAULTS, PINNED, RECENT, STATUS

# How far back noise is learned, a missing case is noticed, and a chart is drawn.
RECENT_NIGHTS = 30


@dataclass(frozen=True)
class Reference:
    """A version that some of a case's metrics are held against."""

    # `RECENT` for the last good version, or `PINNED`.
    against: str
    version: Point
    # Its own night, and those since that were shown to be the same.
    normal: list[Point]
    metrics: list[str]


class Baselines:
    """The sweeps before `head` that may serve as its baseline, and the changes accepted in them."""

    def __init__(
        self,
        head: Summary,
        summaries: list[Summary],
        acceptances: list[Acceptance],
        main_branches: list[str],
        lineage: Lineage | None = None,
    ) -> None:
        self._head, self._lineage = head, lineage
        self._given = summaries, acceptances, main_branches
        earlier = [s for s in summaries if s.order <= head.order and s.sweep_id != head.sweep_id]
        self._branches = {None, head.environment.get("git_branch"), *main_branches}
        self.sweeps: list[Summary] = []
        self.left_out: list[str] = []
        accepted = {acceptance.sweep_id for acceptance in acceptances}
        known = [head, *(s for s in earlier if not s.why_no_baseline)]
        has_commits = any("git_commit" in sweep.environment for sweep in known)
        for sweep in earlier:
            branch = sweep.environment.get("git_branch")
            other_branch = None if branch in self._branches else f"it ran on the branch {branch}"
            why = sweep.why_no_baseline or other_branch
            if has_commits and GIT_MISSING in sweep.environment and sweep.sweep_id not in accepted:
                why = why or "it was uploaded without .git, so its code is not known"
            if not why:
                self.sweeps.append(sweep)
            elif sweep.kind == "sweep":
                self.left_out.append(why)
        self.sweeps, new_ids = under_todays_ids(head, self.sweeps)
        # By a case's id, the others that it has had.
        self.old_ids: dict[str, set[str]] = defaultdict(set)
        for (_, old_id), case_id in new_ids.items():
            self.old_ids[case_id].add(old_id)
        self._with_todays_ids = {sweep.sweep_id: sweep for sweep in self.sweeps}
        self._order = {sweep.sweep_id: index for index, sweep in enumerate(earlier)}
        self._points: dict[str, list[Point]] = defaultdict(list)
        for sweep in self.sweeps:
            for case_id, reading in sweep.readings.items():
                self._points[case_id].append(Point(sweep, reading))
        # The metrics, by case and then by sweep.
        self._accepted: dict[str, dict[str, set[str]]] = defaultdict(dict)
        for acceptance in acceptances:
            for old_id, metrics in acceptance.cases.items():
                case_id = new_ids.get((acceptance.sweep_id, old_id), old_id)
                self._accepted[case_id].setdefault(acceptance.sweep_id, set()).update(metrics)

    def with_whole(self, sweeps: list[Summary]) -> "Baselines":
        """With these in place of their abridged selves."""
        summaries, acceptances, main_branches = self._given
        whole = {sweep.sweep_id: sweep for sweep in sweeps}
        summaries = [whole.get(sweep.sweep_id, sweep) for sweep in summaries]
        return Baselines(self._head, summaries, acceptances, main_branches, self._lineage)

    def history(self, case_id: str) -> list[Point]:
        """Every night that planned it, oldest first."""
        return self._points.get(case_id, [])

    def sweeps_like(self, head: Summary) -> list[Summary]:
        """The latest that asked for the same cases, of the same machines."""
        series = {reading.series for reading in head.readings.values()} - {None}
        alike = [
            sweep
            for sweep in self.sweeps
            if sweep.environment.get("selection") == head.environment.get("selection")
            and (
                sweep.environment.get("host") == head.environment.get("host")
                or any(reading.series in series for reading in sweep.readings.values())
            )
        ]
        return alike[-RECENT_NIGHTS:]

    def last_answer(self, case_id: str) -> Point | None:
        """When it last passed or failed, unless its absence has been accepted since."""
        for point in reversed(self._points.get(case_id, [])):
            if point.reading.status in ("ok", *KERNEL_FAULTS):
                accepted = self._accepted.get(case_id, {})
                gone = [sweep_id for sweep_id in accepted if STATUS in accepted[sweep_id]]
                is_gone = any(self._is_after(sweep_id, point.sweep) for sweep_id in gone)
                return None if is_gone else point
        return None

    def usual_failure(self, case_id: str) -> Point | None:
        """How it has been failing, if it has. A new way is usual only once it has been accepted."""
        accepted, first = self._accepted.get(case_id, {}), None
        for point in reversed(self._points.get(case_id, [])):
            reading, sweep = point.reading, point.sweep
            # Passing under an override that the head lacks mends nothing.
            if reading.status == "ok" and set(sweep.settings) <= set(self._head.settings):
                break
            if reading.status not in KERNEL_FAULTS:
                continue
            is_doubtful = STATUS in reading.alarms or sweep.lacked_history
            if not is_doubtful or STATUS in accepted.get(sweep.sweep_id, ()):
                return point
            first = point
        return first

    def could_matter(self, unread: Summary, head: Reading) -> bool:
        """Whether a sweep of which only the plan is known, or less, could change a verdict."""
        if unread.kind != "sweep" or unread.experiment or unread.order > self._head.order:
            return False
        if unread.environment.get("git_branch") not in self._branches:
            return False
        if unread.readings and head.id not in unread.readings:
            return False
        if head.status in KERNEL_FAULTS:
            last = self.last_answer(head.id)
            return not last or last.sweep.order <= unread.order
        if head.status != "ok":
            return False
        versions = [reference.version for reference in self.references(head, None)]
        earned = [v for v in versions if v.sweep.order > unread.order and self._was_earned(v)]
        return not versions or len(earned) < len(versions)

    def series(self, head: Reading) -> list[Point]:
        return [point for point in self.nights(head) if point.reading.series == head.series]

    def own_series(self, head: Reading) -> list[Point]:
        """The nights that also had the head's settings. A chart draws the latest."""
        return [point for point in self.series(head) if point.sweep.settings == self._head.settings]

    def nights(self, head: Reading) -> list[Point]:
        """Those on which it passed, on such a device and timer, whatever its inputs were."""
        return [point for point in self._points.get(head.id, []) if _is_alike(point.reading, head)]

    def references(self, head: Reading, pinned: Summary | None) -> list[Reference]:
        """The last good version first, then any that a metric is held back at, then the pin."""
        nights = self.nights(head)
        metrics = [metric for metric in METRICS if head.values.get(metric)]
        good = last_good(self._trusted(nights), self._head, self._accepted_on, self._lineage)
        found = []
        if good:
            found += _grouped(RECENT, {m: good.held_back.get(m, good) for m in metrics})
        pinned = pinned and self._with_todays_ids.get(pinned.sweep_id, pinned)
        reading = pinned.readings.get(head.id) if pinned else None
        if pinned and reading and _is_alike(reading, head):
            held = {
                m: reference.version.sweep.sweep_id
                for reference in found
                for m in reference.metrics
            }
            pins = {m: self._pin_for(m, Point(pinned, reading), nights) for m in metrics}
            apart = {m: pin for m, pin in pins.items() if pin.sweep.sweep_id != held.get(m)}
            found += _grouped(PINNED, {m: LastGood.at(pin) for m, pin in apart.items()})
        # A mean that was held back by itself has been mended once the calls are even again.
        return [
            reference
            for reference in found
            if not all(
                repeats_latency(metric, reference.version.reading, head)
                for metric in reference.metrics
            )
        ]

    def _trusted(self, nights: list[Point]) -> list[Point]:
        """One that was judged without its history counts only for want of any other."""
        if not any(night.sweep.lacked_history for night in nights):
            return nights
        whole = [night for night in nights if not night.sweep.lacked_history]
        settings = {night.sweep.settings for night in whole}
        # A night that saw the whole history, and was judged against it, found no other.
        relied_on = {row.base_sweep for night in whole for row in night.reading.rows}
        return [
            night
            for night in nights
            if not night.sweep.lacked_history
            or night.sweep.settings not in settings
            or night.sweep.sweep_id in relied_on
            or self._accepted_on(night)
        ]

    def _was_earned(self, version: Point) -> bool:
        """Else it is only the first night that can be read."""
        is_gain = any(row.verdict == "faster" for row in version.reading.rows)
        is_untraced = not version.reading.dependencies
        return is_gain or is_untraced or bool(self._accepted_on(version))

    def _pin_for(self, metric: str, pin: Point, nights: list[Point]) -> Point:
        """A level that was accepted later takes the pin's place."""
        for night in reversed(nights):
            if metric in self._accepted_on(night) and night.sweep.settings in (
                self._head.settings,
                pin.sweep.settings,
            ):
                return night if self._is_after(night.sweep.sweep_id, pin.sweep) else pin
        return pin

    def _accepted_on(self, night: Point) -> set[str]:
        by_sweep = self._accepted.get(night.reading.id, {})
        return by_sweep.get(night.sweep.sweep_id, set()) - {STATUS}

    def _is_after(self, sweep_id: str, other: Summary) -> bool:
        return self._order.get(sweep_id, -1) > self._order.get(other.sweep_id, len(self._order))


def _is_alike(earlier: Reading, head: Reading) -> bool:
    return earlier.status == "ok" and differing_series_key(earlier, head) in (
        None,
        "inputs_version",
    )


def _grouped(against: str, by_metric: dict[str, LastGood]) -> list[Reference]:
    references: dict[str, Reference] = {}
    for metric, good in by_metric.items():
        new = Reference(against, good.version, good.normal, [])
        references.setdefault(good.version.sweep.sweep_id, new).metrics.append(metric)
    return list(references.values())
