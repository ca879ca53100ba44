"""The real scheduler on a fake clock, with devices on which a case takes a given time."""

import heapq
import itertools
import math
from concurrent.futures import Future
from types import SimpleNamespace
from unittest import mock

from orchestrator.config.schema import ClusterConfig
from orchestrator.model.case_id import CaseId
from orchestrator.plan.cases import PlannedCase
from orchestrator.plan.nodes import Node
from orchestrator.run import budget, scheduler
from orchestrator.run.executor import ClusterExecutor
from orchestrator_backends.protocol import Backend, Case, Measure, Outcome, StepResult, Variant

MEASURE = Measure(5, 1, 1, 0, 60, None, 0, 0, 1, 0, 1, 0.01)


def planned_case(kernel, variant, shape, backend="gpu", **variant_keys):
    case_id = CaseId.of(kernel, variant, shape, backend, None)
    wired = Variant("k:f", "k:inputs", "k:reference", **variant_keys)
    case = Case(case_id.id, wired, shape, Backend(backend, "a:A", "py", "GPU"), None, MEASURE, "/")
    return PlannedCase(case_id, case)


class Simulation:
    """`timed` holds each planned case with its seconds. Afterwards `now` is the time taken."""

    def __init__(self, timed, nodes=4, devices_each=4):
        self.cases = [planned for planned, _ in timed]
        self.seconds = {planned.case.id: seconds for planned, seconds in timed}
        resources = {"GPU": devices_each, "CPU": devices_each}
        self.nodes = [Node(f"n{n}", resources, {"GPU": None}) for n in range(nodes)]
        self.ideal_s = max(
            sum(self.seconds.values()) / (nodes * devices_each), *self.seconds.values()
        )

    def run(self, expected_s=None, deadline=None):
        """Returns the time taken over the ideal, less one."""
        self.now, self.started, self._ends, self._tickets = 0.0, [], [], itertools.count()
        clock = SimpleNamespace(monotonic=lambda: self.now)
        with (
            mock.patch.multiple(scheduler, time=clock, wait=self._next_end),
            mock.patch.object(budget, "time", clock),
        ):
            executor = ClusterExecutor(ClusterConfig(kind="ray"), self)
            finished = list(executor.run(self.cases, deadline, expected_s))
        assert len(finished) == len(self.cases)
        return self.now / self.ideal_s - 1

    def submit(self, node, case, request, submission):
        self.started.append(case.id)
        submission.started, future, seconds = True, Future(), self.seconds[case.id]
        heapq.heappush(self._ends, (self.now + seconds, next(self._tickets), seconds, future))
        return future

    def _next_end(self, *_):
        self.now, _, seconds, future = heapq.heappop(self._ends)
        future.set_result(Outcome("", trials=[StepResult()] * MEASURE.trials, duration_s=seconds))
        return SimpleNamespace(done=[future])

    def serving(self, request):
        return self.nodes

    def prepare(self, cases, deadline): ...
    def ask_for(self, wanted): ...


def stated_lengths(rng, count):
    """Log-uniform from 2 to 40 s, and a value of the shape: the easiest to predict."""
    lengths = [round(2 * 20 ** rng.random(), 1) for _ in range(count)]
    shapes = [{"case": number, "seconds": seconds} for number, seconds in enumerate(lengths)]
    return [(planned_case("sleep", "v", shape), shape["seconds"]) for shape in shapes]


def hidden_lengths(rng, count):
    """The same lengths, which nothing about a case predicts."""
    return [
        (planned_case("sleep", "v", {"case": number}), seconds)
        for number, (_, seconds) in enumerate(stated_lengths(rng, count))
    ]


def kernel_grid(rng, count):
    """Kernels of 4 variants and 4 shapes, in a plan's order.

    A case costs a start, a compilation, and work that grows with its sizes, with 20% of noise.
    A kernel's variants differ in both of the last two, and only one says that it compiles.
    """
    typical_compile_s = {"eager": 0, "library": 0.5, "compiled": 12, "triton": 5}
    timed = []
    for kernel in range(count // 16):
        compile_s = {v: s * rng.lognormvariate(0, 0.6) for v, s in typical_compile_s.items()}
        work_s = 3 * rng.lognormvariate(0, 0.7)
        slowness = {variant: rng.lognormvariate(0, 0.4) for variant in compile_s}
        # A larger `block` is no more work, or less.
        powers = {"m": rng.uniform(0.3, 1), "n": rng.uniform(0.3, 1), "block": rng.uniform(-0.3, 0)}
        for powers_of_two in rng.sample(list(itertools.product(range(-2, 3), repeat=3)), 4):
            factors = dict(zip(powers, (2.0**power for power in powers_of_two), strict=True))
            shape = {key: int(1024 * factor) for key, factor in factors.items()}
            shape["dtype"] = rng.choice(["float16", "float32"])
            size = math.prod(factors[key] ** powers[key] for key in powers)
            size *= 1.5 if shape["dtype"] == "float32" else 1
            for variant in compile_s:
                seconds = 1 + compile_s[variant] + work_s * slowness[variant] * size
                case = planned_case(f"k{kernel}", variant, shape, compile=variant == "compiled")
                timed.append((case, seconds * rng.lognormvariate(0, 0.2)))
    return timed
