"""Gives a benchmark's workers cores to themselves. The scheduler may otherwise wake other threads on them."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path


def _is_second_thread(core: int) -> bool:
    siblings = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list")
    return siblings.exists() and re.split("[,-]", siblings.read_text().strip())[0] != str(core)


ALL = sorted(os.sched_getaffinity(0))
WORKERS = sorted(ALL[: len(ALL) // 2], key=_is_second_thread)
OTHERS = ALL[len(ALL) // 2 :]
CORES = WORKERS + OTHERS  # in the order in which workers take them


def loop(workers: int = 1) -> str:
    """The port called "loop", with a core for each of its queues."""
    return f"dpdk:loop?cores={','.join(map(str, CORES[:workers]))}"


LOOP = loop()


@contextlib.contextmanager
def on_cores(*cores: int) -> Iterator[None]:
    """Keeps this thread, and those that it starts, on these cores."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextlib.contextmanager
def others_elsewhere() -> Iterator[None]:
    """For after the pipeline is made. Threads that start in it keep off the workers' half of the cores."""
    with on_cores(*OTHERS):
        yield
