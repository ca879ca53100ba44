import copy

import pytest

from orchestrator.config.compose import compose_files
from tests.notify.conftest import webhook  # noqa: F401
from tests.scripted import ScriptedExecutor

_composed = {}


@pytest.fixture
def executor(monkeypatch):
    scripted = ScriptedExecutor()
    monkeypatch.setattr("orchestrator.run.executor.open_executor", scripted.open)
    return scripted


@pytest.fixture
def nap(verb, executor):
    """Runs a verb on the scripted project in `tmp_path`."""
    selection = ("+kernel=nap", "backend=cpu", "tracking=off")
    return lambda name, *words: verb(name, *selection, *words)


@pytest.fixture(autouse=True)
def remembered_compositions(monkeypatch):
    """Hydra would be most of a scripted sweep's time, and these tests give it the same files."""
    monkeypatch.setattr("orchestrator.config.load.compose_files", _compose_once)


def _compose_once(library, choices):
    files = [
        (file.relative_to(folder), file.read_bytes())
        for folder in library.user_dirs
        for file in sorted(folder.rglob("*"))
        if file.is_file()
    ]
    key = repr([choices, files])
    if key not in _composed:
        _composed[key] = compose_files(library, choices)
    return copy.deepcopy(_composed[key])
