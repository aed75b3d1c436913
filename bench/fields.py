"""Writes eight fields of a capture to Parquet on the CPU, against `tshark -T fields` into a text file.

Each figure is a whole process on two cores, with default settings and the stage already compiled. The traffic
is 65,536 flows between random addresses. Of ten packets, one is a DNS query and one an HTTP request or a TLS
ClientHello. The Parquet file must hold what tshark prints. A capture a fifth as long shows any growth
in memory.
"""

from __future__ import annotations

import functools
import os
import struct
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet
from peers import COST_UNITS, GPUPKT, begin, compare, options, time_process

from gpupkt._bench.cores import on_cores
from gpupkt._bench.job import PCAP_HEADER

NAMES = [
    "frame.len",
    "ip.src",
    "ip.dst",
    "ip.proto",
    "tcp.srcport",
    "tcp.dstport",
    "udp.dstport",
    "dns.qry.name",
]
FLOWS = 1 << 16
# tshark at its quickest: no names are looked up, and it keeps no TCP state that these fields do not need.
UNNEEDED = "analyze_sequence_numbers", "desegment_tcp_streams", "calculate_timestamps"
TSHARK = "tshark -n " + " ".join(f"-o tcp.{each}:FALSE" for each in UNNEEDED)


def sized(data: bytes, width: int = 2) -> bytes:
    return len(data).to_bytes(width) + data


def transport(number: int, port: int) -> tuple[int, bytes]:
    host = b"host%d.example.com" % (number % 5000)
    if number % 10 == 0:
        question = b"".join(sized(label, 1) for label in host.split(b".")) + b"\0\0\1\0\1"
        message = struct.pack(">6H", number, 0x100, 1, 0, 0, 0) + question
        return 17, struct.pack(">4H", port, 53, 8 + len(message), 0) + message
    if number % 20 == 1:
        server, data = 80, b"GET / HTTP/1.1\r\nHost: %s\r\n\r\n" % host
    elif number % 20 == 11:
        hello = (
            b"\3\3"
            + bytes(33)
            + sized(b"\x13\1")
            + b"\1\0"
            + sized(bytes(2) + sized(sized(b"\0" + sized(host))))
        )
        server, data = 443, b"\x16\3\1" + sized(b"\1" + sized(hello, 3))
    else:
        server, data = 443, b"\x17\3\3" + sized(bytes(200)) if number % 2 else b""
    return 6, struct.pack(">HHIIBBHHH", port, server, 1, 1, 0x50, 0x18 if data else 0x10, 8192, 0, 0) + data


def write_input(path: Path, count: int) -> None:
    records, hosts = [], np.random.default_rng(1).integers(1 << 24, 223 << 24, (FLOWS, 2)).tolist()
    for number, (source, destination) in enumerate(hosts[:count]):
        protocol, body = transport(number, 49152 + number % 16384)
        header = struct.pack(
            ">BBHHHBBHII", 0x45, 0, 20 + len(body), 1, 0, 64, protocol, 0, source, destination
        )
        frame = bytes.fromhex("020000000002 020000000001 0800") + header + body
        records.append(struct.pack("<4I", 1_700_000_000, number, len(frame), len(frame)) + frame)
    with path.open("wb") as file:
        file.write(PCAP_HEADER)
        for first in range(0, count, FLOWS):
            file.write(b"".join(records[: count - first]))


def check(ours: Path, theirs: Path) -> None:
    table = pyarrow.parquet.read_table(ours)
    expected = pyarrow.csv.read_csv(
        theirs,
        pyarrow.csv.ReadOptions(column_names=NAMES),
        pyarrow.csv.ParseOptions(delimiter="\t"),
        pyarrow.csv.ConvertOptions(column_types=table.schema, strings_can_be_null=True),
    )
    if not table.equals(expected):
        sys.exit(f"{ours.name} does not hold what tshark printed")


def measure(folder: Path, count: int, repeats: int, peer_repeats: int) -> None:
    source, ours, theirs = folder / "in.pcap", folder / "out.parquet", folder / "tshark.tsv"
    write_input(source, count)
    os.sync()
    chosen = [word for name in NAMES for word in ("-e", name)]
    command: list[str | Path] = [
        *GPUPKT,
        "fields",
        "--device",
        "cpu",
        source,
        *chosen,
        "--output",
        ours,
        "--force",
    ]
    peer = [
        "sh",
        "-c",
        f'exec {TSHARK} -r "$0" -T fields -E occurrence=f {" ".join(chosen)} > "$1"',
        source,
        theirs,
    ]
    time_process([*command, "--count", "1"])

    def run(command: list[str | Path]) -> tuple[float, ...]:
        cost = time_process(command)
        if command is not peer:
            check(ours, theirs)
        return count / cost.seconds / 1e6, *cost

    title, units = f"{count:,} packets", ["Mpps", *COST_UNITS]
    slow = compare(title, units, {"tshark": functools.partial(run, peer)}, min(peer_repeats, repeats))[
        "tshark"
    ]
    fast = compare(title, units, {"gpupkt fields": functools.partial(run, command)}, repeats)["gpupkt fields"]
    print(f"{fast[0].median / slow[0].median:.1f} times tshark")


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--packets", type=float, default=5e6, help="a fifth as many are also run")
    parser.add_argument("--tshark-repeats", type=int, default=1)
    parser.add_argument("--dir", type=Path, help="where to put the files: 230 bytes a packet")
    args = begin(parser, "tshark")
    with tempfile.TemporaryDirectory(dir=args.dir) as folder, on_cores(sorted(os.sched_getaffinity(0))[:2]):
        for count in int(args.packets) // 5, int(args.packets):
            measure(Path(folder), count, args.repeats, args.tshark_repeats)


if __name__ == "__main__":
    main()
