"""Running the product as a user does."""

import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

from tests import forked, shared_servers

ROOT = Path(__file__).resolve().parent.parent
INLINE = ("cluster=inline", "tracking=off")
QUICK = (*INLINE, "measure.trials=1", "measure.samples=3")
# Variables that only a new interpreter obeys.
_READ_AT_START = ("PYTHON", "LD_", "LC_", "LANG", "TZ")


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out, self.err
        return json.loads(self.out)

    @property
    def cases(self):
        return self.json["cases"]

    @property
    def by_variant(self):
        return {case["variant"]: case for case in self.cases}


def command(*args):
    return [sys.executable, "-m", "orchestrator", *map(str, args)]


def environment(cwd, env=None):
    # MLflow keeps quiet under these, which would hide a setting that the product forgot.
    hidden = ("MLFLOW_", "RAY_", "DO_NOT_TRACK", "PYTEST_CURRENT_TEST")
    base = {k: v for k, v in os.environ.items() if not k.startswith(hidden) and k != "CI"}
    if not (Path(sys.prefix) / "bin" / "orchestrator").exists():  # an uninstalled checkout
        base["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), base.get("PYTHONPATH")]))
    return base | {"ORCHESTRATOR_HOME": str(Path(cwd) / ".orchestrator")} | (env or {})


def orchestrate(cwd, *args, env=None):
    if not any(name.startswith(_READ_AT_START) for name in set(env or ()) - {"PYTHONPATH"}):
        shares = not env and shared_servers.are_usable()
        return Result(*forked.run(list(map(str, args)), cwd, environment(cwd, env), shares))
    done = subprocess.run(
        command(*args), cwd=cwd, env=environment(cwd, env), capture_output=True, text=True
    )
    return Result(done.returncode, done.stdout, done.stderr)


def write_kernel(folder, name, source, yaml):
    """Writes NAME.py and conf/kernel/NAME.yaml, adding `module:` if the YAML lacks it."""
    folder = Path(folder)
    (folder / "conf" / "kernel").mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.py").write_text(textwrap.dedent(source))
    yaml = textwrap.dedent(yaml)
    module = "" if "module:" in yaml else f"module: {name}\n"
    (folder / "conf" / "kernel" / f"{name}.yaml").write_text(module + yaml)


def planned_cases(*overrides):
    """The cases that these select, on this machine."""
    # Here, since a GPU host may run its tests without the driver's packages.
    from orchestrator.config.load import load_config
    from orchestrator.run.executor import open_executor
    from orchestrator.workflows.planning import plan_cases

    config = load_config(overrides, None)
    with open_executor(config.sweep.cluster) as executor:
        return plan_cases(config, executor).cases


def finding_kinds(case):
    """What was found about the kernel. Whether this machine is busy is not up to a test."""
    from_timing = ("busy_machine", "uneven_calls", "slowing_calls")
    return [finding["kind"] for finding in case["findings"] if finding["kind"] not in from_timing]
