"""Every command in the manual passes the real argument parser and config loader."""

import importlib
import re
import shlex
import shutil
from itertools import pairwise

import pytest

from orchestrator.cli.main import main
from orchestrator.cli.options import names_and_invocation
from orchestrator.config.checks import check_selection
from orchestrator.config.filters import is_filter
from orchestrator.config.load import load_config
from orchestrator.config.overrides import parse_overrides
from orchestrator.workflows.sides import split_sides
from orchestrator.workflows.versions import KEYS
from tests.docs.pages import PAGES, inline
from tests.support import ROOT
from tests.workflows.test_user_repository import copy_examples

COMMAND = re.compile(
    r"^(?:python -m orchestrator|(?:\S+/)?orchestrator|scripts/run) +([a-z].*)", re.M
)
SELECT_CASES = ("sweep", "plan", "ab", "bisect", "schedule")
NAME_SWEEPS = ("compare", "report", "baseline", "accept", "resume")


def commands_in(script):
    script = script.replace("\\\n", " ")
    for name, items in re.findall(r"^(\w+)=\((.*?)\)", script, re.M | re.S):
        script = script.replace(f'"${{{name}[@]}}"', items.replace("\n", " "))
    return [tuple(shlex.split(line, comments=True)) for line in COMMAND.findall(script)]


def all_commands():
    found = {}
    for page, tokens in PAGES.items():
        for token in [*tokens, *inline(page, "code_inline")]:
            if token.type in ("fence", "code_inline"):
                found |= dict.fromkeys(commands_in(token.content), page.name)
    return [pytest.param(words, id=f"{page}: {' '.join(words)}") for words, page in found.items()]


@pytest.fixture(scope="module")
def checked():
    """Many commands share their overrides."""
    return {}


@pytest.mark.slow
@pytest.mark.parametrize("words", all_commands())
def test_a_command_is_valid(words, checked, tmp_path, monkeypatch):
    verb, parsed = words[0], []
    monkeypatch.setattr(importlib.import_module(f"orchestrator.cli.{verb}"), "run", parsed.append)
    main(list(words))
    (args,) = parsed
    if verb == "inspect":  # it takes no config
        return
    names, invocation = names_and_invocation(args)
    if verb in NAME_SWEEPS:
        assert len(names) in ([2] if verb == "compare" else [0, 1])
    else:
        assert not names
    if verb in ("compare", "history"):
        filters, invocation = invocation.split(is_filter)
        parse_overrides(filters)
    if verb == "ab":
        invocation = split_sides(invocation)[2]
    if verb == "bisect":
        _, invocation = invocation.split(lambda key: key in KEYS)
    if (overrides := invocation.overrides) not in checked:
        copy_examples("tutorial.md", tmp_path)
        copy_examples("kernels.md", tmp_path)
        copy_examples("training.md", tmp_path)
        copy_examples("adapters.md", tmp_path)
        for folder in ("fx_backend", "liger"):
            shutil.copytree(ROOT / "examples" / folder, tmp_path, dirs_exist_ok=True)
        checked[overrides] = load_config(overrides, str(tmp_path / "conf"))
    if verb in SELECT_CASES:
        check_selection(checked[overrides])


def test_inspect_prints_what_the_incidents_quote(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    blocks = [token for token in PAGES[ROOT / "docs" / "incidents.md"] if token.type == "fence"]
    quotes = [(script, said) for script, said in pairwise(blocks) if said.info == "text"]
    assert quotes
    for script, said in quotes:
        (words,) = (words for words in commands_in(script.content) if words[0] == "inspect")
        main(list(words))
        assert " ".join(said.content.split()) in capsys.readouterr().out
