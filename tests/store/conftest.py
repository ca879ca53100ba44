import pytest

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
