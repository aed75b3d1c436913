"""Copies a capture on the CPU with its metadata and without, against editcap.

Each figure is a whole process with default settings, and `metadata=false` is the copy that carries nothing.
The pcapng has named interfaces, names and secrets, and one packet in a thousand has a comment. A copy
with metadata must equal its input, and the others must have its packets.
"""

from __future__ import annotations

import filecmp
import functools
import os
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from peers import COST_UNITS, GPUPKT, begin, compare, options, time_writer

from gpupkt._bench.traffic import FrameSet
from gpupkt._ports.capture import blocks

PERIOD = 1000  # packets


def write_input(path: Path, count: int, size: int) -> None:
    """As gpupkt writes pcapng itself, so that a copy is the same bytes."""
    keys = b"CLIENT_RANDOM " + b"0" * 64 + b" " + b"1" * 96 + b"\n"
    head = [
        blocks.PLAIN_SECTION._replace(options=((blocks.COMMENT, b"a benchmark"),)),
        *(blocks.plain_interface(1, (blocks.IF_NAME, name)) for name in (b"eth0", b"eth1")),
        blocks.Block(blocks.NAMES, records=((1, bytes([10, 0, 0, 1]) + b"host.example\0"),)),
        blocks.Block(blocks.SECRETS, (0x544C534B, len(keys)), data=keys),
    ]
    frames, period = FrameSet(PERIOD, [size], {"sport": np.arange(PERIOD)}).rows, b""
    for n in range(PERIOD):
        body = struct.pack("=5I", n // 10 % 2, 1, n, size, size) + frames[n].tobytes()[:size].ljust(
            size, b"\0"
        )
        body += bytes(-size % 4) + struct.pack("=HH4s4x", blocks.COMMENT, 4, b"look") * (n == 0)
        period += struct.pack("=II", 6, len(body) + 12) + body + struct.pack("=I", len(body) + 12)
    with path.open("wb") as file:
        file.writelines(map(bytes, head))
        file.writelines(period for _ in range(count // PERIOD))


def totals(path: Path) -> str:
    return subprocess.run(["capinfos", "-TrcdM", path], capture_output=True, text=True).stdout.split("\t", 1)[
        1
    ]


def copy(folder: Path, count: int, size: int, repeats: int) -> None:
    source, out = folder / "in.pcapng", folder / "out.pcapng"
    write_input(source, count, size)
    expected = functools.cache(lambda: totals(source))
    forward: list[str | Path] = [*GPUPKT, "forward", "--device", "cpu", source]
    commands: dict[str, list[str | Path]] = {
        "with metadata": [*forward, out],
        "metadata=false": [*forward, f"{out}?metadata=false"],
        "editcap": ["editcap", source, out],
    }
    os.sync()

    def run(name: str) -> tuple[float, ...]:
        cost = time_writer(commands[name], out, source.stat().st_size)
        if not (filecmp.cmp(source, out, False) if name == "with metadata" else totals(out) == expected()):
            sys.exit(f"{name}: the copy differs from its input")
        out.unlink()
        return count // PERIOD * PERIOD / cost.seconds / 1e6, *cost

    cases = {name: functools.partial(run, name) for name in commands}
    compare(
        f"{count:,} packets of {size} bytes",
        ["Mpps", *COST_UNITS],
        cases,
        repeats,
        "metadata=false",
    )


def main() -> None:
    parser = options(__doc__, repeats=9)
    parser.add_argument("--bytes", type=float, default=2e9, help="about the size of each capture")
    parser.add_argument("--dir", type=Path, help="where to put two of them")
    args = begin(parser, "editcap", "capinfos")
    with tempfile.TemporaryDirectory(dir=args.dir) as folder:
        for size in 60, 1514:
            copy(Path(folder), max(int(args.bytes) // (size + 32), PERIOD), size, args.repeats)


if __name__ == "__main__":
    main()
