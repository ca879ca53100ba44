"""Nights are written straight into the journal, with the verdict that each test needs."""

import base64
import io
import itertools
import logging
import re
import socket
import ssl
import subprocess
import threading
import time

import pytest

from orchestrator.errors import UsageError
from orchestrator.model.notes import Acceptance
from orchestrator.model.results import CaseResult, Sweep
from orchestrator.model.verdicts import Comparison, Difference, Judgement, Side
from orchestrator.notify import delivery
from orchestrator.notify.message import MAX_CHARACTERS, suite_of
from orchestrator.notify.webhook import check_webhook, notify
from orchestrator.store.archive import Archive
from orchestrator.store.journal import Journal
from orchestrator.store.reading import read_sweep
from orchestrator.tracking.location import Tracking
from orchestrator.tracking.remote import MlflowRemote
from orchestrator_backends.common.redact import Redactor
from orchestrator_backends.protocol import Outcome, StepResult
from tests.judge.test_abridgement import shorten

BASE = 100.0
SAME, SLOWER, UNCLEAR = ("same", BASE), ("slower", 120.0), ("unclear", 118.0)
UNMEASURED = ("unclear", 130.0)
_NUMBERS = itertools.count()


def stored(
    home, cases, suite="nightly", reason="it went wrong", experiment=False, edited=False, **judged
):
    """`cases` gives each variant a status, or a verdict and its latency."""
    results, rows = [], []
    for variant, state in cases.items():
        names = (f"gemm/{variant}/n=8/cuda@h100", "gemm", variant, {"n": 8}, "cuda", "h100")
        if isinstance(state, str):
            results.append(CaseResult(*names, "node", state, reason))
            continue
        verdict, value = state
        trials = [StepResult(samples={"latency_us": [value]})]
        results.append(CaseResult(*names, "node", "ok", trials=trials))
        change = value / BASE - 1
        numbers = (change, change - 0.01, change + 0.01, BASE, value)
        rows.append(Comparison(*names, "latency_us", verdict, *numbers, status="ok"))
        if state == UNMEASURED:
            rows[-1].status, rows[-1].reason, rows[-1].unconfirmed = "lost", "it read slower", True
    command = f"orchestrator sweep +suite={suite}"
    sweep = Sweep(f"night-{next(_NUMBERS)}", time.time(), command, {"host": "head"}, results)
    sweep.experiment, sweep.overrides = experiment, [f"+suite={suite}"]
    sweep.position = Archive(home).next_position(sweep.started_at)
    if edited:
        sweep.environment["git_dirty"] = "true"
    journal = Journal(home, sweep, Redactor())
    for result in results[:3]:
        journal.add(result, Outcome("node"))
    sides = Side("recent"), Side("this")
    journal.add_judgement(
        Judgement("sweep", *sides, rows, [Difference("triton", "3.1", "3.2")], **judged)
    )
    journal.finish()
    return read_sweep(journal.folder)


@pytest.fixture
def archive(tmp_path):
    return Archive(tmp_path, None)


@pytest.fixture
def night(archive, webhook):
    """Stores a sweep, and returns what the webhook took for it."""

    def run(suite="nightly", **cases):
        line = notify("ALERTS", stored(archive.home, cases, suite), archive)
        assert "Nothing could be posted" not in (line or "")
        return webhook.take()

    return run


def test_a_suspect_that_could_not_be_measured_again_is_news_once(night):
    assert night(a="lost", b=SAME)
    assert "gemm/a/n=8/cuda@h100  lost: it read slower" in night(a=UNMEASURED)[0]
    assert [night(a=UNMEASURED) for _ in range(3)] == [[]] * 3
    night(a=SAME)
    assert night(a=UNMEASURED)


def test_a_post_says_what_got_worse_by_how_much_and_what_changed(archive, webhook):
    sweep = stored(archive.home, {"a": SLOWER, "b": "wrong", "c": SAME, "d": "lost"})
    line = notify("ALERTS", sweep, archive, link="http://mlflow.example/#/runs/1?a=b&c=d")
    assert line == "Posted 1 message to the webhook in ALERTS."
    assert webhook.take()[0].splitlines() == [
        "*Kernel sweep: 1 broken, 1 slower, 1 without a result*",
        f"`nightly {sweep.sweep_id} on head`",
        "```",
        "gemm/b/n=8/cuda@h100  wrong: it went wrong",
        "gemm/a/n=8/cuda@h100  latency 100 us -&gt; 120 us +20.0% [+19.0, +21.0]",
        "gemm/d/n=8/cuda@h100  lost: it went wrong",
        "```",
        "Changed since the baseline: `triton 3.1 -&gt; 3.2`",
        "<http://mlflow.example/#/runs/1?a=b&amp;c=d|Open it in MLflow>",
    ]


