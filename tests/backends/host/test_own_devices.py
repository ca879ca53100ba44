"""Which of a node's devices a case holds. Its trials are left out."""

from types import SimpleNamespace

import pytest

from orchestrator.plan.nodes import Node
from orchestrator_backends.host import case as host_case
from orchestrator_backends.host import leases
from orchestrator_backends.host.agent import Assignment, NodeInfo, run_assignment
from orchestrator_backends.host.server_pool import ServerPool
from tests.run.test_scheduler import planned


@pytest.mark.parametrize(
    ("resource", "assigned", "aliases", "held"),
    [
        ("GPU", ["1"], {"0": "a", "1": "b"}, ["b"]),
        ("GPU", ["1", "2"], {"0": "a", "1": None, "2": "b"}, ["b"]),  # 1 is of another model
        ("acme_chips", [], {}, ["0", "1"]),  # nothing keeps it to one
    ],
)
def test_a_case_holds_all_it_can_open(tmp_path, monkeypatch, resource, assigned, aliases, held):
    def taken():
        locks = leases._Locks(resource)
        found = [name for name in "01ab" if not locks.take(name)]
        locks.close()
        return found

    monkeypatch.setattr(leases, "_lock_path", lambda name: tmp_path / name)
    monkeypatch.setattr(host_case, "CaseRun", lambda *_: SimpleNamespace(run=taken))
    case, pool = planned("k", resource=resource).case, ServerPool(str(tmp_path), {}, [0])
    assignment = Assignment(case, pool, "ticket", ["0", "1"], None, aliases, 0, None)
    assert run_assignment(assignment, assigned) == held


@pytest.mark.parametrize(
    ("cards", "declared", "reserved"),
    [("ab", 2, 1), ("a-b", 3, 2), ("a-b", 2, 2), ("ab-", 2, 1), ("a--", 3, 3), ("", 2, 1)],
)
def test_a_case_reserves_so_many_that_one_is_of_its_model(cards, declared, reserved):
    aliases = {str(n): None if card == "-" else card for n, card in enumerate(cards)}
    unusable = NodeInfo(None, "", {}, {"GPU": aliases}).unusable("GPU", declared)
    node = Node("mixed", {"GPU": declared}, unusable={"GPU": unusable})
    request = SimpleNamespace(amounts=(("GPU", 1),), resource="GPU", takes_all=False)
    assert node.taken_by(request) == {"GPU": reserved}
