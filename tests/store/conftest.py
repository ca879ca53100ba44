import pytest

from orchestrator.store._tracking import Tracking
from tests.store.servers import MlflowServer, postgres


@pytest.fixture(scope="package")
def database():
    with postgres() as started:
        yield started


@pytest.fixture(scope="package")
def server(database, tmp_path_factory):
    started = MlflowServer(database.uri(), tmp_path_factory.mktemp("mlflow"))
    try:
        started.start()
        yield started
    finally:
        started.stop()


@pytest.fixture
def tracking(server, tmp_path):
    """An experiment of this test's own."""
    return Tracking.locate(server.uri, tmp_path.name, tmp_path / ".orchestrator")
