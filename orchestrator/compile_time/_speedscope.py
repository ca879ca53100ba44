"""Reads sampled stacks in speedscope's format, which the compile step and py-spy write."""

import json
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from orchestrator_backends._files import UnreadableFile, open_text
from orchestrator_backends._json_stream import unambiguous
from orchestrator_backends.compile_time._breakdown import Breakdown
from orchestrator_backends.compile_time._frames import CHILD, Frame, shortened, waiting_for
from orchestrator_backends.compile_time._stacks import COMPILE, Stack, break_down

_MAX_CHARACTERS = 256 * 2**20
_SECONDS = {"seconds": 1, "milliseconds": 1e-3, "microseconds": 1e-6, "nanoseconds": 1e-9}


def is_speedscope(sample: str) -> bool:
    return sample.lstrip().startswith("{") and "speedscope.app" in sample


def read_speedscope(path: Path, renamed: Mapping[str, str]) -> Breakdown:
    with open_text(path) as text:
        content = text.read(_MAX_CHARACTERS + 1)
    if len(content) > _MAX_CHARACTERS:
        raise UnreadableFile(
            f"{path} is over {_MAX_CHARACTERS >> 20} MiB, the limit for a speedscope file. "
            "Record less, or at a lower rate."
        )
    try:
        document = json.loads(content, object_pairs_hook=unambiguous)
        # Each is a thread, and threads overlap. The first is the one that a viewer opens.
        profile = document["profiles"][document.get("activeProfileIndex") or 0]
        if profile["type"] != "sampled" or profile["unit"] not in _SECONDS:
            raise UnreadableFile(
                f"{path} is a speedscope file, but not of stacks sampled in units of time. "
                "Record it with cProfile, or with py-spy's --format speedscope."
            )
        frames = _frames(document["shared"]["frames"], renamed)
        if str(document.get("exporter")).startswith("py-spy"):  # a frame for each line
            frames = {number: frame._replace(line=0) for number, frame in frames.items()}
        stacks = _stacks(profile, frames)
    except RecursionError:
        raise UnreadableFile(f"{path} is nested too deeply to be a speedscope file.") from None
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as e:
        raise UnreadableFile(
            f"{path} is a speedscope file that is damaged or cut off ({type(e).__name__}: {e}). "
            "Copy or record it again."
        ) from None
    return break_down(stacks, COMPILE if profile.get("name") == COMPILE else "profile")


def _frames(listed: list[Any], renamed: Mapping[str, str]) -> dict[int, Frame]:
    files = shortened({frame.get("file") or "" for frame in listed}, renamed)
    return {
        number: Frame(
            files[frame.get("file") or ""], int(frame.get("line") or 0), f"{frame['name']}"
        )
        for number, frame in enumerate(listed)
    }


def _stacks(profile: Any, frames: dict[int, Frame]) -> dict[Stack, float]:
    stacks = defaultdict[Stack, float](float)
    for sample, weight in zip(profile["samples"], profile["weights"], strict=True):
        if isinstance(weight, bool) or not 0 <= weight < 1e18:
            raise ValueError("a weight is not a time")
        stack = tuple(frames[number] for number in sample)
        if stack and stack[-1].file != CHILD and any(map(_is_subprocess, stack)):
            stack += (waiting_for("child processes"),)
        if stack and weight:
            stacks[stack] += weight * _SECONDS[profile["unit"]]
    return stacks


def _is_subprocess(frame: Frame) -> bool:
    return frame.file == "<python>/subprocess.py" and frame.name in ("wait", "communicate")
