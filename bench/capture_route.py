"""Routes a large capture into another on the CPU, against `tcprewrite --ttl=-1`.

Each figure is a whole process: for gpupkt that includes starting Python and loading the routes, with
compiled stages already cached. tcprewrite looks up no routes. Every output is compared with NumPy's.
"""

from __future__ import annotations

import functools
import os
import struct
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from peers import COST_UNITS, GPUPKT, begin, compare, options, records_of, time_process, time_writer

from gpupkt import RouteTable
from gpupkt._bench.job import PCAP_HEADER
from gpupkt._bench.traffic import SHORTEST, FrameSet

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
        fields = {"dst": destinations[numbers % len(destinations)], "ttl": ttl}
        yield records_of(FrameSet(len(numbers), [SHORTEST], fields).rows[:, :SHORTEST], numbers)


def check(path: Path, count: int, destinations: NDArray[np.uint32]) -> None:
    with path.open("rb") as file:
        nanoseconds = file.read(len(PCAP_HEADER))[:4] == struct.pack("<I", 0xA1B23C4D)
        for expected in records(count, destinations, ttl=63):
            expected["fraction"] *= 1000 if nanoseconds else 1
            if file.read(expected.nbytes) != expected.tobytes():
                sys.exit(f"{path.name} does not hold the input with each TTL one lower")
        if file.read(1):
            sys.exit(f"{path.name} holds more than the input")


def route(folder: Path, routes: Path, count: int, destinations: NDArray[np.uint32], repeats: int) -> None:
    source = folder / "in.pcap"
    with source.open("wb") as file:
        file.write(PCAP_HEADER)
        file.writelines(chunk.tobytes() for chunk in records(count, destinations, ttl=64))
    commands: dict[str, list[str | Path]] = {
        "full table": [*GPUPKT, "route", "--device", "cpu", "--routes", routes, source],
        "one route": [*GPUPKT, "route", "--device", "cpu", "--routes", folder / "default.txt", source],
        "tcprewrite": ["tcprewrite", "--ttl=-1", "--infile", source, "--outfile"],
    }
    (folder / "default.txt").write_text("default")
    os.sync()  # or the input is still being written out while the first runs are timed
    time_process([*commands["full table"], folder / "warm.pcap", "--count", "1"])

    def run(command: list[str | Path]) -> tuple[float, ...]:
        out = folder / "out.pcap"
        cost = time_writer([*command, out], out, source.stat().st_size)
        check(out, count, destinations)
        out.unlink()
        return count / cost.seconds / 1e6, *cost

    cases = {name: functools.partial(run, command) for name, command in commands.items()}
    title = f"{count:,} packets of {SHORTEST} bytes to {len(destinations):,} random destinations"
    compare(title, ["Mpps", *COST_UNITS], cases, repeats, "tcprewrite")


def main() -> None:
    parser = options(__doc__, repeats=3)
    parser.add_argument("routes", type=Path, help="a full Internet table")
    parser.add_argument("--packets", type=int, default=20_000_000, help="a tenth as many are also run")
    parser.add_argument("--destinations", type=int, default=1 << 20)
    parser.add_argument("--dir", type=Path, help="where to put the captures: 152 bytes a packet")
    args = begin(parser, "tcprewrite")
    destinations = routable(args.routes, args.destinations)
    with tempfile.TemporaryDirectory(dir=args.dir) as folder:
        for count in args.packets // 10, args.packets:
            route(Path(folder), args.routes, count, destinations, args.repeats)


if __name__ == "__main__":
    main()