@pytest.mark.parametrize(
    ("nights", "posted"),
    [
        ([SAME, UNCLEAR, ("faster", 50.0)], []),
        ([SLOWER, SLOWER, SLOWER], [0]),
        ([SLOWER, SAME, SLOWER, SLOWER], [0, 2]),
        ([SLOWER, UNCLEAR, SLOWER], [0]),
        ([SLOWER, "skipped", SLOWER], [0]),
        ([SLOWER, ("slower", 125.0), ("slower", 200.0), ("slower", 201.0)], [0, 2]),
        ([SLOWER, "crashed", SLOWER], [0, 1]),
        (["wrong", "crashed", "skipped", "wrong", SAME, "wrong"], [0, 5]),
        (["lost", "lost", SAME, "lost"], [0, 3]),
    ],
)
def test_a_thing_is_posted_once_until_it_has_recovered(night, nights, posted):
    assert [i for i, state in enumerate(nights) if night(a=state, steady=SAME)] == posted


def test_a_recovery_that_the_abridged_history_left_out_still_counts(
    night, tmp_path, webhook, monkeypatch
):
    shorten(monkeypatch, recent=1, level=1, unabridged=1)
    assert night(a="wrong")
    stored(tmp_path, {"a": SAME}, edited=True)
    others = [stored(tmp_path, {"b": SAME}, "other") for _ in range(3)]
    Archive(tmp_path).renew_abridged(others[-1].sweep_id)
    notify("ALERTS", stored(tmp_path, {"a": "wrong"}), Archive(tmp_path))
    assert webhook.take()


def test_only_the_new_case_is_named(night):
    night(a=SLOWER, b=SAME)
    (text,) = night(a=SLOWER, b=SLOWER)
    assert "gemm/b" in text and "gemm/a" not in text and "still open: 1" in text


def test_what_was_accepted_is_posted_when_it_comes_back(night, archive):
    night(a=SLOWER, b=SLOWER)
    accepted = {"gemm/a/n=8/cuda@h100": ["latency_us"], "gemm/b/n=8/cuda@h100": ["compile_s"]}
    archive.add(Acceptance(archive.resolve("latest").sweep_id, accepted, "me", "why", time.time()))
    (text,) = night(a=SLOWER, b=SLOWER)
    assert "gemm/a" in text and "gemm/b" not in text
    assert not night(a=SLOWER, b=SLOWER)


def test_a_post_from_a_clock_that_ran_ahead_silences_nothing(night, archive, monkeypatch):
    now = time.time
    with monkeypatch.context() as patched:
        patched.setattr(time, "time", lambda: now() + 3e7)
        assert night(a=SLOWER)
    assert [bool(night(a=state)) for state in (SLOWER, SAME, SLOWER)] == [False, False, True]
    archive.add(Acceptance("s", {"gemm/a/n=8/cuda@h100": ["latency_us"]}, "me", "why", now()))
    assert night(a=SLOWER)


def test_a_history_that_cannot_be_read_is_news_once(archive, webhook):
    def posted(lacks_history):
        notify("ALERTS", stored(archive.home, {"a": SAME}, lacks_history=lacks_history), archive)
        return "its history could not be read" in "".join(webhook.take())

    assert [posted(lacks) for lacks in (True, True, False, True)] == [True, False, False, True]


def test_sweeps_that_told_nobody_do_not_silence_the_nightly(night, archive, webhook):
    stored(archive.home, {"a": SLOWER})
    experiment = stored(archive.home, {"a": SLOWER}, experiment=True)
    assert "experiment" in notify("ALERTS", experiment, archive) and not webhook.requests
    assert night(a=SLOWER)
    stored(archive.home, {"a": SAME}, experiment=True)
    assert not night(a=SLOWER)


def test_each_webhook_is_told(archive, webhook, monkeypatch):
    monkeypatch.setenv("OTHER", webhook.url)
    for variable in ("ALERTS", "OTHER"):
        notify(variable, stored(archive.home, {"a": SLOWER}), archive)
    assert len(webhook.take()) == 2


def test_a_resumed_sweep_posts_only_what_it_added(archive, webhook):
    sweep = stored(archive.home, {"a": SLOWER, "b": "planned"})
    for status in ("planned", "planned", "crashed", "crashed"):
        sweep.cases[1].status = status
        notify("ALERTS", sweep, archive)
    first, second = webhook.take()
    assert "gemm/a" in first and "gemm/b" in second and "gemm/a" not in second


