"""`ab`: measure two sides in turns, store both, and judge them."""

import contextlib
import dataclasses
from collections.abc import Iterator
from statistics import median

from orchestrator.config.rules import rules_of
from orchestrator.judge.conclusion import conclude
from orchestrator.judge.differences import differences
from orchestrator.model.results import CaseResult, Sweep
from orchestrator.model.summary import Point, summary_of
from orchestrator.model.verdicts import STATUS, Judgement
from orchestrator.plan.nodes import some_of
from orchestrator.report.text import counted
from orchestrator.run.executor import Executor
from orchestrator.store.journal import Journal
from orchestrator.store.reading import read_sweep
from orchestrator.workflows.operators import name_operators
from orchestrator.workflows.outputs import check_outputs
from orchestrator.workflows.pairing import Pairing, open_pairing
from orchestrator.workflows.recorder import Recorder
from orchestrator.workflows.request import Listener, Request
from orchestrator.workflows.rounds import Pair
from orchestrator.workflows.sides import SideSource, SideSpec
from orchestrator_backends.protocol import Outcome


def run_ab(
    request: Request, base: SideSpec, head: SideSpec, executor: Executor, listener: Listener
) -> Judgement:
    check_outputs(request.outputs)
    with contextlib.ExitStack() as stack:
        rules = rules_of(request.config)
        stack.enter_context(request.checkouts.kept(executor.interrupts, listener.note))
        pairing = open_pairing(request, base, head, rules, executor)
        recorder = Recorder("ab", _with_full_commits(request, pairing), listener)
        for side in (base, head):
            recorder.keep_secret(side.env)
        journals = _open_journals(recorder, pairing)
        _announce(pairing, listener)
        stack.enter_context(executor.interrupts.caught())
        stack.enter_context(recorder.uploading(*journals))
        try:
            with executor.started(pairing.first_round()):
                for pair, outcome in pairing.run(executor, request.deadline()):
                    _store(pairing, pair, outcome, recorder, journals)
                    listener.detail(pair.progress())
                judgement = _judgement(pairing, *(read_sweep(each.folder) for each in journals))
                for row in judgement.comparisons:
                    row.rerun = recorder.rerun(row.id)
                journals[1].add_judgement(judgement)
                pair_of, deadline = pairing.pair_of, request.deadline()
                with executor.interrupts.after_the_verdict():
                    name_operators(judgement, journals[1], pair_of, executor, deadline, listener)
        finally:
            for journal in journals:
                journal.finish()
        before, after = (read_sweep(journal.folder) for journal in journals)
        recorder.publish(journals[1].folder, after, executor.interrupts, before)
    assert after.judgement
    return after.judgement


def _with_full_commits(request: Request, pairing: Pairing) -> Request:
    """`HEAD~1` or a branch will name another commit by the time that a stored command is run."""
    sides = (side for side in (pairing.base, pairing.head) if side.spec.rev)
    commits = {f"{side.spec.name}.rev": side.git["git_commit"] for side in sides}
    return dataclasses.replace(request, invocation=request.invocation.with_values(commits))


def _open_journals(recorder: Recorder, pairing: Pairing) -> tuple[Journal, Journal]:
    """The base's and the head's."""
    pairs = pairing.pairs.values()
    on_base = [pairing.as_run(pair.planned.as_result()) for pair in pairs if pair.base_case]
    on_head = [pair.planned.as_result() for pair in pairs]
    return (
        recorder.journal(_new_sweep(recorder, pairing.base, on_base)),
        recorder.journal(_new_sweep(recorder, pairing.head, on_head)),
    )


def _new_sweep(recorder: Recorder, side: SideSource, cases: list[CaseResult]) -> Sweep:
    sweep = recorder.new_sweep(cases)
    own = {key: value for key, value in sweep.environment.items() if not key.startswith("git_")}
    environment = own | side.git | {"side": side.spec.name}
    folder = None if side.spec.rev else str(side.folder)  # an exported revision does not last
    return dataclasses.replace(sweep, environment=environment, project_dir=folder)


def _announce(pairing: Pairing, listener: Listener) -> None:
    base, head = (side.label for side in pairing.described(None, None))
    listener.note(f"A/B of {counted(len(pairing.pairs), 'case')}: {head} against {base}")
    if pairing.left_out:
        listener.detail(f"Cannot run here: {', '.join(sorted(pairing.left_out))}.")
    for note in pairing.notes:
        listener.detail(note)


def _store(
    pairing: Pairing,
    pair: Pair,
    outcome: Outcome,
    recorder: Recorder,
    journals: tuple[Journal, Journal],
) -> None:
    for journal, result, own in (
        (journals[0], pair.base and pairing.as_run(pair.base), outcome.base),
        (journals[1], pair.head, outcome),
    ):
        if result and own:
            result.rerun = recorder.rerun(result.id)
            journal.add(result, own)


def _judgement(pairing: Pairing, base: Sweep, head: Sweep) -> Judgement:
    before, after = summary_of(base), summary_of(head)
    points = [
        (Point(before, reading), Point(after, after.readings[case_id]))
        for case_id, reading in before.readings.items()
        if reading.environment and after.readings[case_id].environment
    ]
    rows = pairing.rows()
    compared = any(
        row.verdict in ("broken", "fixed", "same") if row.metric == STATUS else row.base is not None
        for row in rows
    )
    sides = pairing.described(base.sweep_id, head.sweep_id)
    for side, sweep in zip(sides, (base, head), strict=True):
        if sources := sorted(
            {case.details["source"] for case in sweep.cases if "source" in case.details}
        ):
            side.origin["source"] = ", ".join(sources[:3]) + (", ..." if sources[3:] else "")
    notes = list(_notes(pairing))
    return conclude(
        Judgement("ab", *sides, rows, differences(points), notes, compared, pairing.rules.gate)
    )


def _notes(pairing: Pairing) -> Iterator[str]:
    base, head = pairing.base, pairing.head
    yield from pairing.lending_notes()
    left_out: dict[tuple[str, str], set[str]] = {}
    for case_id, (side, why) in pairing.unsupplied.items():
        case = pairing.case_ids[case_id]
        left_out.setdefault((side.spec.name, why), set()).add(f"{case.kernel}/{case.variant}")
    for (side_name, why), variants in sorted(left_out.items()):
        names = ", ".join(sorted(variants))
        yield f"Not compared, since the {side_name} does not supply it and {why}: {names}."
    if match := pairing.match:
        if match.unmatched:
            yield f"Not compared, since the base's variant lacks it: {some_of(match.unmatched)}."
        if any(name != pairing.case_ids[i].variant for i, name in match.base_variants.items()):
            return
    if (base.spec.python, base.spec.env) != (head.spec.python, head.spec.env):
        return
    is_clean = base.git.get("git_dirty") == head.git.get("git_dirty") == "false"
    one_commit = is_clean and base.git["git_commit"] == head.git["git_commit"]
    if base.folder == head.folder:
        yield "This was a self-test: both sides are the same code."
    elif one_commit and not (base.spec.dir or head.spec.dir):
        yield "This was a self-test: both sides are the same commit, with no uncommitted changes."
    else:
        return
    looks = [pair.look for pair in pairing.pairs.values()]
    noise = [look.noise for look in looks if look.noise is not None]
    if visible := [look.visible for look in looks if look.visible is not None]:
        worst = f" ({max(visible):.1%} in the noisiest case)" if len(visible) > 1 else ""
        yield (
            f"Noise on this machine: {median(noise):.2%} between pairs. "
            f"The smallest change that this run would see: {median(visible):.1%}{worst}."
        )
