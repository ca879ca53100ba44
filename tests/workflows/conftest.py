import pytest

from tests.notify.conftest import webhook  # noqa: F401
from tests.scripted import ScriptedExecutor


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
