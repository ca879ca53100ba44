"""The arguments that verbs share, and the plan that they describe."""

import argparse
import os
import shlex
import shutil
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestrator.plan._config import Config
    from orchestrator.store._archive import Archive
    from orchestrator.store._tracking import Tracking

EXAMPLES = """overrides:
  +kernel=lora,gemm    +suite=smoke       backend=cpu,xla     variant=unmerged
  shapes=full          shape.n=8192       measure.trials=5    measure.samples=20
  backend.python=PATH  cluster=inline     tracking=off        tracking.uri=URI

docs/configuration.md lists them all."""


def add_config_arguments(parser: argparse.ArgumentParser, json: bool = True) -> None:
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="Hydra overrides")
    parser.add_argument("--config-dir", metavar="DIR", help="your configs (default: ./conf)")
    if json:
        parser.add_argument("--json", action="store_true", help="print one JSON document")


def tracking_of(args: argparse.Namespace) -> "Tracking":
    from orchestrator._paths import home
    from orchestrator.plan._config import load_config
    from orchestrator.store._tracking import Tracking

    config = load_config(args.overrides, args.config_dir).sweep.tracking
    return Tracking.locate(config.uri, config.experiment, home())


def archive_of(args: argparse.Namespace) -> "Archive":
    from orchestrator.plan._config import load_config

    return open_archive(load_config(args.overrides, args.config_dir))


def open_archive(config: "Config") -> "Archive":
    from orchestrator._paths import home
    from orchestrator.store._archive import Archive

    return Archive(home(), enabled_tracking(config))


def enabled_tracking(config: "Config") -> "Tracking | None":
    from orchestrator._paths import home
    from orchestrator.store._tracking import Tracking

    tracking = config.sweep.tracking
    return Tracking.locate(tracking.uri, tracking.experiment, home()) if tracking.enabled else None


def take_names(args: argparse.Namespace) -> list[str]:
    """Removes from the overrides, and returns, the words that name sweeps."""
    names = [word for word in args.overrides if "=" not in word]
    args.overrides = [word for word in args.overrides if "=" in word]
    return names


def key_of(word: str) -> str:
    return word.lstrip("+").partition("=")[0]


def command(verb: str, words: list[str], config_dir: str | None = None) -> str:
    flags = ["--config-dir", config_dir] if config_dir else []
    return shlex.join([*_program(), verb, *words, *flags])


def _program() -> list[str]:
    """As the user starts it. After scripts/run, a bare `python` would not have the package."""
    if script := os.environ.get("ORCHESTRATOR_COMMAND"):
        return [script]
    on_path = shutil.which("python") == sys.executable
    return ["python" if on_path else sys.executable, "-m", "orchestrator"]
