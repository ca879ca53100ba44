"""Posts what is new about a sweep, once."""

import contextlib
import math
import os
import time
import urllib.parse
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import filelock

from orchestrator.config.invocation import key_and_value
from orchestrator.config.schema import TrackingConfig
from orchestrator.errors import UsageError
from orchestrator.model.notes import Post, order_of
from orchestrator.model.results import Sweep
from orchestrator.model.summary import Summary
from orchestrator.notify.dedupe import PostHistory, shows_recoveries
from orchestrator.notify.delivery import Rejected, Undelivered, deliver, webhook_url
from orchestrator.notify.message import (
    LATE,
    NOTHING_RAN,
    Item,
    by_culprit,
    in_short,
    items_of,
    message,
    suite_of,
    with_culprits,
)
from orchestrator.paths import create_home, home
from orchestrator.report.text import counted
from orchestrator.store.archive import Archive
from orchestrator.store.repositories import Checkout
from orchestrator.tracking.location import Tracking
from orchestrator.tracking.remote import MlflowRemote
from orchestrator_backends.common.redact import Redactor

# For all of one sweep's messages, with their retries.
PATIENCE_S = 20.0
WEBHOOK_KEY = "notify.webhook_env"


def check_webhook(variable: str) -> dict[str, str]:
    """Raises UsageError unless it holds a URL. Returns what a Redactor needs to hide that."""
    url = webhook_url(variable)
    parts = urllib.parse.urlsplit(url)
    # HTTP libraries quote the path alone, and that is the secret part.
    target = f"{parts.path}?{parts.query}" if parts.query else parts.path
    return {"WEBHOOK": url, "WEBHOOK_TARGET": target if len(target) >= 16 else ""}


def notify(
    variable: str,
    sweep: Sweep | None,
    archive: Archive,
    link: str | None = None,
    error: str | None = None,
    overrides: Sequence[str] = (),
    kind: str = NOTHING_RAN,
) -> str | None:
    """Returns a line for the terminal. Never raises: a sweep's exit code is about its kernels.

    `overrides` are those of a sweep that could not start, and `kind` is that of the `error`.
    """
    if sweep and sweep.experiment:
        return "Nothing was posted: this sweep is an experiment."
    if sweep:
        overrides = sweep.overrides
    redactor = Redactor(os.environ, {"WEBHOOK": os.environ.get(variable, "")})
    try:
        redactor = Redactor(os.environ, check_webhook(variable))
        suite = suite_of(overrides)
        items = items_of(sweep) if sweep and not error else [Item(kind, suite, error or "")]
        with _one_at_a_time(archive):
            return _notify(variable, suite, sweep, archive, link, items, redactor)
    except Exception as problem:
        return redactor.text(f"Nothing could be posted: {problem}")


def notify_bad_config(overrides: list[str], error: str) -> str | None:
    """With no config, only the overrides and the environment can name a webhook and a store."""
    typed = dict(map(key_and_value, overrides))
    variable = typed.get(WEBHOOK_KEY, "null")
    if variable == "null":
        return None
    remote = None
    with contextlib.suppress(UsageError):
        if typed.get("tracking") != "off":
            experiment = typed.get("tracking.experiment", TrackingConfig().experiment)
            remote = MlflowRemote(Tracking.locate(typed.get("tracking.uri"), experiment, home()))
    archive = Archive(home(), remote, Checkout(Path.cwd()))
    return notify(variable, None, archive, error=error, overrides=overrides)


def _notify(
    variable: str,
    suite: str,
    sweep: Sweep | None,
    archive: Archive,
    link: str | None,
    items: list[Item],
    redactor: Redactor,
) -> str | None:
    sweep_id = sweep.sweep_id if sweep else None
    posts = [post for post in archive.posts() if post.channel == variable]
    memory = PostHistory(posts, _history(archive, sweep, items, posts), archive.acceptances())
    news = [item for item in with_culprits(items, sweep) if memory.is_new(item, sweep_id)]
    standing = len(items) - len({item.bare.topic for item in news})

    latest = {post.id: post for post in posts}
    waiting = [post for post in latest.values() if post.unsent]
    queue = [replace(post, topics=[], unsent=f"{LATE}{post.unsent}") for post in waiting]
    fresh = []
    for own in by_culprit(news):
        text = message(own, standing, suite, sweep, link, redactor.text)
        topics = list(dict.fromkeys(each.topic for item in own for each in (item, item.bare)))
        fresh.append(Post(uuid.uuid4().hex, variable, sweep_id, topics, text, time.time()))
    # First, since time may run out.
    queue = fresh + queue
    if not queue:
        return f"Nothing new to post: {len(items)} posted earlier." if items else None

    sent, failure = _send(webhook_url(variable), queue)
    records = [replace(post, unsent=None, at=time.time()) for post in sent]
    records += [post for post in fresh if post not in sent]  # for the next sweep to send
    said = []
    if sent:
        said.append(f"Posted {counted(len(sent), 'message')} to the webhook in {variable}.")
    if len(sent) < len(queue):
        said.append(f"Cannot post to the webhook in {variable}: {failure}.")
        said.append(f"The next sweep sends the {counted(len(queue) - len(sent), 'message')} left.")
    if problem := _remember(archive, records):
        said.append(f"Later sweeps may not know of this: {problem}")
    return redactor.text(" ".join(said))


def _history(
    archive: Archive, sweep: Sweep | None, items: list[Item], posts: list[Post]
) -> list[Summary]:
    """A sweep that told of one of these is read whole, for the level that it told.

    So is a later one that is no baseline: the abridged history has none of its cases, and it may
    show a recovery.
    """
    if not items:
        return []
    last_told = {topic: post for post in posts for topic in post.topics}
    topics = (each.topic for item in with_culprits(items, sweep) for each in (item, item.bare))
    told = list(filter(None, map(last_told.get, topics)))
    whole, headers = {post.sweep_id for post in told if post.sweep_id}, archive.headers()
    orders = [*map(order_of, told), *(each.order for each in headers if each.sweep_id in whole)]
    since = min(orders, default=math.inf)
    for each in headers:
        if each.order > since and each.why_no_baseline and shows_recoveries(each):
            whole.add(each.sweep_id)
    return archive.abridged(math.inf, whole)


def _remember(archive: Archive, posts: list[Post]) -> str | None:
    try:
        return next(filter(None, [archive.add(post) for post in posts]), None)
    except (OSError, UsageError) as error:
        return str(error)


def _send(url: str, queue: list[Post]) -> tuple[list[Post], str | None]:
    """Those that were taken, whole or in short, and why the rest were not."""
    deadline = time.monotonic() + PATIENCE_S
    sent: list[Post] = []
    for post in queue:
        try:
            try:
                deliver(url, post.unsent or "", deadline)
            except Rejected:
                deliver(url, in_short(post.unsent or "", post.sweep_id), deadline)
        except Undelivered as error:
            return sent, str(error)
        sent.append(post)
    return sent, None


@contextlib.contextmanager
def _one_at_a_time(archive: Archive) -> Iterator[None]:
    """Two sweeps may end together. Without the lock it goes on: twice is better than never."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, UsageError):
            create_home(archive.home)
            stack.enter_context(filelock.FileLock(archive.home / "webhook.lock", 3 * PATIENCE_S))
        yield
