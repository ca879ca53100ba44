"""What a person sees in MLflow's own pages, at the links that are printed."""

import io
import re
import time
from types import SimpleNamespace

import pytest
from rich.console import Console

from orchestrator.report import wording
from orchestrator.store.archive import Archive
from orchestrator.store.folders import sweep_folders
from orchestrator.store.reading import read_sweep
from orchestrator.tracking.location import Tracking
from orchestrator.tracking.mlflow_store import MlflowStore
from orchestrator.tracking.terminal import print_tour, print_upload
from orchestrator.tracking.uploader import upload_now
from orchestrator.workflows.outputs import store_report
from orchestrator.workflows.request import Listener
from tests.browser import open_tab
from tests.scripted import ScriptedExecutor, write_project
from tests.store import made
from tests.tracking import stored
from tests.workflows.repository import commit

pytestmark = [pytest.mark.slow, pytest.mark.deployment]

# The second is what MLflow's Assistant leaves of the first, until it is closed.
LAPTOP, BESIDE_ASSISTANT = {"width": 1440, "height": 900}, {"width": 1070, "height": 900}
MARKUP = "<img src=x onerror=alert(1)>|[click](http://127.0.0.1/x)"
# More than the ten runs that MLflow charts by itself, and with metrics that sort before latency.
STAGES = {f"compile_stage_{number}_s": 0.1 for number in range(6)}
LONG_SHAPE = {"dtype": "bfloat16", "batch": 16, "heads": 32}
# For each night: the speed of the code, and how many times slower the machine first runs it.
NIGHTS = [(400, 2.2), (400, 1.0), (400, 1.6), (756, 0.98)]


def printed(show):
    screen = io.StringIO()
    show(Console(file=screen))
    return dict(re.findall(r"(\w+): +(http\S+)", screen.getvalue()))


@pytest.fixture(scope="module")
def links(server, tmp_path_factory):
    """Those that `ui` prints."""
    home = tmp_path_factory.mktemp("home")
    fused, other = made.case("fused", 66.75, "h100"), made.case("fused", 108.5, "a100")
    bad, slow = made.case(MARKUP, status="wrong"), made.case("fused", 9000.5)
    sized = [made.case("staged", 10.0 + n, "h100", n) for n in range(9)]
    for case in (fused, other, bad, slow, *sized):
        case.shape = LONG_SHAPE | case.shape
    fused.metrics |= STAGES | {"startup_us": 1234.5, "compile_s": 2.25}
    rows = [made.row(fused, "slower", 0.1), made.row(bad, "broken", metric="status")]
    rows[1].cause = MARKUP
    head = made.sweep(home, 5, [fused], rows[:1], kind="ab", environment={"side": "head"})
    cases, rows = [fused, other, bad, slow, *sized], [*rows, made.row(other, "same", 0.0)]
    folders = [head, made.sweep(home, 0), made.sweep(home, 7, cases, rows)]
    store_report(folders[-1], read_sweep(folders[-1]), Archive(home, None), Listener())
    tracking = Tracking.locate(server.uri, "seen", home)
    store = MlflowStore(tracking)
    for folder in folders:
        store.upload(folder)
    newest = upload_now(tracking, [], [])
    return printed(lambda console: print_tour(console, tracking.address, newest))


@pytest.fixture
def noisy(verb, tmp_path, tracking, monkeypatch, no_children):
    """The last night reads faster than the first, 741 us against 880, and its code is slower."""
    executor, commits = ScriptedExecutor(), []
    monkeypatch.setattr("orchestrator.run.executor.open_executor", executor.open)
    for day, (speed, machine) in enumerate(NIGHTS):
        clock = SimpleNamespace(time=lambda day=day: time.time() - 86400 * (len(NIGHTS) - day))
        monkeypatch.setattr("orchestrator.workflows.recorder.time", clock)

        def vary(case, machine=machine):
            executor.machine = 1.25 if case.base else machine

        executor.before = vary
        for step in (400, speed, speed):
            write_project(tmp_path, comment=len(commits), fused=step)
            commits.append(commit(tmp_path, f"step {len(commits)} {MARKUP}"))
        verb("sweep", "+kernel=nap", "backend=cpu", "tracking=off")
    folders = sweep_folders(tmp_path / ".orchestrator")
    folders.sort(key=lambda folder: read_sweep(folder).started_at)
    uploaded = upload_now(tracking, folders, [])
    links = printed(lambda console: print_upload(console, tracking, uploaded, "ui", "sync"))
    return links, read_sweep(folders[-1]), commits


@pytest.fixture(scope="module")
def page(browser, server):
    """One for all the tests, since loading MLflow's scripts is most of their time."""
    opened = open_tab(browser, viewport=LAPTOP).page
    opened.goto(server.uri)
    opened.get_by_role("button", name="Close", exact=True).click()  # the Assistant, as `ui` says
    return opened


@pytest.fixture
def expect(page):
    from playwright.sync_api import expect

    return expect


def follow(page, name):
    page.goto(page.get_by_role("link", name=name).last.evaluate("link => link.href"))


def first_chart(page):
    return page.get_by_test_id("experiment-view-compare-runs-card").first


def plotted(page):
    """Each line of the page's chart, as its values. MLflow draws some twice, for hovering."""
    page.locator(".js-plotly-plot .scatterlayer .point").first.wait_for()
    lines = page.locator(".js-plotly-plot").evaluate("plot => plot.data.map(line => line.y)")
    return [list(line) for line in dict.fromkeys(map(tuple, lines)) if line]


def cell(row, column):
    return row.locator(f"[col-id='{column}']")


