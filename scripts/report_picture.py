#!/usr/bin/env python3
"""Takes the manual's picture: the report of a real red sweep on `cpu`, in a made-up repository."""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from benchmarking import ORCHESTRATOR, timed
from playwright.sync_api import sync_playwright

from tests import browser
from tests.support import ROOT, write_kernel
from tests.workflows.repository import commit

SOFTMAX = """\
import torch

def inputs(rows, width):
    return (torch.randn(rows, width),)

def reference(x):
    return torch.softmax(x, -1)

def eager(x):
    {name} = (x - x.amax(-1, keepdim=True)).exp()
    return {name} / {name}{order}.sum(-1, keepdim=True)
"""
RMS_NORM = """\
import torch

def inputs(rows, width):
    return (torch.randn(rows, width),)

def reference(x):
    return x / x.square().mean(-1, keepdim=True).sqrt()

def eager(x):
    return x * x.square().mean(-1, keepdim=True).rsqrt()
"""
CONFIG = "variants: {eager: {fn: eager}}\nshapes: {default: [{rows: [64, 256], width: 16}]}\n"
SORTED = ".sort().values"
SWEEP = ("sweep", "+kernel=softmax", "+kernel=rms_norm", "backend=cpu", "tracking=off")


def red_sweep(folder: Path) -> Path:
    """Gives its report."""

    def change(message: str, name: str, order: str = "") -> None:
        write_kernel(folder, "softmax", SOFTMAX.format(name=name, order=order), CONFIG)
        commit(folder, message)

    def sweep(expect: int) -> None:
        timed((*ORCHESTRATOR, *SWEEP, "cluster=inline", "--html=report.html"), folder, None, expect)

    (folder / ".gitignore").write_text("report.html\n__pycache__/\n")
    write_kernel(folder, "rms_norm", RMS_NORM, CONFIG)
    change("Add softmax and RMS norm", "e")
    sweep(expect=0)
    change("Name the exponentials", "exps")
    change("Sum the smallest terms first", "exps", SORTED)
    change("Call them weights", "weights", SORTED)
    sweep(expect=1)
    return folder / "report.html"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--picture", type=Path, default=ROOT / "docs/images/report.png")
    parser.add_argument("--html", type=Path, help="where to keep the page itself")
    args = parser.parse_args()
    os.environ["GIT_AUTHOR_NAME"] = "Example Author"
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        report = red_sweep(Path(scratch))
        if args.html:
            shutil.copyfile(report, args.html)
        page = browser.open_tab(browser.launch(playwright)).page
        page.goto(report.as_uri())
        if not (page.locator(".culprit").count() and page.locator(".growth").count()):
            sys.exit("The sweep named no commit, or no operator. Try again on an idle machine.")
        changes = page.locator("#changes").bounding_box()
        top = {"x": 0, "y": 0, "width": 1280, "height": changes["y"] + changes["height"]}
        page.screenshot(path=args.picture, full_page=True, clip=top)


if __name__ == "__main__":
    main()
