"""Follows the tutorial as a reader would, with the files and commands read from the page."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs.pages import PAGES
from tests.support import ROOT, environment

TUTORIAL = ROOT / "docs" / "tutorial.md"
READER = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_COUNT": "2",
    "GIT_CONFIG_KEY_0": "user.name",
    "GIT_CONFIG_VALUE_0": "Ada",
    "GIT_CONFIG_KEY_1": "user.email",
    "GIT_CONFIG_VALUE_1": "ada@example.com",
}
# What differs from run to run: ids, an operator's share of the added time, and figures.
VARYING = re.compile(
    r"\d{8}-\d{6}-[0-9a-f]{6}|\b[0-9a-f]{10}\b"
    r"|(?<=, and takes )(?:.* added|.*; `aten::amax` (?:is gone, which took .*|takes .* less))"
    r"|[+-]?\d[\d.]*(?: [num]?s\b|%)|\[[+-][^]]*\]"
)


def steady(output):
    return " ".join(VARYING.sub("#", output).split())


def shows(output, quote):
    """Whether the quote's lines are all there, in order. A quoted line may be part of a longer."""
    pattern = ".*".join(re.escape(steady(line)) for line in quote.splitlines() if line)
    return bool(re.search(pattern, steady(output)))


def sections(page):
    """The fenced blocks under each heading."""
    found, tokens = {}, PAGES[page]
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            blocks = found[tokens[index + 1].content] = []
        elif token.type == "fence":
            blocks.append(token)
    return found


class Reader:
    def __init__(self, folder):
        self.folder, self.output = folder, ""
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self._env = environment(folder, READER | {"PATH": path})
        del self._env["ORCHESTRATOR_HOME"]

    def follow(self, blocks):
        for block in blocks:
            if block.info == "sh":
                for command in filter(None, block.content.splitlines()):
                    self._run(command)
            elif block.info == "text":
                assert shows(self.output, block.content), block.content
            else:
                name = block.content.splitlines()[0].removeprefix("# ")
                (self.folder / name).write_text(block.content)

    def git(self, *words):
        return subprocess.check_output(["git", *words], cwd=self.folder, env=self._env, text=True)

    def _run(self, command):
        if command.startswith("cd "):
            self.folder /= command.removeprefix("cd ")
            return
        done = subprocess.run(
            command,
            shell=True,
            cwd=self.folder,
            env=self._env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.output = done.stdout
        print(f"$ {command}\n{self.output}")
        _, _, code = command.partition("# exits ")
        assert done.returncode == int(code or 0)


@pytest.mark.slow
def test_the_tutorial_works_as_written(tmp_path):
    *steps, fix, accept = filter(None, sections(TUTORIAL).values())
    reader = Reader(tmp_path)
    for step in steps:
        reader.follow(step)
    guilty = reader.git("rev-parse", "HEAD~1")[:10]
    report = (reader.folder / "report.html").read_text("utf-8")
    assert guilty in report and "aten::max" in report

    # The two endings both start from the red sweep.
    red = shutil.copytree(reader.folder, tmp_path / "red")
    reader.follow(fix)
    shutil.rmtree(reader.folder)
    red.rename(reader.folder)
    reader.follow(accept)


def test_the_readme_shows_the_tutorials_output():
    shown = {line for token in PAGES[TUTORIAL] for line in token.content.splitlines()}
    (quote,) = (token for token in PAGES[ROOT / "README.md"] if token.info == "text")
    assert set(quote.content.splitlines()) <= shown
