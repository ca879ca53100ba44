"""The peer in bench_speed.py: Hydra multirun, hydra-ray-launcher and MLflow's fluent API."""

import statistics
import time

import hydra
from omegaconf import DictConfig


@hydra.main(version_base="1.3", config_path=None)
def main(config: DictConfig) -> None:
    import mlflow
    import torch
    import trivial

    torch.set_num_threads(1)
    arguments = trivial.inputs(config.n)
    torch.testing.assert_close(trivial.add(*arguments), trivial.reference(*arguments))
    times_us = []
    for _ in range(20):
        started = time.perf_counter()
        trivial.add(*arguments)
        times_us.append((time.perf_counter() - started) * 1e6)
    with mlflow.start_run():
        mlflow.log_params({"kernel": "trivial", "n": config.n})
        mlflow.log_metric("latency_us", statistics.median(times_us))


if __name__ == "__main__":
    main()