def test_nothing_ran_is_posted_once_for_each_suite(night, archive, webhook, monkeypatch):
    (text,) = night(a="skipped", b="skipped", c="lost")
    assert "nothing ran" in text and "2 skipped: it went wrong" in text
    assert not night("smoke", a=SAME)
    assert not night(a="lost")
    assert night("smoke", a="lost")
    assert not night(a=SAME)
    for _ in range(2):
        notify("ALERTS", None, archive, error="the cluster is down", overrides=["+suite=nightly"])
    (text,) = webhook.take()
    assert "nothing ran" in text and "the cluster is down" in text


@pytest.mark.parametrize(
    ("overrides", "suite"),
    [
        (["+suite=nightly", "gate=true"], "nightly"),
        (["suite=pr", "+suite='every night'"], "every night"),
        (["+suite=nightly", "backend.env.FLAGS=--suite=fast"], "nightly"),
        (["backend.suite=fast", "shape.n=range("], ""),
        (["suite=null"], ""),
        (["suite"], ""),
    ],
)
def test_the_suite_is_the_one_that_the_overrides_choose(overrides, suite):
    assert suite_of(overrides) == suite


def test_a_failed_post_is_sent_by_the_next_sweep_even_if_all_is_well(night, webhook):
    webhook.answers = [503] * 6
    assert not night(a=SLOWER) and not night(a=SLOWER)
    (text,) = night(a=SAME)
    assert "Delayed" in text and "+20.0%" in text
    assert not night(a=SAME)


@pytest.mark.parametrize("status", [400, 413])
def test_a_rejected_message_is_told_in_short_and_once(night, webhook, status):
    webhook.answers = [status]
    (text,) = night(a=SLOWER)
    assert text.startswith("*Kernel sweep: 1 slower*") and "orchestrator report night-" in text
    assert "gemm" not in text and not night(a=SLOWER)


def test_an_old_message_that_is_rejected_holds_up_no_new_one_and_is_never_dropped(night, webhook):
    webhook.answers = [400, 400, 200, 400, 400]
    assert not night(a=SLOWER)
    (text,) = night(a=SLOWER, b="wrong")
    assert "gemm/b" in text
    webhook.answers = [400]
    (text,) = night(a=SLOWER, b="wrong")
    assert text.startswith("*Kernel sweep: 1 slower*")


def test_the_longest_message_fits_discord_even_when_it_is_late(archive, webhook):
    long = "é" * 5000
    cases = {f"v{i}": "crashed" for i in range(200)}
    sweep = stored(archive.home, cases, suite="s" * 5000, reason="x")
    sweep.judgement.differences = [Difference("torch", long, long)]
    webhook.answers = [404]
    for _ in range(2):
        notify("ALERTS", sweep, archive, link=f"https://mlflow.example/{'x' * 470}")
    (text,) = webhook.take()
    assert text.startswith("_Delayed") and "gemm/v0" in text and "Open it" in text
    assert 1900 < len(text) <= 2000


def test_a_busy_server_is_asked_again(night, webhook):
    webhook.answers = [429, 500]
    assert len(night(a=SLOWER)) == 1


def test_a_wait_that_would_pass_the_deadline_is_not_begun(archive, webhook):
    def come_back_tomorrow(handler):
        handler.send_response(429)
        handler.send_header("Retry-After", "86400")
        handler.end_headers()

    webhook.answers = [come_back_tomorrow]
    line = notify("ALERTS", stored(archive.home, {"a": SLOWER}), archive)
    assert "it answered 429" in line and len(webhook.requests) == 1


