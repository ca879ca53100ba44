import pytest

from orchestrator_backends.host._devices import find_devices
from orchestrator_backends.host._room import open_room


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := find_devices("GPU").absent_because):
        pytest.skip(reason)


@pytest.fixture(scope="module")
def room():
    with open_room() as room:
        yield room
