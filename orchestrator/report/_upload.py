"""Where a sweep can be seen in MLflow, or why it is not there."""

from rich.console import Console

from orchestrator.report._text import say
from orchestrator.store._links import Links
from orchestrator.store._tracking import Tracking
from orchestrator.store._uploader import Receipt


def sweep_link(tracking: Tracking, receipt: Receipt) -> str | None:
    """The sweep's page, which leads to the other views. None unless a server has it."""
    if tracking.uri.startswith("http") and receipt.experiment_id and receipt.run_id:
        return Links(receipt.experiment_id, tracking.address).run(receipt.run_id)
    return None


def print_upload(
    console: Console, tracking: Tracking, receipt: Receipt, ui: str, sync: str
) -> None:
    if receipt.error or not receipt.experiment_id:
        say(console, f"MLflow does not have this sweep: {receipt.error}", "yellow")
        say(console, f"Nothing is lost. Upload it later with: {sync}")
    elif link := sweep_link(tracking, receipt):
        say(console, f"MLflow: {link}")
    else:
        say(console, f"Open them in MLflow: {ui}")
