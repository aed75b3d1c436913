"""Rewrites a large capture into another on the CPU with `--pnat --portmap --fixcsum`, against tcprewrite.

Each figure is a whole process: for gpupkt that includes starting Python, with compiled stages already cached.
The input is UDP with wrong checksums, and half of its addresses and ports match a rule. Every output must
hold the frames that tcprewrite wrote first, whose addresses and ports are checked against NumPy's.
A plain copy shows what reading and writing alone cost.
"""

from __future__ import annotations

import functools
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from peers import (
    COST_UNITS,
    GPUPKT,
    begin,
    compare,
    options,
    record_type,
    records_of,
    time_process,
    time_writer,
)

from gpupkt._bench.job import PCAP_HEADER
from gpupkt._bench.traffic import Bytes, FrameSet

FLAGS = ["--pnat=10.0.0.0/8:172.0.0.0/8", "--portmap=80:8080", "--fixcsum"]
COPY = "a plain copy, by dd"
DISTINCT, CHUNK = 4096, 1 << 16
FIELDS, UDP_CHECKSUM, PAYLOAD = slice(26, 38), 40, 42


def frames(size: int, network: int, port: int) -> Bytes:
    rng = np.random.default_rng(1)
    src, dst = (
        rng.choice([network, 192], DISTINCT) << 24 | rng.integers(1 << 24, size=DISTINCT) for _ in "sd"
    )
    fields = {"src": src, "dst": dst, "sport": 40000, "dport": rng.choice([port, 443], DISTINCT)}
    rows = FrameSet(DISTINCT, [size], fields).rows[:, :size]
    rows[:, UDP_CHECKSUM], rows[:, PAYLOAD:] = 1, rng.integers(256, size=(DISTINCT, size - PAYLOAD))
    return rows


def records_in(path: Path, size: int) -> NDArray[np.void]:
    return np.memmap(path, record_type(size), "r", len(PCAP_HEADER))


def rewrite(folder: Path, size: int, count: int, repeats: int) -> None:
    source, output, before = folder / "in.pcap", folder / "out.pcap", frames(size, 10, 80)
    chunks = [np.arange(first, min(first + CHUNK, count)) for first in range(0, count, CHUNK)]
    with source.open("wb") as file:
        file.write(PCAP_HEADER)
        file.writelines(records_of(before[numbers % DISTINCT], numbers).data for numbers in chunks)
    ends: list[str | Path] = ["-i", source, "-o", output, *FLAGS]
    commands = {"gpupkt": [*GPUPKT, "replay", "--device", "cpu", *ends], "tcprewrite": ["tcprewrite", *ends]}
    commands[COPY] = ["dd", f"if={source}", f"of={output}", "bs=2M"]
    time_process(commands["tcprewrite"])
    after = np.array(records_in(output, size)["frame"][:DISTINCT])
    if (after[:, FIELDS] != frames(size, 172, 8080)[: len(after), FIELDS]).any():
        sys.exit("tcprewrite did not give the addresses and ports that the rules call for")
    output.unlink()
    time_process([*commands["gpupkt"], "--count", "1"])
    output.unlink()
    os.sync()  # or the input is still being written out while the first runs are timed

    def run(name: str) -> tuple[float, ...]:
        cost, records = time_writer(commands[name], output, source.stat().st_size), records_in(output, size)
        wanted = before if name == COPY else after
        if len(records) != count or any((records["frame"][n] != wanted[n % DISTINCT]).any() for n in chunks):
            sys.exit(f"{name} did not write the expected frames")
        output.unlink()
        return count / cost.seconds / 1e6, *cost

    cases = {name: functools.partial(run, name) for name in commands}
    compare(f"{count:,} packets of {size:,} bytes", ["Mpps", *COST_UNITS], cases, repeats, "tcprewrite")


def main() -> None:
    parser = options(__doc__, repeats=5)
    parser.add_argument("--bytes", type=float, default=2e9, help="of each capture")
    parser.add_argument(
        "--sizes", type=int, nargs="+", default=[64, 354, 1514], help="354 is the mean of IMIX"
    )
    parser.add_argument("--dir", type=Path, help="where to put the two captures")
    args = begin(parser, "tcprewrite")
    with tempfile.TemporaryDirectory(dir=args.dir) as folder:
        for size in args.sizes:
            rewrite(Path(folder), size, int(args.bytes) // record_type(size).itemsize, args.repeats)


if __name__ == "__main__":
    main()
