"""The script that a backend's interpreter runs: `python _boot.py MODULE ARGUMENT...`.

It loads this folder as `orchestrator_backends`, so nothing is installed in an SDK's environment.
"""

import sys

PACKAGE = "orchestrator_backends"


def _main() -> None:
    import importlib
    import importlib.util
    from pathlib import Path

    here = Path(__file__).resolve().parent
    # Python put this folder on the path, where our nvidia/ would hide the vendor's.
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    spec = importlib.util.spec_from_file_location(PACKAGE, here / "__init__.py")
    assert spec and spec.loader
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[PACKAGE])
    importlib.import_module(f"{PACKAGE}.{sys.argv[1]}").main(*sys.argv[2:])


def command(python: str, module: str, *arguments: str) -> list[str]:
    """The command that calls `main(*arguments)` of one of this package's modules in `python`."""
    return [python, __file__, module, *arguments]


if __name__ == "__main__":
    _main()
