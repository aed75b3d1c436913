"""Gives a benchmark's workers cores to themselves. The scheduler may otherwise wake other threads on them."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from gpupkt._bench import cores

ALL = sorted(os.sched_getaffinity(0))
WORKERS = sorted(ALL[: len(ALL) // 2], key=cores.is_second_thread)
OTHERS = ALL[len(ALL) // 2 :]
CORES = WORKERS + OTHERS  # in the order in which workers take them


def loop(workers: int = 1) -> str:
    """The port called "loop", with a core for each of its queues."""
    return f"dpdk:loop?cores={','.join(map(str, CORES[:workers]))}"


LOOP = loop()


def on_cores(*chosen: int) -> contextlib.AbstractContextManager[None]:
    return cores.on_cores(list(chosen))


@contextlib.contextmanager
def others_elsewhere() -> Iterator[None]:
    """For after the pipeline is made. Threads that start in it keep off the workers' half of the cores."""
    with on_cores(*OTHERS):
        yield
