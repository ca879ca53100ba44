"""A bundle of a case with a module among its inputs."""

from pathlib import Path

import pytest

from tests.support import QUICK, write_kernel
from tests.workflows.repro.conftest import Project

pytestmark = pytest.mark.slow

SOURCE = """
    import torch

    class Cached(torch.nn.Linear):
        def __init__(self):
            super().__init__(8, 8)
            self.register_buffer("cache", torch.zeros(16, 8))

        def forward(self, x):
            self.cache[: len(x)] = super().forward(x)
            return self.cache.tanh()

    def inputs(n):
        x = torch.randn(n, 8, requires_grad=True)
        return Cached(), x, x

    def reference(model, x, y, pad=0):
        assert x is y
        return model(x * y)

    def with_scratch(model, x, y):
        return model, x, y, torch.zeros(8, 8)[: len(x)]

    def through_scratch(model, x, y, scratch, pad):
        assert x is y
        return model(scratch.copy_(x * y))
"""
YAML = """
    modes: backward
    variants: {v: {fn: through_scratch, prepare: with_scratch, params: {pad: [1]}}}
    shapes: {default: [{n: 4}]}
"""


def test_a_candidates_backward_pass_runs_again_and_again(tmp_path):
    project = Project(tmp_path)
    write_kernel(tmp_path, "k", SOURCE, YAML)
    assert project.run("sweep", "+kernel=k", "backend=cpu", *QUICK).code == 0
    made = project.repro("k/v").json
    assert (made["status"], made["reproduced"]) == ("ok", True)
    assert "steady call: " in Path(made["bundle"], "logs", "repro.txt").read_text()
