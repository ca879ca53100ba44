"""Real sweeps of a repository whose kernels each depend on one kind of thing."""

import subprocess

import pytest

from tests.support import INLINE, orchestrate, write_kernel
from tests.workflows.repository import COARSE, commit, git, rows

pytestmark = pytest.mark.slow

SHARED = """
import torch

def inputs(n):
    return (torch.ones(n),)

def reference(x):
    return 2 * x
"""
NAP = "import time\n\ndef run(x):\n    time.sleep({seconds})\n    return 2 * x\n"
NATIVE = "#include <unistd.h>\nvoid nap(void) {{ usleep({seconds} * 1e6); }}\n"
FROM_A_FILE = """
import functools, pathlib, time

@functools.cache
def seconds():
    return float(pathlib.Path("tiles.txt").read_text())

def run(x):
    time.sleep(seconds())
    return 2 * x
"""
EXTENSION = """
import ctypes

library = ctypes.CDLL("./built.so")

def run(x):
    library.nap()
    return 2 * x
"""
NAMES = ("steady", "in_src", "from_a_file", "editable", "extension")
FAST, SLOW = 0.002, 0.02


def write(project, seconds):
    (project / "src/in_src.py").write_text(NAP.format(seconds=seconds))
    (project / "tiles.txt").write_text(str(seconds))
    (project.parent / "elsewhere/editable.py").write_text(NAP.format(seconds=seconds))
    build = ["gcc", "-shared", "-fPIC", "-x", "c", "-", "-o", project / "built.so"]
    subprocess.run(build, input=NATIVE.format(seconds=seconds), text=True, check=True)


def sweep(project, *words):
    # As editable installs give them.
    path = {"PYTHONPATH": f"{project}/src:{project.parent}/elsewhere"}
    words = ("+kernel=k", "backend=cpu", *INLINE, *COARSE, "measure.samples=3", *words, "--json")
    return orchestrate(project, "sweep", "measure.trials=3", "bisect=false", *words, env=path)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """After its first night."""
    project = tmp_path_factory.mktemp("live") / "project"
    variants = ", ".join(f"{name}: {{fn: '{name}:run'}}" for name in NAMES)
    write_kernel(project, "k", SHARED, f"variants: {{{variants}}}\nshapes: {{default: [{{n: 4}}]}}")
    (project / "src").mkdir()
    (project.parent / "elsewhere").mkdir()
    (project / "steady.py").write_text(NAP.format(seconds=FAST))
    (project / "from_a_file.py").write_text(FROM_A_FILE)
    (project / "extension.py").write_text(EXTENSION)
    (project / ".gitignore").write_text("built.so\n")
    write(project, FAST)
    commit(project)
    assert sweep(project).code == 0
    return project


def test_each_kind_of_dependency_counts(project):
    write(project, SLOW)
    (project / "README.md").write_text("No case reads this.")
    commit(project)
    result = sweep(project)
    found = {name: (row["verdict"], row["method"]) for name, row in rows(result).items()}
    assert found == {
        "steady": ("same", "unchanged"),
        "in_src": ("slower", "paired"),
        "from_a_file": ("slower", "paired"),
        "editable": ("slower", "stored"),
        "extension": ("slower", "stored"),
    }, result.err
    assert "editable changed in place" in rows(result)["editable"]["reason"]
    assert "./built.so changed in place" in rows(result)["extension"]["reason"]
    assert not rows(result)["in_src"]["why_stored"]


def test_the_old_code_runs_on_the_new_inputs(project):
    (project / "k.py").write_text(SHARED.replace("torch.ones(n)", "torch.ones(10 * n)"))
    (project / "steady.py").write_text(NAP.format(seconds=SLOW))
    result = sweep(project, "variant=steady")
    git(project, "checkout", "--quiet", ".")
    row = rows(result)["steady"]
    assert (row["verdict"], row["method"], row["why_stored"]) == ("slower", "paired", None)
    assert "uncommitted changes to k.py, steady.py" in result.err
