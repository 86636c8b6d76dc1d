"""The extra work in each handler, set by the benchmark through the environment."""

import os
import time

BLOCK_SECONDS = float(os.environ.get("BENCH_BLOCK_SECONDS", "0"))
COMPUTE_SECONDS = float(os.environ.get("BENCH_COMPUTE_SECONDS", "0"))


def compute() -> None:
    until = time.thread_time() + COMPUTE_SECONDS
    while time.thread_time() < until:
        sum(range(200))
