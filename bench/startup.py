"""Times loading a route table against pytricia, and a warm start against `import numba`."""

from __future__ import annotations

import argparse
import gzip
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytricia
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether
from scapy.utils import rdpcap, wrpcap
from whole_process import GPUPKT, machine, measure, spread

from gpupkt import RouteTable


def load_pytricia(path: Path) -> tuple[pytricia.PyTricia, pytricia.PyTricia]:
    four, six = pytricia.PyTricia(32), pytricia.PyTricia(128)
    content = path.read_bytes()
    for prefix in (gzip.decompress(content) if content[:2] == b"\x1f\x8b" else content).decode().split():
        (six if ":" in prefix else four)[prefix] = True
    return four, six


def table_load(path: Path, runs: int) -> None:
    ours, theirs = [], []
    for _ in range(runs):
        start = time.perf_counter()
        table = RouteTable.load(path)
        middle = time.perf_counter()
        four, six = load_pytricia(path)
        theirs.append(time.perf_counter() - middle)
        ours.append(middle - start)

        count = len(table)
        addresses = np.random.default_rng(1).integers(1 << 32, size=100_000)
        keys = (four.get_key(address.to_bytes(4)) for address in addresses.tolist())
        lengths = [int(key.partition("/")[2]) if key else -1 for key in keys]
        if count != len(four) + len(six) or table.lookup(addresses).prefix_length.tolist() != lengths:
            sys.exit("the two tables differ")
        del table, four, six  # so that freeing them is not timed

    print(f"\nLoading {count:,} prefixes, IPv4 and IPv6")
    print(f"  RouteTable.load  {spread(ours)}")
    print(f"  pytricia         {spread(theirs)}")
    print(f"  gpupkt is {statistics.median(theirs) / statistics.median(ours):.1f} times as fast")


def warm_start(folder: Path, runs: int) -> None:
    routes, source, output = folder / "routes.txt", folder / "in.pcap", folder / "out.pcap"
    routes.write_text("default\n")
    link = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
    before, after = ([link / IP(src="192.0.2.1", dst="192.0.2.2", ttl=ttl) / UDP()] * 10 for ttl in (64, 63))
    wrpcap(str(source), before)
    route: list[str | Path] = [*GPUPKT, "route", "--device", "cpu", "--routes", routes, source, output]
    ours, theirs = [], []
    for _ in range(1 + runs):  # the first fills the caches
        ours.append(measure(route).seconds)
        theirs.append(measure([sys.executable, "-c", "import numba"]).seconds)
        if list(map(bytes, rdpcap(str(output)))) != list(map(bytes, after)):
            sys.exit("the routed capture is wrong")
        output.unlink()
    del ours[0], theirs[0]

    print(f"\nA whole process, routing {len(before)} packets on the CPU with a warm cache")
    print(f"  gpupkt route     {spread(ours)}")
    print(f"  import numba     {spread(theirs)}")
    print(f"  gpupkt takes {statistics.median(ours) / statistics.median(theirs):.2f} times as long")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("routes", type=Path, help="one prefix a line, plain or gzip")
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    print(f"{machine()}; median (range) of {arguments.runs} runs")
    table_load(arguments.routes, arguments.runs)
    with tempfile.TemporaryDirectory() as folder:
        warm_start(Path(folder), arguments.runs)


if __name__ == "__main__":
    main()
