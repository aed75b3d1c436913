"""Routes, searches and unpacks one capture on the CPU, with more and more cores.

Each command has its default settings, and is given its cores as `taskset` would. The rate is that of the run
in its report, and the seconds are the whole process. The router's counts are checked, and the search's rows
must be the same on any number of cores, and count what a plain search finds.
"""

from __future__ import annotations

import csv
import functools
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from capture_route import routable
from peers import COST_UNITS, GPUPKT, begin, compare, options, records_of, time_process

from gpupkt._bench.cores import on_cores, workers_and_others
from gpupkt._bench.job import PCAP_HEADER
from gpupkt._bench.traffic import SHORTEST, FrameSet
from gpupkt._bench.workloads.matching import Matching

IMIX = [SHORTEST] * 7 + [590] * 4 + [1514]
Report = dict[str, Any]


def write(path: Path, frames: FrameSet, size: float) -> int:
    """Repeats the frames until the capture has about that size. Returns how many times."""
    sizes = set(frames.lengths.tolist())
    records = {length: iter(records_of(frames.rows[frames.lengths == length, :length])) for length in sizes}
    body = b"".join(next(records[length]).tobytes() for length in frames.lengths.tolist())
    times = max(int(size) // len(body), 1)
    with path.open("wb") as file:
        file.writelines([PCAP_HEADER, *[body] * times])
    os.sync()
    return times


def scale(
    title: str, command: list[Any], check: Callable[[Report], None], folder: Path, repeats: int
) -> None:
    def run(cores: int) -> tuple[float, ...]:
        with on_cores(workers_and_others(cores).receive):
            cost = time_process([*GPUPKT, *command, "--device", "cpu", "--json", folder / "report.json"])
        check(report := json.loads((folder / "report.json").read_text()))
        return report["rx"]["packets"] / report["seconds"] / 1e6, *cost

    run(1)  # to compile
    most = len(os.sched_getaffinity(0))
    counts = [count for count in (2, 4, 8, 16) if count <= most]
    cases = {f"{count} cores": functools.partial(run, count) for count in counts}
    compare(title, ["Mpps", *COST_UNITS], {"one core": lambda: run(1)} | cases, repeats, "one core")


def route(folder: Path, routes: Path, sizes: list[int], args: Any) -> None:
    frames = FrameSet(args.distinct, sizes, {"dst": routable(routes, args.distinct)})
    count = len(frames) * write(folder / "in.pcap", frames, args.bytes)

    def check(report: Report) -> None:
        if report["tx"]["packets"] != count:
            sys.exit(f"the router sent {report['tx']['packets']:,} packets of {count:,}")

    title = f"Routing {count:,} packets of {'IMIX' if sizes == IMIX else f'{sizes[0]} bytes'} to null:"
    scale(title, ["route", "--routes", routes, folder / "in.pcap", "null:"], check, folder, args.repeats)


def search(folder: Path, args: Any) -> None:
    workload, rows = Matching(), folder / "rows.csv"
    frames = workload.traffic(min(args.distinct, 1 << 15), IMIX)
    times = write(folder / "in.pcap", frames, args.bytes)
    hits = workload.expected_hits(frames, np.full(len(frames), times))
    expected = Counter({each.decode(): n for each, n in zip(workload.patterns, hits.tolist(), strict=True)})
    (folder / "patterns.txt").write_bytes(b"\n".join(workload.patterns))
    seen = set()

    def check(report: Report) -> None:
        seen.add(text := rows.read_text())
        if len(seen) > 1 or Counter(row["pattern"] for row in csv.DictReader(text.splitlines())) != expected:
            sys.exit("the search's rows differ from run to run, or from those of a plain search")

    title = f"Searching {len(frames) * times:,} packets of IMIX for {len(hits):,} patterns"
    command = ["search", folder / "in.pcap", "--patterns", folder / "patterns.txt", "--csv", rows]
    scale(title, command, check, folder, args.repeats)


def unpack(folder: Path, args: Any) -> None:
    """The workload's payloads are random letters, so that there is something to unpack."""
    frames = Matching().traffic(min(args.distinct, 1 << 15), IMIX)
    count = len(frames) * write(folder / "in.pcap", frames, args.bytes / 10)

    def check(report: Report) -> None:
        if report["tx"]["packets"] != count:
            sys.exit(f"{report['tx']['packets']:,} packets were read of {count:,}")

    for packer in ["bzip2"], ["xz", "-1", "-T4"], ["pzstd", "-q"]:
        with (folder / "in.pcap").open("rb") as plain, (folder / "packed").open("wb") as packed:
            subprocess.run([*packer, "-c"], stdin=plain, stdout=packed, check=True)
        title = f"Reading {count:,} packets of IMIX that {packer[0]} has packed"
        scale(title, ["forward", folder / "packed", "null:"], check, folder, args.repeats)


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("routes", type=Path, help="a full Internet table")
    parser.add_argument("--bytes", type=float, default=2e9, help="the size of each capture")
    parser.add_argument("--distinct", type=int, default=1 << 18, help="destinations")
    parser.add_argument("--dir", type=Path, help="where to put the captures")
    args = begin(parser)
    with tempfile.TemporaryDirectory(dir=args.dir) as folder:
        for sizes in [SHORTEST], IMIX:
            route(Path(folder), args.routes, sizes, args)
        search(Path(folder), args)
        unpack(Path(folder), args)


if __name__ == "__main__":
    main()
