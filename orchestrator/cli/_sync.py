"""`sync`: upload the sweeps that MLflow lacks."""

import argparse
import sys

from orchestrator.cli._selection import add_config_arguments, tracking_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config_arguments(parser, json=False)


def run(args: argparse.Namespace) -> int:
    from orchestrator._errors import UsageError
    from orchestrator._paths import home
    from orchestrator.report._text import counted, printable
    from orchestrator.store._journal import sweep_folders
    from orchestrator.store._mlflow import MlflowStore
    from orchestrator.store._uploader import describe_failure

    tracking, folders = tracking_of(args), sweep_folders(home())
    store, written, unreadable = None, 0, 0
    try:
        for folder in folders:
            store = store or MlflowStore(tracking)
            try:
                written += store.upload(folder)[1]
            except UsageError as error:  # one damaged journal must not hold back the others
                print(f"error: {printable(str(error))}", file=sys.stderr)
                unreadable += 1
    except Exception as error:
        cause = printable(describe_failure(error, tracking))
        print(f"error: MLflow failed: {cause}\nNothing is lost; run this again.", file=sys.stderr)
        return 3
    print(f"Uploaded {counted(written, 'run')} from {counted(len(folders), 'sweep')} in {home()}")
    return 2 if unreadable else 0