def test_the_verdict_is_on_a_laptops_first_screen_and_names_stay_text(page, expect, links):
    page.goto(links["MLflow"])
    for size in (BESIDE_ASSISTANT, LAPTOP):
        page.set_viewport_size(size)
        expect(page.get_by_role("heading", name="Failed: 1 broken, 1 slower")).to_be_in_viewport()
    expect(page.locator("li code", has_text=f"k/{MARKUP}/n=64/cpu")).to_be_in_viewport()
    expect(page.locator("li li", has_text="Cause:")).to_contain_text(MARKUP)
    assert page.locator("img[src=x], a[href$='/x']").count() == 0


def test_the_servers_own_address_says_what_to_press(page, expect, links, server):
    page.goto(server.uri)
    expect(page.get_by_role("row").filter(has_text="seen")).to_contain_text("Press Model training")
    page.get_by_role("link", name="seen", exact=True).click()
    page.get_by_text("Model training", exact=True).click()
    page.get_by_role("button", name="Views").click()
    expect(page.get_by_text("Newest sweep")).to_be_visible()
    page.keyboard.press("Escape")


def test_the_report_works_inside_the_artifact_frame(page, expect, links):
    page.goto(links["report"])
    frame = page.frame_locator("iframe").first
    expect(frame.locator("h1")).to_contain_text("1 broken, 1 slower")
    expect(frame.locator("#cases tbody tr").filter(has_text="a100").first).to_be_visible()


def test_the_tables_open_with_verdicts_numbers_and_whole_names(page, expect, links):
    page.goto(links["cases"])
    row = page.get_by_role("row").filter(has_text="66.75")
    expect(cell(row, "tags.`verdict`")).to_have_text("slower")
    expect(cell(row, "metrics.`after.startup_us`")).to_have_text("1234.5")
    expect(cell(row, "metrics.`after.compile_s`")).to_have_text("2.25")
    name = page.get_by_role("link", name="k/staged n=8 cuda@h100 09-28 14:13 7777777", exact=True)
    expect(name).to_be_in_viewport(ratio=1)
    expect(page.get_by_text("14 matching runs")).to_be_visible()
    page.goto(links["sweeps"])
    expect(page.get_by_role("row").filter(has_text="1 broken").last).to_contain_text("failed")
    expect(page.get_by_text("2 matching runs")).to_be_visible()


def test_charts_open_on_latency_with_every_run(page, expect, links):
    page.goto(links["ab"])
    expect(
        page.get_by_role("heading", name=re.compile("^Failed: 1 slower.* ab head"))
    ).to_be_visible()
    page.goto(links["charts"])
    expect(first_chart(page)).to_contain_text("charts/latency_us")
    expect(first_chart(page).locator(".bartext")).to_have_count(12)
    expect(first_chart(page).locator(".bartext", has_text="9000.50")).to_be_attached()


def test_this_kernel_across_chips(page, expect, links):
    page.goto(links["cases"])
    follow(page, "k/fused n=64 cuda@a100")
    follow(page, "across chips")
    expect(first_chart(page).locator(".bartext")).to_have_text(["9000.50", "108.50", "66.75"])


def test_on_a_noisy_history_every_number_is_the_verdicts_own(page, expect, noisy, tracking):
    links, sweep, commits = noisy
    row, guilty = sweep.judgement.comparisons[0], commits[-2]
    assert (row.verdict, row.method, row.first_bad) == ("slower", "paired", guilty)
    assert sweep.cases[0].metrics["latency_us"] < 0.9 * NIGHTS[0][0] * NIGHTS[0][1]
    sides = pytest.approx([row.base, row.head], rel=1e-5)

    page.goto(links["MLflow"])
    expect(page.get_by_role("heading", name=f"since {guilty[:7]}")).to_be_in_viewport()
    item = page.locator("li", has_text=row.id)
    expect(item).to_contain_text(f"{wording.before(row)} → {wording.after(row)}")
    expect(item).to_contain_text(f'{guilty[:10]} "step 10 {MARKUP}" by A')
    assert page.locator("img[src=x], a[href$='/x']").count() == 0

    follow(page, "side by side")
    assert page.url == links["worst"]
    assert plotted(page) == [sides]

    page.goto(links["MLflow"])
    follow(page, "over time")
    [levels] = plotted(page)
    assert [levels[0], levels[-1]] == sides
    assert levels[1:-1] == pytest.approx([row.base] * 2, rel=0.01)
    times_ms = page.locator(".js-plotly-plot").evaluate("plot => plot.data[0].x")
    assert (len(times_ms), times_ms[-1]) == (len(NIGHTS), int(1000 * sweep.started_at))

    page.goto(links["MLflow"])
    follow(page, "by commit")
    for nightly in commits[2::3]:
        expect(page.get_by_role("link", name=nightly[:7])).to_be_attached()
    page.wait_for_function(
        "document.querySelector('.js-plotly-plot')?.data.some(line => line.y.at(-1) > 150)"
    )
    steepest = max(plotted(page), key=max)
    assert steepest == pytest.approx([100, 100 * (1 + row.change)], rel=0.01)

    page.goto(links["cases"])
    found = page.get_by_role("row").filter(has=cell(page, "tags.`verdict`").get_by_text("slower"))
    shown = [
        cell(found, f"metrics.`{side}.latency_us`").inner_text() for side in ("before", "after")
    ]
    assert list(map(float, shown)) == sides
    client = stored.client_of(tracking.uri)
    experiment = client.get_experiment_by_name(tracking.experiment).experiment_id
    for where in (f"tags.first_bad = '{guilty}'", f"tags.culprits LIKE '%{guilty[:7]}%step 10%'"):
        kinds = [run.data.tags["kind"] for run in client.search_runs([experiment], where)]
        assert sorted(kinds) == ["case", "sweep"]
