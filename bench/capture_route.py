"""Routes a large capture into another on the CPU, against `tcprewrite --ttl=-1`.

Each figure is a whole process: for gpupkt that includes starting Python and loading the routes, with
compiled stages already cached. tcprewrite looks up no routes. Every output is compared with NumPy's.
"""

from __future__ import annotations

import argparse
import os
import shutil
import statistics
import struct
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from whole_process import GPUPKT, Cost, machine, measure, spread

from gpupkt import RouteTable

FILE_HEADER = struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 1)
# A 60-byte UDP frame with no UDP checksum. Its TTL, IP checksum and destination are filled in later.
FRAME = bytes.fromhex(
    "020000000002 020000000001 0800  4500002e 00000000 00110000 c0000201 00000000  04000400 001a0000"
) + bytes(18)
RECORD = np.dtype([("seconds", "<u4"), ("fraction", "<u4"), ("lengths", "<u4", 2), ("frame", ">u2", 30)])
CHUNK = 1 << 18


def routable(routes: Path, count: int) -> NDArray[np.uint32]:
    """Addresses drawn evenly from all those that have a route."""
    table = RouteTable.load(routes)
    addresses = np.random.default_rng(1).integers(1 << 32, size=4 * count, dtype=np.uint32)
    forwards = np.array([not hop.blackhole for hop in table.next_hops] + [False])
    found = addresses[forwards[table.lookup(addresses).hop_index]][:count]
    if len(found) < count:
        sys.exit(f"{routes} covers too few addresses: give a full Internet table")
    return found


def records(count: int, destinations: NDArray[np.uint32], ttl: int) -> Iterator[NDArray[np.void]]:
    for first in range(0, count, CHUNK):
        numbers = np.arange(first, min(first + CHUNK, count))
        chunk = np.zeros(len(numbers), RECORD)
        chunk["seconds"], chunk["fraction"] = divmod(numbers, 1_000_000)
        chunk["lengths"] = len(FRAME)
        chunk["frame"] = np.frombuffer(FRAME, ">u2")
        header = chunk["frame"][:, 7:17]
        header[:, 4] |= ttl << 8
        header[:, 8], header[:, 9] = divmod(destinations[numbers % len(destinations)], 1 << 16)
        header[:, 5] = -header.sum(axis=1, dtype=np.int64) % 0xFFFF
        yield chunk


def check(path: Path, count: int, destinations: NDArray[np.uint32]) -> None:
    with path.open("rb") as file:
        nanoseconds = file.read(len(FILE_HEADER))[:4] == struct.pack("<I", 0xA1B23C4D)
        for expected in records(count, destinations, ttl=63):
            expected["fraction"] *= 1000 if nanoseconds else 1
            if file.read(expected.nbytes) != expected.tobytes():
                sys.exit(f"{path.name} does not hold the input with each TTL one lower")
        if file.read(1):
            sys.exit(f"{path.name} holds more than the input")


def compare(folder: Path, routes: Path, count: int, destinations: NDArray[np.uint32], runs: int) -> None:
    source = folder / "in.pcap"
    with source.open("wb") as file:
        file.write(FILE_HEADER)
        file.writelines(chunk.tobytes() for chunk in records(count, destinations, ttl=64))
    commands: dict[str, list[str | Path]] = {
        "full table": [*GPUPKT, "route", "--device", "cpu", "--routes", routes, source],
        "one route": [*GPUPKT, "route", "--device", "cpu", "--routes", folder / "default.txt", source],
        "tcprewrite": ["tcprewrite", "--ttl=-1", "--infile", source, "--outfile"],
    }
    (folder / "default.txt").write_text("default")
    os.sync()  # or the input is still being written out while the first runs are timed
    measure([*commands["full table"], folder / "warm.pcap", "--count", "1"])
    costs: dict[str, list[Cost]] = {name: [] for name in commands}
    for _ in range(runs):
        for name, command in commands.items():
            output = folder / f"{name}.pcap"
            costs[name].append(measure([*command, output]))
            check(output, count, destinations)
            output.unlink()

    size = f"{source.stat().st_size / 1e6:,.0f} MB"
    print(f"\n{count:,} packets of {len(FRAME)} bytes ({size}) to {len(destinations):,} random destinations")
    medians = {name: statistics.median(cost.seconds for cost in costs[name]) for name in costs}
    for name, median in medians.items():
        seconds, peaks = zip(*costs[name], strict=True)
        print(f"  {name:<11} {spread(seconds)}  {count / median / 1e6:6.2f} Mpps  peak {max(peaks):4.0f} MiB")
    for name in "full table", "one route":
        print(f"  with {name}: {medians['tcprewrite'] / medians[name]:.1f} times tcprewrite's rate")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("routes", type=Path, help="a full Internet table, one prefix a line")
    parser.add_argument("--packets", type=int, default=20_000_000, help="a tenth as many are also run")
    parser.add_argument("--destinations", type=int, nargs="+", default=[1 << 20], help="a run each")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--dir", type=Path, help="where to put the captures: 152 bytes a packet")
    arguments = parser.parse_args()
    if not shutil.which("tcprewrite"):
        sys.exit("tcprewrite is missing: install the tcpreplay package")

    destinations = routable(arguments.routes, max(arguments.destinations))
    with tempfile.TemporaryDirectory(dir=arguments.dir) as folder:
        print(f"{machine()}; files in {Path(folder).parent}; median (range) of {arguments.runs} runs")
        cases = [(arguments.packets // 10, arguments.destinations[0])]
        for count, spread_over in cases + [(arguments.packets, each) for each in arguments.destinations]:
            compare(Path(folder), arguments.routes, count, destinations[:spread_over], arguments.runs)


if __name__ == "__main__":
    main()
