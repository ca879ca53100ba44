"""An `ab` from its two plans to its exit code."""

import contextlib
import dataclasses

from orchestrator._results import CaseResult, Sweep
from orchestrator.cli._main import INTERRUPTED
from orchestrator.cli._outputs import store_report, write_outputs
from orchestrator.cli._recording import Recording
from orchestrator.report._json import print_comparisons
from orchestrator.report._judgement import print_judgement
from orchestrator.report._text import counted, say
from orchestrator.run._execute import Cluster, open_cluster
from orchestrator.run._paired_judgement import judgement_of
from orchestrator.run._pairing import Pair, Pairing
from orchestrator.run._side import OpenSide
from orchestrator.store._journal import Journal
from orchestrator.store._reading import read_sweep


def carry_out(recording: Recording, pairing: Pairing, deadline: float | None) -> int:
    args, settings, pairs = recording.args, recording.config.sweep, pairing.pairs.values()
    cases = pairing.first_round()
    on_base = [pair.planned.as_result() for pair in pairs if pair.base_case]
    journals = [
        recording.journal(_new_sweep(recording, pairing.base, on_base)),
        recording.journal(_new_sweep(recording, pairing.head, [p.as_result() for p in cases])),
    ]
    labels = [side.described(None).label for side in (pairing.head, pairing.base)]
    say(recording.notes, f"A/B of {counted(len(cases), 'case')}: {' against '.join(labels)}")
    if pairing.left_out:
        say(recording.notes, f"Cannot run here: {', '.join(sorted(pairing.left_out))}.", "dim")
    with recording.interrupts.caught(), contextlib.ExitStack() as stack:
        uploader = recording.start_upload(stack, *(journal.folder for journal in journals))
        try:
            with open_cluster(cases, settings.cluster, recording.interrupts) as cluster:
                _measure(recording, pairing, cluster, deadline, journals)
            base, head = (read_sweep(journal.folder) for journal in journals)
            judgement = judgement_of(pairing, base, head)
            for row in judgement.comparisons:
                row.rerun = recording.rerun(row.id)
            journals[1].add_judgement(judgement)
        finally:
            for journal in journals:
                journal.finish()
        base, head = (read_sweep(journal.folder) for journal in journals)
        assert head.judgement
        print_judgement(recording.out, head.judgement)
        write_outputs(args, head.judgement, head, recording.archive, base)
        store_report(journals[1].folder, head, recording.archive, base)
        recording.finish_upload(uploader, 2 * len(cases))
    recording.print_places(journals[1].folder)
    if args.json:
        print_comparisons(head.judgement)
    return INTERRUPTED if recording.interrupts.received else head.judgement.exit_code


def _new_sweep(recording: Recording, side: OpenSide, cases: list[CaseResult]) -> Sweep:
    sweep = recording.new_sweep(cases)
    own = {key: value for key, value in sweep.environment.items() if not key.startswith("git_")}
    environment = own | side.git | {"side": side.spec.name}
    folder = None if side.spec.rev else str(side.folder)  # an exported revision does not last
    return dataclasses.replace(sweep, environment=environment, project_dir=folder)


def _measure(
    recording: Recording,
    pairing: Pairing,
    cluster: Cluster,
    deadline: float | None,
    journals: list[Journal],
) -> None:
    for pair, outcome in pairing.run(cluster, deadline):
        for journal, result, own in zip(
            journals, (pair.base, pair.head), (outcome.base, outcome), strict=True
        ):
            if result and own:
                result.rerun = recording.rerun(result.id)
                journal.add(result, own)
        say(recording.notes, _progress(pair), "dim")


def _progress(pair: Pair) -> str:
    assert pair.head
    verdict = pair.look.rows[0].verdict if pair.look.rows else pair.head.status
    so_far = (
        f"{verdict} after {counted(len(pair.head.trials), 'pair')}"
        if pair.head.trials
        else pair.head.status
    )
    return f"{pair.head.id}: {so_far}"
