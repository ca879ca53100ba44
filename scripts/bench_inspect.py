"""Generates a large trace and a large profile, and reports what `inspect` needs to read them."""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TextIO

MB = 10**6
MEMORY_LIMIT_BYTES = 1000 * MB
STEP_NS = 1000

# Writes a file of about the given size, and returns metrics that reading it must give.
Writer = Callable[[TextIO, int], dict[str, float]]


def write_trace(file: TextIO, size: int) -> dict[str, float]:
    """Only kernels and their launches, which are the events that cost memory."""
    written = file.write('{"schemaVersion": 1, "traceEvents": [\n')
    for n in itertools.count():
        at = 1_712_000_000_000_000 + 10 * n
        written += file.write(
            f'{{"ph": "X", "cat": "cuda_runtime", "name": "cudaLaunchKernel", "pid": 9, "tid": 9, '
            f'"ts": {at}.125, "dur": 2.5, "args": {{"cbid": 211, "correlation": {n}}}}},\n'
            f'{{"ph": "X", "cat": "kernel", "name": "gemm_{n % 50}", "pid": 0, "tid": 7, '
            f'"ts": {at + 4}.125, "dur": 5.0, "args": {{"device": 0, "stream": 7, '
            f'"correlation": {n}, "registers per thread": 64, "shared memory": 49152}}}}'
        )
        if written >= size:
            break
        written += file.write(",\n")
    file.write("]}")
    return {"kernel_count": n + 1, "busy_us": 5.0 * (n + 1)}


def write_profile(file: TextIO, size: int) -> dict[str, float]:
    """Only instructions, half of them copies with a false dependency: the costly case."""
    written = file.write('{"instruction": [\n')
    for n in itertools.count():
        bank = f"fp32@{0x2000000 + n % 8 * 0x800:#x}[1,1,1][512,1,1]"
        tile = f"fp32@{0x4000 + n % 16 * 0x800:#x}[1,1,1][512,1,1]"
        matmul = f"S[5] (Tensor)++@complete dst={bank}"
        copy = f"S[4] (Scalar)>={n} S[4] (Scalar)++@complete src={bank} dst={tile} channels=128"
        rows = (instruction(n, "Tensor", "MATMUL", matmul), instruction(n, "Scalar", "COPY", copy))
        written += file.write(",\n".join(rows))
        if written >= size:
            break
        written += file.write(",\n")
    file.write(f'], "summary": [{{"total_time": {(n + 1) * STEP_NS / 1e9}}}]}}')
    return {"instruction_count": 2 * (n + 1), "false_dependencies": n}


def instruction(n: int, engine: str, opcode: str, operands: str) -> str:
    return (
        f'{{"id": {2**62 + n}, "pc": {n}, "timestamp": {n * STEP_NS}, "duration": 450, '
        f'"evt_wait_time": 0, "subgroup": "{engine}", "label": "{engine}", "opcode": "{opcode}", '
        f'"operands": "{operands}", "bir_instruction_name": "I-33-{n}", "activation_fn": "", '
        f'"fully_qualified_subgraph": "/sg00", "nki_source_location": "attention.py:158"}}'
    )


def measure(name: str, writer: Writer, size: int) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        path, output = Path(folder, "input.json"), Path(folder, "output.json")
        with path.open("w") as file:
            expected = writer(file, size)
        started = time.perf_counter()
        with output.open("w") as stdout:
            command = [sys.executable, "-m", "orchestrator", "inspect", str(path), "--json"]
            child = subprocess.Popen(command, stdout=stdout)
            _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
        metrics = json.loads(output.read_text())["metrics"] if status == 0 else {}
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    is_right = metrics.items() >= expected.items()
    print(
        f"{name}: {size / MB:.0f} MB file, {peak / MB:.0f} MB peak ({peak / size:.2f} of it), "
        f"{seconds:.0f} s, {'right' if is_right else 'WRONG'} on {expected}"
    )
    return is_right and peak < MEMORY_LIMIT_BYTES


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trace-mb", type=int, default=500)
    parser.add_argument("--profile-mb", type=int, default=1000)
    args = parser.parse_args()
    passed = [
        measure("Kineto trace", write_trace, args.trace_mb * MB),
        measure("Neuron profile", write_profile, args.profile_mb * MB),
    ]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
