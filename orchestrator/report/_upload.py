"""Where a sweep can be seen in MLflow, or why it is not there."""

from rich.console import Console

from orchestrator.report._text import say
from orchestrator.store._links import Links
from orchestrator.store._tracking import Tracking
from orchestrator.store._uploader import Receipt


def sweep_link(tracking: Tracking, receipt: Receipt) -> str | None:
    """The one page to send a person to. None unless a server has the sweep."""
    if not (tracking.uri.startswith("http") and receipt.experiment_id and receipt.run_id):
        return None
    links = Links(receipt.experiment_id, tracking.address)
    return links.report(receipt.run_id) if receipt.has_report else links.run(receipt.run_id)


def print_links(console: Console, server: str, receipt: Receipt) -> None:
    assert receipt.experiment_id
    links, run_id = Links(receipt.experiment_id, server), receipt.run_id
    say(console, f"MLflow: {links.run(run_id) if run_id else links.sweeps()}")
    views = {
        "report:": run_id and receipt.has_report and links.report(run_id),
        "worst:": len(receipt.worst_runs) > 1 and links.side_by_side(receipt.worst_runs),
        "cases:": not receipt.is_ab and links.cases(),
        "sweeps:": not receipt.is_ab and run_id and links.sweeps(),
    }
    for name, link in views.items():
        if link:
            say(console, f"    {name:<8}{link}")


def print_upload(
    console: Console, tracking: Tracking, receipt: Receipt, ui: str, sync: str
) -> None:
    if receipt.error or not receipt.experiment_id:
        say(console, f"MLflow does not have this sweep: {receipt.error}", "yellow")
        say(console, f"Nothing is lost. Upload it later with: {sync}")
    elif tracking.uri.startswith("http"):
        print_links(console, tracking.address, receipt)
    else:
        say(console, f"Open them in MLflow: {ui}")
