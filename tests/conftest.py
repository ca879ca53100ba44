import compileall
import contextlib
import gc
import os
import shutil
import subprocess
import sys
from unittest import mock

import pytest

from orchestrator.cli.main import main
from orchestrator.paths import create_home
from orchestrator.tracking import download, uploader
from orchestrator.tracking.client import create_database
from orchestrator.tracking.location import Tracking, mlflow_environment
from tests import shared_servers
from tests.browser import browser, tab  # noqa: F401
from tests.compositions import compose_once
from tests.support import ROOT, Result
from tests.tracking.children import InThisProcess
from tests.tracking.servers import MlflowServer, postgres

# Tests read MLflow stores in this process too.
os.environ.update(mlflow_environment())
gc.set_threshold(100_000)  # as the driver does
_LONGEST_GROUPS = ("server", "tests.run.test_cluster", "tests.run.test_ray_job")


@pytest.fixture(autouse=True)
def restored_variables():
    """The product sets some in a process that it takes for its own."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture(autouse=True)
def remembered_compositions(monkeypatch):
    monkeypatch.setattr("orchestrator.config.load.compose_files", compose_once)


@pytest.fixture
def small_disk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    mount = ["mount", "-t", "tmpfs", "-o", "size=6m", "tmpfs", folder]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a small tmpfs")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture
def verb(tmp_path, monkeypatch, capsys):
    """Runs a verb in this process, in an empty project."""
    for name in os.environ:
        if name.startswith(("MLFLOW_TRACKING", "RAY_", "ORCHESTRATOR_", "PGPASSWORD")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.chdir(tmp_path)

    def run(*words):
        return Result(main([*map(str, words)]), *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def database():
    with postgres() as started:
        yield started


@pytest.fixture(scope="session")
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


@pytest.fixture(scope="session")
def migrated_database(tmp_path_factory):
    file = tmp_path_factory.mktemp("migrated") / "mlflow.db"
    create_database(file)
    return file


@pytest.fixture
def database_file(migrated_database, tmp_path):
    """An empty SQLite store. It is a copy, since MLflow's migrations take seconds."""
    return shutil.copy(migrated_database, tmp_path / "a store.db")


@pytest.fixture
def give_store(migrated_database):
    """Gives a project that empty store, where the product would make its own."""

    def give(project):
        shutil.copy(migrated_database, create_home(project / ".orchestrator") / "mlflow.db")

    return give


@pytest.fixture
def no_children(monkeypatch):
    """Uploads and downloads run in this process, which saves loading MLflow for each."""
    for module in (download, uploader):
        monkeypatch.setattr(module, "ChildProcess", InThisProcess)


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        return
    # Under PYTHONDONTWRITEBYTECODE, each process that a test starts would compile the product.
    for package in ("orchestrator", "orchestrator_backends"):
        compileall.compile_dir(ROOT / package, quiet=2)
    run = contextlib.ExitStack()
    run.enter_context(shared_servers.opened())
    config.add_cleanup(run.close)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Under PYTHONDONTWRITEBYTECODE, each worker of each run would rewrite every assertion."""
    with mock.patch.object(sys, "dont_write_bytecode", False):
        return (yield)


def pytest_collection_finish():
    shared_servers.note_variables()
    gc.freeze()  # or each collection, and the exit, walks all of torch and MLflow


def pytest_unconfigure():
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Tests that share a sweep, a server or a device go to one worker. The slow ones go first."""
    if not hasattr(config, "workerinput"):
        return
    groups = {item: _group_of(item) for item in items}
    slow = {group for item, group in groups.items() if item.get_closest_marker("slow")}
    items.sort(key=lambda item: (groups[item] not in _LONGEST_GROUPS, groups[item] not in slow))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(groups[item]))


def _group_of(item):
    if item.get_closest_marker("gpu") or item.get_closest_marker("trainium"):
        return "device"
    if "database" in item.fixturenames:
        return "server"
    # It and those each hold one core while they wait for another.
    if item.path.name == "test_embedded_ray.py":
        return "server"
    return item.module.__name__
