import pytest

from orchestrator.plan._cases import make_plan
from orchestrator.plan._config import load_config
from orchestrator.repro._subject import from_outcome
from orchestrator_backends.host._case import run_case
from orchestrator_backends.host._room import open_room
from tests.aot import PYTHON


@pytest.fixture(scope="package")
def run_cases():
    """Plans and runs them without a driver, so that all share two fork servers."""
    with open_room() as room:

        def run(folder, *words):
            with pytest.MonkeyPatch.context() as patch:
                patch.chdir(folder)
                config = load_config(["backend=cuda_aot", f"backend.python={PYTHON}", *words], None)
                cases = make_plan(config).cases
            return [from_outcome(planned, run_case(planned.case, room, [])) for planned in cases]

        yield run
