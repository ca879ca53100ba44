"""What a sweep has to tell, in Slack's markup. Users' text can neither mention nor link."""

import hashlib
import html
import re
import socket
import urllib.parse
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from orchestrator.config.invocation import key_of
from orchestrator.config.overrides import parse_overrides
from orchestrator.errors import UsageError
from orchestrator.model.results import KERNEL_FAULTS, NO_ANSWER, Sweep, lacks_a_measurement
from orchestrator.model.verdicts import STATUS, Comparison, Culprit
from orchestrator.report import wording
from orchestrator.report.text import printable

NOTHING_RAN, BROKEN, SLOWER, NO_RESULT = "nothing ran", "broken", "slower", "without a result"
NO_HISTORY = "its history could not be read"
KILLED = "an earlier one was killed"
RAN = ("ok", *KERNEL_FAULTS)
_COMMONEST_CAUSES = 3
# Discord refuses a longer message. Slack takes twice as much.
MAX_CHARACTERS = 2000
LATE = "_Delayed: the webhook did not take this at the time._\n"
_MAX_LINE = 300
_MAX_LINK = 500
_MOST_DIFFERENCES = 3
_MOST_FOR_A_CULPRIT = 3
_INVISIBLE_SPACE = "\u200b"
# Where chat servers find a mention, a channel, a URL or a domain in plain text. `cuda@h100`
# and `1.5` are left whole, so that an id can be pasted.
_ACTIVE = re.compile(
    r"(?<![A-Za-z0-9])[@#~](?=\w)|@(?=here|channel|everyone|all)|:(?=//)|(?<=\w)\.(?=[^\W\d_]{2})",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Item:
    kind: str
    # A case's id, or for NOTHING_RAN and KILLED the suite.
    subject: str
    text: str
    row: Comparison | None = None
    culprit: Culprit | None = None

    @property
    def metric(self) -> str:
        return self.row.metric if self.row else STATUS

    @property
    def topic(self) -> str:
        """A culprit is news, even for a slowdown that was told."""
        commit = f"\n{self.culprit.commit}" if self.culprit else ""
        key = f"{self.kind}\n{self.subject}\n{self.metric}{commit}".encode(errors="replace")
        return hashlib.sha256(key).hexdigest()[:16]

    @property
    def bare(self) -> "Item":
        return replace(self, culprit=None)


def suite_of(overrides: Sequence[str]) -> str:
    """Suites may share a webhook, and one that runs says nothing about one that does not."""
    try:
        chosen = parse_overrides([word for word in overrides if key_of(word) == "suite"])
    except UsageError:  # that may be the very error to post
        return ""
    if not chosen or not chosen[-1].value:
        return ""
    return ",".join(chosen[-1].value)


def items_of(sweep: Sweep) -> list[Item]:
    """Worst first."""
    if not any(case.status in RAN for case in sweep.cases):
        causes = Counter(_with_cause(case.status, case.reason) for case in sweep.cases)
        lines = [f"{n} {cause}" for cause, n in causes.most_common(_COMMONEST_CAUSES)]
        return [Item(NOTHING_RAN, suite_of(sweep.overrides), "\n".join(lines))]
    rows = wording.worst_first(sweep.judgement) if sweep.judgement else []
    gate = bool(sweep.judgement and sweep.judgement.gate)
    known = {row.id for row in rows if row.known_failure}
    # From the cases, since one that fails needs no baseline to be news.
    items = [
        Item(kind, case.id, f"{case.id}  {_with_cause(case.status, case.reason)}")
        for kind, statuses in ((BROKEN, KERNEL_FAULTS), (NO_RESULT, NO_ANSWER))
        for case in sweep.cases
        if case.status in statuses and case.id not in known
    ]
    for row in rows:
        if row.verdict == "slower":
            items.append(Item(SLOWER, row.id, _slowdown(row), row))
        elif lacks_a_measurement(row):
            text = f"{row.id}  {_with_cause('lost', row.reason)}"
            items.append(Item(NO_RESULT, row.id, text, row))
        elif row.verdict == "missing" and row.metric == STATUS and gate:
            items.append(Item(NO_RESULT, row.id, f"{row.id}  {_with_cause('missing', row.reason)}"))
    # A case may be slower against both baselines, or both lost and missing.
    first: dict[str, Item] = {}
    for item in items:
        first.setdefault(item.topic, item)
    items = sorted(first.values(), key=lambda item: (BROKEN, SLOWER, NO_RESULT).index(item.kind))
    if sweep.judgement and sweep.judgement.lacks_history:
        items.append(Item(NO_HISTORY, "", "A regression may have gone unseen."))
    return items


def with_culprits(items: list[Item], sweep: Sweep | None) -> list[Item]:
    """In place of each item whose commits are known, one for each of them."""
    rows = sweep.judgement.comparisons if sweep and sweep.judgement else []
    blamed = {(row.id, row.metric): row.culprits for row in rows if row.culprits}
    found = []
    for item in items:
        culprits = blamed.get((item.subject, item.metric), [])
        for culprit in culprits:
            change = wording.change_by(culprit, item.row) if item.row else None
            share = "" if change is None else f"; this commit {wording.percent(change)}"
            found.append(replace(item, text=item.text + share, culprit=culprit))
        if not culprits:
            found.append(item)
    return found


def by_culprit(news: list[Item]) -> list[list[Item]]:
    """The items of each message. Those with no known commit share one."""
    groups: dict[str | None, list[Item]] = {}
    for item in news:
        groups.setdefault(item.culprit.commit if item.culprit else None, []).append(item)
    return list(groups.values())


def _slowdown(row: Comparison) -> str:
    values = f"{wording.before(row)} -> {wording.after(row)}"
    numbers = f"{values} {wording.change(row)} {wording.interval(row)}"
    against = " against the pinned baseline" if row.against == "baseline" else ""
    said = f"{row.id}  {wording.metric_name(row.metric)} {numbers.strip()}{against}"
    return f"{said}: {row.reason}" if row.can_have_operators and row.reason else said


def _with_cause(status: str, reason: str | None) -> str:
    word = "not started" if status == "planned" else status
    return f"{word}: {reason.strip().splitlines()[0]}" if reason and reason.strip() else word


def message(
    news: list[Item],
    standing: int,
    suite: str,
    sweep: Sweep | None,
    link: str | None,
    redact: Callable[[str], str],
) -> str:
    """`standing` counts what was posted before and still holds."""

    def safe(text: str) -> str:
        return _inert(redact(text))

    culprit = news[0].culprit if news else None
    counts = Counter(item.kind for item in news)
    tally = ", ".join(
        kind if kind in (NOTHING_RAN, NO_HISTORY, KILLED) else f"{n} {kind}"
        for kind, n in counts.items()
    )
    host = sweep.environment.get("host", "") if sweep else socket.gethostname()
    names = [suite, sweep.sweep_id if sweep else "", host and f"on {host}"]
    head = [f"*Kernel sweep: {tally}*", f"`{safe(' '.join(filter(None, names)))}`", "```"]
    if culprit:
        head.insert(1, f"Commit `{safe(culprit.label)}`")
    foot = ["```"]
    foot += [f"Cause: `{safe(cause)}`" for cause in _causes(news, sweep)]
    if changed := _differences(sweep):
        foot.append(f"Changed since the baseline: `{safe(changed)}`")
    if standing:
        foot.append(f"Posted earlier and still open: {standing}")
    if address := _address(link, redact):
        foot.append(f"<{address}|Open it in MLflow>")
    elif sweep:
        foot.append(f"In full: `orchestrator report {safe(sweep.sweep_id)} --html report.html`")

    lines = [line for item in news for line in redact(item.text).splitlines()] or ["no cases"]
    pool = MAX_CHARACTERS - len("\n".join([LATE, *head, *foot, f"... and {len(lines)} more", ""]))
    if culprit and len(lines) > _MOST_FOR_A_CULPRIT:
        lines[_MOST_FOR_A_CULPRIT:] = [f"... and {len(lines) - _MOST_FOR_A_CULPRIT} more"]
    body: list[str] = []
    for line in map(_inert, lines):
        pool -= len(line) + 1
        if pool < 0:
            body.append(f"... and {len(lines) - len(body)} more")
            break
        body.append(line)
    return "\n".join([*head, *body, *foot])


def in_short(text: str, sweep_id: str | None) -> str:
    """For a webhook that rejects a `message`. It holds none of the user's text."""
    headline = text.removeprefix(LATE).partition("\n")[0]
    where = f"`orchestrator report {_inert(sweep_id)}`" if sweep_id else "the sweep's log"
    return f"{headline}\nThe webhook rejected the full message. See {where}."


def _inert(text: str) -> str:
    """One bounded line, for use between backticks."""
    text = re.sub(r"[^\S ]", " ", printable(text[: 2 * _MAX_LINE])).replace("`", "'")
    text = html.escape(_ACTIVE.sub(rf"\g<0>{_INVISIBLE_SPACE}", text), quote=False)
    return text if len(text) <= _MAX_LINE else re.sub(r"&\w*$", "", text[:_MAX_LINE]) + "..."


def _causes(news: list[Item], sweep: Sweep | None) -> list[str]:
    """What no commit explains."""
    told = {(item.subject, item.metric) for item in news}
    rows = sweep.judgement.comparisons if sweep and sweep.judgement else []
    causes = Counter(row.cause for row in rows if row.cause and (row.id, row.metric) in told)
    return [cause for cause, _ in causes.most_common(_COMMONEST_CAUSES)]


def _differences(sweep: Sweep | None) -> str:
    found = sweep.judgement.differences if sweep and sweep.judgement else []
    named = [f"{d.key} {d.base or 'none'} -> {d.head or 'none'}" for d in found[:_MOST_DIFFERENCES]]
    more = len(found) - len(named)
    if more:
        named.append(f"and {more} more")
    return ", ".join(named)


def _address(link: str | None, redact: Callable[[str], str]) -> str | None:
    if not link or not link.startswith(("http://", "https://")) or redact(link) != link:
        return None
    address = html.escape(urllib.parse.quote(link, safe=":/?#[]&=%"), quote=False)
    return address if len(address) <= _MAX_LINK else None
