"""The judgement of a finished pairing."""

from collections.abc import Iterator
from statistics import median

from orchestrator._results import Sweep
from orchestrator._summary import summary_of
from orchestrator._verdicts import STATUS, Judgement
from orchestrator.judge._conclusion import conclude
from orchestrator.judge._differences import differences
from orchestrator.judge._past import Point
from orchestrator.run._pairing import Pairing


def judgement_of(pairing: Pairing, base: Sweep, head: Sweep) -> Judgement:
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
    sides = pairing.base.described(base.sweep_id), pairing.head.described(head.sweep_id)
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
    left_out = {
        ("/".join(i.split("/")[:2]), side.spec.name, why)
        for i, (side, why) in pairing.unsupplied.items()
    }
    for side_name, why in sorted({found[1:] for found in left_out}):
        names = ", ".join(sorted(found[0] for found in left_out if found[1:] == (side_name, why)))
        yield f"Not compared, since the {side_name} does not supply it and {why}: {names}."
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
