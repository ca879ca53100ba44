"""The text of a post, in Slack's markup. Users' text in it can neither mention nor link."""

import html
import re
import socket
import urllib.parse
from collections import Counter
from collections.abc import Callable

from orchestrator._results import Sweep
from orchestrator.report._text import printable
from orchestrator.schedule._news import NOTHING_RAN, Item, suite_of

# Slack splits a message of over 4,000 characters, which would cut a code block in two.
MAX_CHARACTERS = 3500
_MAX_LINE = 300
_MAX_LINK = 500
_MOST_DIFFERENCES = 3
_INVISIBLE_SPACE = "\u200b"
# Where chat servers find a mention, a channel, a URL or a domain in plain text. `cuda@h100`
# and `1.5` are left whole, so that an id can be pasted.
_ACTIVE = re.compile(
    r"(?<![A-Za-z0-9])[@#~](?=\w)|@(?=here|channel|everyone|all)|:(?=//)|(?<=\w)\.(?=[^\W\d_]{2})",
    re.IGNORECASE,
)


def message(
    news: list[Item],
    standing: int,
    command: str,
    sweep: Sweep | None,
    link: str | None,
    redact: Callable[[str], str],
) -> str:
    """`standing` counts what was posted before and still holds."""

    def safe(text: str) -> str:
        return _inert(redact(text))

    counts = Counter(item.kind for item in news)
    tally = ", ".join(kind if kind == NOTHING_RAN else f"{n} {kind}" for kind, n in counts.items())
    host = sweep.environment.get("host", "") if sweep else socket.gethostname()
    names = [suite_of(command), sweep.sweep_id if sweep else "", host and f"on {host}"]
    head = [f"*Kernel sweep: {tally}*", f"`{safe(' '.join(filter(None, names)))}`", "```"]
    foot = ["```"]
    if changed := _differences(sweep):
        foot.append(f"Changed since the baseline: `{safe(changed)}`")
    if standing:
        foot.append(f"Posted earlier and still open: {standing}")
    if address := _address(link, redact):
        foot.append(f"<{address}|Open it in MLflow>")
    elif sweep:
        foot.append(f"In full: `orchestrator report {safe(sweep.sweep_id)} --html report.html`")

    lines = [line for item in news for line in redact(item.text).splitlines()] or ["no cases"]
    room = MAX_CHARACTERS - len("\n".join([*head, *foot, f"... and {len(lines)} more", ""]))
    body: list[str] = []
    for line in map(_inert, lines):
        if (room := room - len(line) - 1) < 0:
            body.append(f"... and {len(lines) - len(body)} more")
            break
        body.append(line)
    return "\n".join([*head, *body, *foot])


def _inert(text: str) -> str:
    """One bounded line, for use between backticks."""
    text = re.sub(r"[^\S ]", " ", printable(text[: 2 * _MAX_LINE])).replace("`", "'")
    text = html.escape(_ACTIVE.sub(rf"\g<0>{_INVISIBLE_SPACE}", text), quote=False)
    return text if len(text) <= _MAX_LINE else re.sub(r"&\w*$", "", text[:_MAX_LINE]) + "..."


def _differences(sweep: Sweep | None) -> str:
    found = sweep.judgement.differences if sweep and sweep.judgement else []
    named = [f"{d.key} {d.base or 'none'} -> {d.head or 'none'}" for d in found[:_MOST_DIFFERENCES]]
    more = len(found) - len(named)
    return ", ".join(named) + (f", and {more} more" if more else "")


def _address(link: str | None, redact: Callable[[str], str]) -> str | None:
    if not link or not link.startswith(("http://", "https://")) or redact(link) != link:
        return None
    address = html.escape(urllib.parse.quote(link, safe=":/?#[]&=%"), quote=False)
    return address if len(address) <= _MAX_LINK else None
