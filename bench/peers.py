"""What the comparisons share: their options, taking turns, timing whole processes, and captures."""

from __future__ import annotations

import argparse
import ctypes
import mmap
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import gpupkt
from gpupkt._bench.cores import on_cores, workers_and_others
from gpupkt._bench.environment import environment
from gpupkt._bench.job import PCAP_HEADER
from gpupkt._bench.results import CellResult, Summary
from gpupkt._bench.traffic import Bytes
from gpupkt._util.formatting import text_table

GPUPKT = [sys.executable, "-m", "gpupkt"]
CORES = workers_and_others()
WORKER, OTHER = CORES.receive[0], CORES.others[-1]  # the core that is timed, and one for the far end

# Linux counts a parent's memory into its child's peak, so a tiny process starts the one that is measured.
_LAUNCHER = """
import os, sys, time
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def options(doc: str | None, repeats: int = 5) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=doc, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=repeats)
    return parser


def begin(parser: argparse.ArgumentParser, *programs: str, own_network: bool = False) -> argparse.Namespace:
    """Parses the options, and names the machine. `own_network` first starts again in a new namespace."""
    parser.add_argument("--unshared", action="store_true", help=argparse.SUPPRESS)
    args, facts = parser.parse_args(), environment("", "")
    if missing := [program for program in programs if not shutil.which(program)]:
        sys.exit(f"{missing[0]} is missing: docs/performance.md names its package")
    if own_network and not args.unshared:
        os.execvp("unshare", ["unshare", "--net", sys.executable, *sys.argv, "--unshared"])
    print(f"{facts.get('cpu')}, {facts['cores']} cores, load {facts['load_at_start']}; no NIC")
    return args


def compare(
    title: str, units: Sequence[str], cases: Mapping[str, Callable[[], Any]], repeats: int, peer: str = ""
) -> dict[str, list[Summary]]:
    """The cases take turns, each giving a figure in each unit. Prints their medians and ranges.

    The first figure is also given as a share of the highest among the cases whose names start with `peer`.
    """
    runs: dict[str, list[Any]] = {name: [] for name in cases}
    for repeat in range(repeats):
        for name in reversed(runs) if repeat % 2 else runs:
            runs[name].append(np.atleast_1d(cases[name]()).tolist())
    found = {name: [Summary.of(column) for column in zip(*rows, strict=True)] for name, rows in runs.items()}
    table: list[list[object]] = [["", *units], *([name, *row] for name, row in found.items())]
    if peer:
        best = max(row[0].median for name, row in found.items() if name.startswith(peer))
        shares = [f"of {peer}", *(f"{row[0].median / best:.0%}" for row in found.values())]
        table = [[*line, share] for line, share in zip(table, shares, strict=True)]
    print(f"\n{title}\n{text_table(table, '<' + '>' * 9)}", flush=True)
    return found


def checked(result: CellResult) -> CellResult:
    if result.status != "ok":
        sys.exit(f"{result.cell}: {result.reason}")
    return result


def timed_run(pipeline: gpupkt.Pipeline, seconds: float) -> gpupkt.Report:
    """For ports that the harness has no link for. Other threads keep off the worker's core."""
    with on_cores(CORES.others):
        report = pipeline.run(duration=seconds)
    assert 0 < report.tx.packets == report.rx.packets, report
    return report


def mpps(report: gpupkt.Report) -> float:
    return report.tx.packets / report.seconds / 1e6


class ProcessCost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mib: float


COST_UNITS = "seconds", "CPU seconds", "peak MiB"


def time_process(command: Sequence[str | Path]) -> ProcessCost:
    """From start to exit. If it fails, this exits with its messages."""
    warm = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # an installed package has its bytecode
    launch = [sys.executable, "-S", "-c", _LAUNCHER, *command]
    done = subprocess.run(launch, capture_output=True, text=True, env=warm)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    seconds, cpu_seconds, kib = map(float, done.stdout.split())
    return ProcessCost(seconds, cpu_seconds, kib / 1024)


def time_writer(command: Sequence[str | Path], output: Path, size: int) -> ProcessCost:
    """`time_process`, for one that writes `size` bytes to a new file, into pages that have been touched.

    A virtual machine may give its free pages back to the host within seconds, and then pays several times a
    write's cost to fault them in. So this touches enough first, and frees them just ahead of the output.
    """
    lead, huge = 256 << 20, 2 << 20
    with mmap.mmap(-1, size + lead, mmap.MAP_PRIVATE | mmap.MAP_POPULATE):
        pass  # this touches the free blocks that are too small for huge pages, which are never given back
    with mmap.mmap(-1, size + lead, mmap.MAP_PRIVATE) as pages, ThreadPoolExecutor(1) as pool:
        pages.madvise(mmap.MADV_HUGEPAGE)
        np.frombuffer(pages, np.uint8)[:: mmap.PAGESIZE] = 1
        pages.madvise(mmap.MADV_DONTNEED, 0, lead)
        cost = pool.submit(time_process, command)
        while wait([cost], 0.02).not_done:
            written = output.stat().st_size if output.exists() else 0
            pages.madvise(mmap.MADV_DONTNEED, 0, (written + lead) // huge * huge)
    return cost.result()


def c_library(source: str, *flags: str) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        command = ["cc", "-O3", "-Wall", "-shared", "-fPIC", "-o", f"{folder}/bench.so", "-xc", "-", *flags]
        subprocess.run(command, input=source, text=True, check=True)
        return ctypes.CDLL(f"{folder}/bench.so")


def record_type(size: int) -> np.dtype[np.void]:
    return np.dtype([("seconds", "<u4"), ("fraction", "<u4"), ("lengths", "<u4", 2), ("frame", "u1", size)])


def records_of(frames: Bytes, microseconds: NDArray[np.int64] | int = 0) -> NDArray[np.void]:
    records = np.zeros(len(frames), record_type(frames.shape[1]))
    records["seconds"], records["fraction"] = divmod(microseconds, 10**6)
    records["lengths"], records["frame"] = frames.shape[1], frames
    return records


def write_capture(path: Path, frames: Bytes, microseconds: NDArray[np.int64] | int = 0) -> None:
    with path.open("wb") as file:
        file.writelines([PCAP_HEADER, records_of(frames, microseconds).data])


def read_capture(path: Path, size: int = 64) -> NDArray[np.void]:
    """Its frames must all have that size."""
    records = np.fromfile(path, record_type(size), offset=len(PCAP_HEADER))
    assert path.stat().st_size == len(PCAP_HEADER) + records.nbytes and (records["lengths"] == size).all()
    return records
