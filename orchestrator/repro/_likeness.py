"""Whether a smaller shape, or a bundle's script, fails in the same way as the case."""

import re
import signal

from orchestrator._causes import off_values, without_incidentals
from orchestrator._results import CaseResult
from orchestrator.repro._sources import OURS, RENAMED
from orchestrator.repro._subject import Subject
from orchestrator_backends._secrets import REDACTED

_PLACE = re.compile(r"[\w.-]+\.py:\d+")
# The class and the message's first line, under a traceback's last frame.
_EXCEPTION = re.compile(
    r'^  File ".*\n(?:(?:    |  \[).*\n)*(?:[\w.<>]+\.)?(\w+)(?:: ?(.*))?$', re.MULTILINE
)
_ONLY_A_PLACE = re.compile(r"at \d+:\d+:")
_COMPARED_CHARACTERS = 200


def manner(result: CaseResult) -> tuple[str, str | None, str]:
    """Equal for two failures of one kind: the status, the phase, and the cause less its numbers."""
    reason = result.reason or ""
    if result.status == "wrong" and (cause := off_values(reason)):
        return result.status, result.phase, cause
    # A compiler's message may begin with a source line, and say what is wrong on the next.
    cause = without_incidentals(" ".join(reason.splitlines()[:2]))
    return result.status, result.phase, " ".join([cause, *_PLACE.findall(reason)])


def shows_the_same(subject: Subject, exit_code: int, output: str) -> bool:
    status, reason = subject.result.status, subject.result.reason or ""
    if status == "ok":
        return exit_code == 0
    if status == "timeout":
        return "Timeout (" in output
    if status == "wrong":
        return "WRONG: " in output
    if reason.startswith("out of memory: it took"):
        return "out of memory" in output
    if killed := re.match(r"killed by (SIG\w+)", reason):
        return exit_code == -getattr(signal, killed[1], 0)
    if exited := re.match(r"the process exited with code (\d+)|it called exit\((\d+)\)", reason):
        return exit_code == int(exited[1] or exited[2]) and "steady call" not in output
    if exit_code <= 0 or "Timeout (" in output:
        return False
    if status == "profiler_error" and "the profiler recorded no device work" in output:
        return True
    return _ends_alike(output, f"{subject.log}\n{reason}")


def _ends_alike(output: str, evidence: str) -> bool:
    """Whether the script's last exception, or else its last line, is one that the case gave."""
    raised = _EXCEPTION.findall(output)
    if not raised:
        last_line = output.strip().rpartition("\n")[2]
        return bool(last_line) and _is_said(last_line, evidence)
    name, message = raised[-1]
    if len(raised) > 1 and _ONLY_A_PLACE.fullmatch(message):  # Triton's: its cause says what
        message = raised[-2][1]
    return name in evidence and _is_said(message, evidence)


def _is_said(message: str, evidence: str) -> bool:
    def plain(text: str) -> str:
        # The script's paths are relative, and our package has another name there.
        text = re.sub(r"(?<![^\s'\"(])[^\s'\"(/]+/", "/", text)
        return without_incidentals(text.replace(f"{RENAMED}.", f"{OURS}."))

    # Later sentences tell of the moment, as in how much memory was free.
    first_sentence, evidence = plain(message).partition(". ")[0], plain(evidence)
    parts = first_sentence.split(REDACTED)
    return all(part[:_COMPARED_CHARACTERS].strip() in evidence for part in parts)
