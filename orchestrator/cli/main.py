"""Finds the verb, and turns what it raises into an exit code."""

import argparse
import importlib
import io
import shlex
import sys

from orchestrator.cli.options import INTERRUPTED, take_hydras_flags
from orchestrator.errors import NoAnswer, UsageError, suggest

_VERBS = {
    "sweep": "run the cases and store their results",
    "plan": "list the cases and where they would run",
    "ab": "measure two revisions, folders, SDKs or flags in turns, and judge them",
    "list": "name the stored sweeps",
    "compare": "judge one stored sweep against another",
    "history": "find where the stored series changed",
    "baseline": "pin a sweep, so that later ones are judged against it",
    "accept": "acknowledge a change, so that its level becomes normal",
    "report": "write a stored sweep as HTML, Markdown, JUnit, CSV or JSON",
    "bisect": "find the first bad commit or SDK",
    "repro": "bundle a case for a vendor's issue tracker",
    "resume": "run what an interrupted sweep lacks",
    "schedule": "write a systemd timer, a crontab line or a CronJob",
    "doctor": "say which backends can run here, and why the others cannot",
    "inspect": "read a profile or a compiler log",
    "sync": "upload the sweeps that MLflow lacks",
    "prune": "free disk: remove old logs, profiles and reports",
    "ui": "open MLflow on this store",
}


def main(argv: list[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names may not fit the locale
    try:
        code = _dispatch(argv)
        sys.stdout.flush()  # an answer that was not delivered must not exit with 0
        return code
    except (UsageError, NoAnswer) as error:
        from orchestrator.report.text import printable

        print(f"error: {printable(str(error))}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 3
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        return 141  # as for any command whose reader has gone (`| head`)
    except Exception as error:
        import traceback

        from orchestrator.paths import home_failure
        from orchestrator_backends.common.files import is_disk_full

        if is_disk_full(error):
            kept = "The cases that finished are kept. Free some space, then run `resume`."
            print(f"error: the disk is full ({error}). {kept}", file=sys.stderr)
            return 3
        if failure := home_failure(error):
            print(f"error: {failure}", file=sys.stderr)
            return 3
        # Python's own exit code, 1, would tell a release gate that a kernel is at fault.
        traceback.print_exc()
        print("error: the orchestrator itself failed, so there is no answer", file=sys.stderr)
        return 3


def _dispatch(argv: list[str]) -> int:
    if not argv or argv[0] in ("-h", "--help"):
        print(_usage(), file=sys.stdout if argv else sys.stderr)
        return 0 if argv else 2
    verb = argv[0]
    if verb in ("-m", "--multirun", "--cfg") or "=" in verb:
        raise UsageError(f"the verb comes first, as in: orchestrator sweep {shlex.join(argv)}")
    if verb not in _VERBS:
        raise UsageError(f"unknown verb '{verb}'. {suggest(verb, _VERBS)}")
    module = importlib.import_module(f"orchestrator.cli.{verb}")
    parser = argparse.ArgumentParser(
        prog=f"orchestrator {verb}",
        description=f"{_VERBS[verb][0].upper()}{_VERBS[verb][1:]}.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    module.add_arguments(parser)
    args = parser.parse_intermixed_args(argv[1:])
    code: int = 0 if take_hydras_flags(args) else module.run(args)
    return code


def _usage() -> str:
    verbs = "\n".join(f"  {verb:<10}{job}" for verb, job in _VERBS.items())
    return (
        f"usage: orchestrator VERB [overrides] [--flags]\n\n{verbs}\n\n"
        "Start with: orchestrator sweep +kernel=lora\n"
        "`orchestrator VERB --help` describes a verb."
    )
