"""`list`, `compare`, `history` and `report`: answers from stored sweeps, with nothing measured."""

import dataclasses

from orchestrator.config.filters import no_match, selected, selecting
from orchestrator.config.rules import rules_for_stored
from orchestrator.errors import UsageError
from orchestrator.judge.baselines import Baselines
from orchestrator.judge.history import Search, usable_sweeps
from orchestrator.judge.stored import compare_sweeps
from orchestrator.model.results import Sweep
from orchestrator.model.summary import Summary
from orchestrator.model.verdicts import Judgement
from orchestrator.report.terminal.history import History, charted
from orchestrator.report.terminal.listing import ListedSweep, Listing
from orchestrator.run.forks import map_in_forks
from orchestrator.store.archive import Archive
from orchestrator.store.by_case import ByCase
from orchestrator.workflows.outputs import check_outputs, write_outputs
from orchestrator.workflows.request import Listener, Request
from orchestrator.workflows.stores import open_archive

_CASES_A_SHARE = 100


def list_sweeps(request: Request, filters: list[str], most: int | None) -> Listing:
    """From summaries, so that no journal is read."""
    archive = open_archive(request.config)
    headers = archive.headers()
    names, ids = archive.names(headers), [header.sweep_id for header in reversed(headers)]
    if ids and filters:
        is_selected = selecting(filters)
        found = (s for s in archive.each_summary(ids) if any(map(is_selected, s.readings.values())))
        ids = [summary.sweep_id for summary in found]
        if not ids:
            raise no_match(filters)
    shown = {summary.sweep_id: summary for summary in archive.summaries(ids[:most])}
    for sweep in archive.sweeps([name for name, each in shown.items() if _lacks_verdict(each)]):
        if sweep.judgement:
            shown[sweep.sweep_id].note(sweep.judgement)
    listed = [ListedSweep.of(summary, names.get(name, [])) for name, summary in shown.items()]
    return Listing(listed, len(ids), archive.where(), archive.warnings)


def _lacks_verdict(summary: Summary) -> bool:
    """The first summaries of format 1 left it to the journal."""
    is_judged = bool(summary.finished_at) and summary.environment.get("side") != "base"
    return is_judged and summary.exit_code is None


def compare(
    request: Request, names: list[str], filters: list[str], listener: Listener
) -> Judgement:
    """`names` are the base's and the head's."""
    check_outputs(request.outputs)
    archive = open_archive(request.config)
    base, head = map(archive.resolve, names)
    if base.sweep_id == head.sweep_id:
        raise UsageError(f"{names[0]} and {names[1]} are one sweep, {head.sweep_id}. Name two.")
    base, head = selected([base, head], filters)
    kernels = {reading.kernel for reading in head.readings.values()}
    rules = rules_for_stored(kernels, request.invocation)
    earlier = archive.recent(head.order)
    baselines = Baselines(head, earlier, archive.acceptances(), rules.main_branches)
    judgement = compare_sweeps(base, head, baselines, rules)
    judgement.base.label, judgement.head.label = names
    judgement.notes += archive.warnings
    needs_cases = request.outputs or judgement.exit_code == 1
    sweep = _whole(archive, head, judgement) if needs_cases else None
    before = _whole(archive, base, judgement) if "html" in request.outputs else None
    reruns = {case.id: case.rerun for case in sweep.cases} if sweep else {}
    for row in judgement.comparisons:
        row.rerun = reruns.get(row.id)
    listener.compared(judgement)
    if sweep:
        write_outputs(request.outputs, judgement, sweep, archive, listener, before)
    return judgement


def _whole(archive: Archive, summary: Summary, judgement: Judgement) -> Sweep | None:
    """The selected cases in full. The summaries were enough for the verdict, so it stands."""
    try:
        sweep = archive.sweep(summary.sweep_id)
    except UsageError as error:
        judgement.notes.append(f"Files that need all of {summary.sweep_id} go without it: {error}")
        return None
    return dataclasses.replace(sweep, cases=[c for c in sweep.cases if c.id in summary.readings])


def history(request: Request, filters: list[str], metrics: list[str]) -> History:
    archive = open_archive(request.config)
    if not archive.headers():
        archive.resolve("latest")  # says where it looked, and what to do
    stored, is_selected = ByCase(archive), selecting(filters)
    cases = {case.id: case for case in stored.cases.values() if is_selected(case)}
    if filters and not cases:
        raise no_match(filters)
    sweeps, left_out = usable_sweeps(stored.sweeps(cases), request.config.sweep.main_branches)
    rules = rules_for_stored({case.kernel for case in cases.values()}, request.invocation)
    acceptances, ids = archive.acceptances(), list(cases)

    def search_among(case_ids: list[str]) -> Search:
        search = Search(sweeps, rules, acceptances, metrics)
        for case_id in case_ids:
            search.add(stored.nights(case_id))
        return search

    search = search_among([])
    shares = [ids[at : at + _CASES_A_SHARE] for at in range(0, len(ids), _CASES_A_SHARE)]
    for other in map_in_forks(search_among, shares):
        search.join(other)
    # A series holds all its nights, so only the few that are drawn are made again and kept.
    drawn = [(series.case_id, series.metric) for series in charted(search.searched)]
    charts = [
        series
        for case_id in dict(drawn)
        for series in search.series(stored.nights(case_id))
        if (case_id, series.metric) in drawn
    ]
    found = search.searched, charts, search.events(), search.drifts()
    return History(sweeps, left_out, *found, archive.warnings)


def report(request: Request, name: str, listener: Listener) -> tuple[Sweep, bool]:
    """Also says whether every file was written."""
    outputs = request.outputs
    check_outputs(outputs)
    archive = open_archive(request.config)
    sweep = archive.sweep(name)
    if not sweep.judgement and outputs.keys() - {"html", "csv"}:
        raise UsageError(
            f"sweep {sweep.sweep_id} has no verdict: it is unfinished, or the base of an `ab`. "
            "--html, --csv and --json work without one; `resume` or `compare` gives one."
        )
    base = _other_side(sweep, archive) if "html" in outputs else None
    is_written = write_outputs(outputs, sweep.judgement, sweep, archive, listener, base)
    for warning in archive.warnings:
        listener.warn(warning)
    if is_written and outputs:
        listener.note(f"Wrote {', '.join(map(str, outputs.values()))} for sweep {sweep.sweep_id}")
    return sweep, is_written


def _other_side(sweep: Sweep, archive: Archive) -> Sweep | None:
    judgement = sweep.judgement
    if not judgement or judgement.kind != "ab" or not judgement.base.sweep_id:
        return None
    try:
        return archive.sweep(judgement.base.sweep_id)
    except UsageError as error:
        archive.warnings.append(f"The base's trials and profiles are left out: {error}")
        return None
