"""Records timings of real workloads in many fresh processes, for bench_compare_trials.py.

Every process runs identical code, so any verdict of `slower` or `faster` on them is false.
"""

import json
import os
import sys
import time

SAMPLES = 20


def python_workloads():
    """Each takes about a millisecond, and runs in a new interpreter."""
    import random
    import re
    import zlib

    rng = random.Random(0)
    numbers = [rng.random() for _ in range(6000)]
    text = " ".join(f"{number:x<12.6f}" for number in numbers[:2000])
    document = json.dumps([{"id": n, "value": v} for n, v in enumerate(numbers[:1200])])
    return {
        "arithmetic": lambda: sum(n * n % 7 for n in range(10_000)),
        "dict": lambda: {str(n): n for n in range(6000)},
        "json": lambda: json.loads(document),
        "regex": lambda: re.findall(r"\d\.(\d{2})\d+x+", text),
        "sort": lambda: sorted(numbers),
        "zlib": lambda: zlib.compress(text.encode(), 3),
    }


def torch_workloads():
    """These run in forks of a process that has imported torch, as the product's trials do."""
    import torch

    torch.set_num_threads(1)
    return {
        "matmul": ([(256, 256)] * 2, torch.mm),
        "lora": ([(64, 512), (512, 512), (512, 8)], lambda x, w, a: x @ w + x @ a @ a.T),
        "softmax": ([(512, 512)], lambda x: x.softmax(-1)),
        "transpose": ([(512, 512)], lambda x: x.T.contiguous()),
        "layer_norm": ([(512, 1024)], lambda x: torch.nn.functional.layer_norm(x, (1024,))),
        "attention": ([(1, 2, 192, 64)] * 3, torch.nn.functional.scaled_dot_product_attention),
    }


def sample(call):
    """Microseconds, with the warm-up left in."""
    times = []
    for _ in range(SAMPLES):
        started = time.perf_counter_ns()
        call()
        times.append((time.perf_counter_ns() - started) / 1000)
    return times


def in_new_interpreter(name):
    import subprocess

    command = [sys.executable, "-S", "-E", __file__, "--child", name]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def in_fork(shapes, function):
    import torch

    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            arguments = [torch.ones(shape) for shape in shapes]
            os.write(writing, json.dumps(sample(lambda: function(*arguments))).encode())
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading) as pipe:
        times = json.load(pipe)
    os.waitpid(child, 0)
    return times


def record(path, processes):
    """The workloads take turns, so that each of them sees the whole session."""
    forked = torch_workloads()
    trials = {name: [] for name in (*python_workloads(), *forked)}
    with open(path, "w") as file:  # noqa: PTH123 (pathlib would slow every child's start)
        for _ in range(processes):
            for name, recorded in trials.items():
                times = in_fork(*forked[name]) if name in forked else in_new_interpreter(name)
                recorded.append(times)
        json.dump(trials, file)


def main():
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(sample(python_workloads()[sys.argv[2]])))
        return
    import argparse

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="where to write the JSON")
    parser.add_argument("--processes", type=int, default=140, help="for each workload")
    args = parser.parse_args()
    record(args.file, args.processes)


if __name__ == "__main__":
    main()
