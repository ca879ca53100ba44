"""Whether a `rev` or `dir` supplied the code that ran. If not, code is compared with itself."""

from pathlib import Path

from orchestrator._errors import UsageError
from orchestrator._results import CaseResult
from orchestrator.run._side import OpenSide
from orchestrator_backends._wire import Case

_BUNDLED = "orchestrator_backends."
_ABSENT = (
    *("LookupError: there is no module", "LookupError: module"),
    *("ModuleNotFoundError", "ImportError", "FileNotFoundError"),
)


def why_bundled(side: OpenSide, case: Case) -> str | None:
    """Known before anything runs. Only a checkout of this project holds its kernels."""
    is_ours = (side.folder / "backends/_boot.py").is_file()
    if side.names_its_code and case.variant.fn.startswith(_BUNDLED) and not is_ours:
        return "it is bundled with the orchestrator"
    return None


def why_installed(side: OpenSide, result: CaseResult) -> str | None:
    source = Path(result.details.get("source", ""))
    if side.names_its_code and source.is_absolute() and not source.is_relative_to(side.root):
        return f"it was loaded from {source}"
    return None


def why_unloadable(side: OpenSide, result: CaseResult) -> str | None:
    """Such as a kernel not yet written, or a built file that git ignores."""
    is_absent = result.phase == "import" or (result.reason or "").startswith(_ABSENT)
    return (
        result.reason if side.names_its_code and result.status == "crashed" and is_absent else None
    )


def refuse_borrowed_code(side: OpenSide, other: OpenSide, result: CaseResult) -> None:
    """The side has a copy of its own, and another one was loaded."""
    if not side.names_its_code:
        return
    trees = [tree for tree in (other.root, side.repository) if tree]
    for details in (result.details, *(trial.details for trial in result.trials)):
        foreign = map(Path, details.get("foreign_sources", []))
        borrowed = [file for file in foreign if any(map(file.is_relative_to, trees))]
        for file in (*borrowed, *map(Path, details.get("bypassing_sources", []))):
            if not file.is_relative_to(side.root) or "site-packages" in file.parts:
                raise refusal(
                    side, f"for {result.kernel}/{result.variant}, it was loaded from {file}"
                )


def refusal(side: OpenSide, why: str) -> UsageError:
    name, key = side.spec.name, "rev" if side.spec.rev else "dir"
    return UsageError(
        f"{name}.{key}={side.spec.settings[key]} does not supply the kernel: {why}.\n"
        "Run from the folder that holds its package, or name that inside the tree, as in "
        f"backend.env.PYTHONPATH=src. For built or installed code, compare interpreters: "
        f"{name}.python in `ab`, pythons in `bisect`."
    )
