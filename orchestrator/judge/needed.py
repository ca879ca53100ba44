"""Which nights of which cases someone may still have to look into, so that `prune` spares them."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

from orchestrator.judge.baselines import Baselines
from orchestrator.model.notes import Acceptance
from orchestrator.model.summary import Point, Summary
from orchestrator.model.verdicts import KERNEL_FAULTS, STATUS

# A branch, or None for any main one, and the settings.
_Line = tuple[str | None, tuple[str, ...]]
# A sweep's id and a case's.
_Night = tuple[str, str]
_ANSWERS = ("ok", *KERNEL_FAULTS)


def needed_cases(
    sweeps: list[Summary],
    recent: Collection[str],
    acceptances: list[Acceptance],
    pinned: Summary | None,
    main_branches: list[str],
) -> dict[str, set[str]]:
    """By sweep. `sweeps` are the whole history, oldest first. `recent` ones are kept anyway."""
    lines: dict[_Line, dict[str, list[Point]]] = defaultdict(lambda: defaultdict(list))
    # What `repro` reads.
    newest: dict[str, Point] = {}
    nights: set[_Night] = set()
    for sweep in sweeps:
        branch = sweep.environment.get("git_branch")
        line = None if branch in main_branches else branch, sweep.settings
        for reading in sweep.readings.values():
            if reading.status in ("planned", "skipped"):
                continue
            point = Point(sweep, reading)
            if sweep.kind == "sweep":
                newest[reading.id] = point
            if not sweep.why_no_baseline:
                lines[line][reading.id].append(point)
            if sweep.sweep_id in recent:
                nights.update(_with_its_bases(point))
    for point in newest.values():
        nights.update(_with_its_bases(point))
    in_use = {*recent, *(point.sweep.sweep_id for point in newest.values())}
    for (branch, _), cases in lines.items():
        for points in cases.values():
            for point in _open_regressions(points):
                nights.update(_with_its_bases(point))
        # Or every branch that was ever merged would keep a whole sweep.
        if branch is None or any(points[-1].sweep.sweep_id in in_use for points in cases.values()):
            for points in cases.values():
                answers = [point for point in points if point.reading.status in _ANSWERS]
                nights.update(_with_its_bases((answers or points)[-1]))
            for point in _versions(cases, sweeps, acceptances, pinned, main_branches):
                nights.add((point.sweep.sweep_id, point.reading.id))
    return _by_sweep(nights, sweeps)


def _with_its_bases(point: Point) -> Iterator[_Night]:
    yield point.sweep.sweep_id, point.reading.id
    for row in point.reading.rows:
        if row.base_sweep:
            yield row.base_sweep, point.reading.id


def _open_regressions(points: list[Point]) -> Iterator[Point]:
    """A good night on one kind of device does not clear a red one on another."""
    by_device: dict[str, list[Point]] = defaultdict(list)
    for point in points:
        if device := point.reading.environment.get("device"):
            by_device[device].append(point)
    # All together too, since a case may fail before it has named its device.
    for nights in (points, *by_device.values()):
        yield from _still_red(nights)


def _still_red(points: list[Point]) -> list[Point]:
    """From the night before the earliest alarm that no later night has cleared."""
    since: dict[str, int] = {}
    for index, point in enumerate(points):
        reading = point.reading
        red = {*reading.alarms, *(row.metric for row in reading.rows if row.verdict == "slower")}
        if reading.status == "ok":
            unclear = {row.metric for row in reading.rows if row.verdict == "unclear"}
            judged = () if point.sweep.lacked_history else reading.values
            for metric in {STATUS, *judged} - red - unclear:
                since.pop(metric, None)
        elif reading.status in KERNEL_FAULTS:
            red.add(STATUS)
        for metric in red:
            since.setdefault(metric, index)
    return points[max(min(since.values()) - 1, 0) :] if since else []


def _versions(
    cases: dict[str, list[Point]],
    sweeps: list[Summary],
    acceptances: list[Acceptance],
    pinned: Summary | None,
    main_branches: list[str],
) -> Iterator[Point]:
    """What the next sweep like these would be judged against."""
    last = max((points[-1].sweep for points in cases.values()), key=lambda sweep: sweep.order)
    latest = {case_id: points[-1].reading for case_id, points in cases.items()}
    head = replace(last, sweep_id="", position=math.inf, readings=latest)
    baselines = Baselines(head, sweeps, acceptances, main_branches)
    for points in cases.values():
        # One id may run on several kinds of device, each with its own last good version.
        passed = {
            point.reading.environment.get("device"): point.reading
            for point in points
            if point.reading.status == "ok"
        }
        for reading in passed.values():
            for reference in baselines.references(reading, pinned):
                yield reference.version


def _by_sweep(nights: set[_Night], sweeps: list[Summary]) -> dict[str, set[str]]:
    readings = {sweep.sweep_id: sweep.readings for sweep in sweeps}
    needed: dict[str, set[str]] = defaultdict(set)
    for sweep_id, case_id in nights:
        if case_id in readings.get(sweep_id, ()):
            needed[sweep_id].add(case_id)
        else:  # it had another id then
            needed[sweep_id].update(readings.get(sweep_id, ()))
    return needed
