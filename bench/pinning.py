"""Gives a benchmark's worker a core to itself. The scheduler may otherwise wake other threads on it."""

import contextlib
import os

CORES = sorted(os.sched_getaffinity(0))
LOOP = f"dpdk:loop?cores={CORES[0]}"


@contextlib.contextmanager
def others_elsewhere():
    """For after the pipeline is made. Threads that start in it keep off the worker's half of the cores."""
    os.sched_setaffinity(0, CORES[len(CORES) // 2 :])
    try:
        yield
    finally:
        os.sched_setaffinity(0, CORES)
