import gc
import os
import subprocess

import pytest

from orchestrator.store._tracking import mlflow_environment

# Tests read MLflow stores in this process too.
os.environ.update(mlflow_environment())
gc.set_threshold(100_000)  # as the driver does


@pytest.fixture
def small_disk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    mount = ["mount", "-t", "tmpfs", "-o", "size=6m", "tmpfs", folder]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a small tmpfs")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def pytest_collection_finish():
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
    items.sort(key=lambda item: (groups[item] != "server", groups[item] not in slow))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(groups[item]))


def _group_of(item):
    if item.get_closest_marker("gpu") or item.get_closest_marker("trainium"):
        return "device"
    if item.path.parent.name == "store" and item.get_closest_marker("slow"):
        return "server"
    # It and those each hold one core while they wait for another.
    if item.path.name == "test_ray.py":
        return "server"
    return f"{item.path.parent.name}.{item.path.stem}"