def test_a_private_authority_is_trusted_once_it_is_named(archive, webhook, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    words = "req -x509 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    make = ["openssl", *words.split(), "-keyout", key, "-out", certificate]
    subprocess.run(make, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    webhook.socket = context.wrap_socket(webhook.socket, server_side=True)
    monkeypatch.setenv("ALERTS", webhook.url.replace("http:", "https:"))
    sweep = stored(archive.home, {"a": SLOWER})
    assert "set SSL_CERT_FILE" in notify("ALERTS", sweep, archive)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert notify("ALERTS", sweep, archive).startswith("Posted 1")


def test_a_proxy_is_used(night, webhook, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{webhook.server_port}")
    monkeypatch.setenv("no_proxy", "")
    assert night(a=SLOWER)
    assert webhook.requests[0][0] == webhook.url  # only a proxy is told the host


def test_no_password_from_netrc_is_sent(night, webhook, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login me password hunter22\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert night(a=SLOWER)
    assert "Authorization" not in webhook.requests[0][1]


def _garbage(handler):
    handler.wfile.write(f"no status line for {handler.path}\r\n".encode())


@pytest.mark.parametrize("answer", [301, 302, 307, 308, 403, 404, _garbage])
def test_a_refusal_is_reported_without_the_url_and_no_redirect_is_followed(
    archive, webhook, answer
):
    webhook.answers = [answer]
    line = notify("ALERTS", stored(archive.home, {"a": SLOWER}), archive)
    assert line.startswith("Cannot post") and "secret" not in line and "127.0.0.1" not in line
    assert [path for path, _ in webhook.requests] == [webhook.secret]
    files = [path for path in archive.home.rglob("*") if path.is_file()]
    assert not any(webhook.secret.encode() in path.read_bytes() for path in files)


def test_a_server_that_is_down_is_reported(archive, webhook, monkeypatch):
    log = io.StringIO()
    monkeypatch.setattr(logging.root, "handlers", [logging.StreamHandler(log)])
    monkeypatch.setattr(delivery, "_PAUSE_S", 0)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("ALERTS", f"http://127.0.0.1:{closed.getsockname()[1]}/secret")
        line = notify("ALERTS", stored(archive.home, {"a": SLOWER}), archive)
    assert "refused" in line and "secret" not in line + log.getvalue()


@pytest.mark.slow
def test_a_server_that_never_finishes_its_answer_is_given_up(archive, webhook, monkeypatch):
    given_up = threading.Event()

    def trickle(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nSlow: ")
        while not given_up.wait(0.05):
            handler.wfile.write(b"x")

    webhook.answers = [trickle]
    monkeypatch.setattr("orchestrator.notify.webhook.PATIENCE_S", 0.5)
    line = notify("ALERTS", stored(archive.home, {"a": SLOWER}), archive)
    given_up.set()
    assert "in time" in line and archive.posts()[0].unsent


def test_credentials_in_the_url_become_a_header(night, webhook, monkeypatch):
    monkeypatch.setenv("ALERTS", webhook.url.replace("//", "//me:p%40ss%E2%82%AC@"))
    assert night(a=SLOWER)
    assert (
        webhook.requests[0][1]["Authorization"]
        == f"Basic {base64.b64encode('me:p@ss€'.encode()).decode()}"
    )


def test_users_text_cannot_mention_link_or_leave_its_block(archive, webhook):
    text = "``` <!channel> <@U1> @here x@everyone #general <https://a.example|b> www.b.org \x1b[1m"
    sweep = stored(archive.home, {text: "wrong"}, "`@here", reason=f"{webhook.url} {text}")
    notify("ALERTS", sweep, archive, link="javascript:alert(1)")
    (posted,) = webhook.take()
    assert posted.count("```") == 2 and "[redacted]" in posted and "&lt;!channel&gt;" in posted
    assert not re.search(r"[<>\x1b]|@(here|everyone|U1)|#general|://|\.(org|example)", posted)
    assert "secret" not in posted


@pytest.mark.slow
def test_a_post_has_a_bounded_size_and_counts_the_rest(archive, webhook):
    cases = {f"v{i}": "crashed" for i in range(2000)}
    for _ in range(2):
        notify("ALERTS", stored(archive.home, cases, reason="<&>" * 500), archive)
    (text,) = webhook.take()
    assert len(text) <= MAX_CHARACTERS
    assert "2000 broken" in text and f"and {2000 - text.count('gemm/')} more" in text


def test_it_posts_when_the_state_folder_cannot_be_written(webhook, tmp_path):
    (tmp_path / "file").touch()
    line = notify("ALERTS", None, Archive(tmp_path / "file" / "home", None), error="no home")
    assert len(webhook.take()) == 1 and line.startswith("Posted")


@pytest.mark.parametrize(
    "value",
    [None, " ", "hush", "file:///hush", "https:///hush", "https://a/hush b", "http://a:hush/x"],
)
def test_a_variable_that_holds_no_url_is_refused_without_quoting_it(monkeypatch, value):
    monkeypatch.delenv("ALERTS", raising=False)
    if value:
        monkeypatch.setenv("ALERTS", value)
    with pytest.raises(UsageError, match="ALERTS") as caught:
        check_webhook("ALERTS")
    assert "hush" not in str(caught.value)


@pytest.mark.slow
@pytest.mark.usefixtures("no_children")
def test_new_pods_remember_through_mlflow(tmp_path, webhook, database_file):
    def pod(name):
        home = tmp_path / name
        tracking = Tracking.locate(f"sqlite:///{database_file}", "kernels", home)
        sweep = stored(home, {"a": SLOWER})
        notify("ALERTS", sweep, Archive(home, MlflowRemote(tracking)))
        return webhook.take()

    webhook.answers = [404]
    assert not pod("first")
    assert len(pod("second")) == 1
    assert not pod("third")
