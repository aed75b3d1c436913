"""The workload `match` on 1,500-byte packets in circling mbufs, beside one core of Hyperscan.

Hyperscan scans each payload in block mode from a C loop, with nothing to receive or send. The hits of both
are checked against a plain search. Rates count whole packets.

Then it searches a capture of TCP streams that are in order, across segments and with `stream=False`, on one
core and on all. One seam in 101 is in a pattern, and each run's hits are checked.
"""

from __future__ import annotations

import ctypes
import functools
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from peers import WORKER, begin, c_library, checked, compare, options, write_capture

import gpupkt
from gpupkt._bench.cores import on_cores
from gpupkt._bench.matrix import Cell, Settings
from gpupkt._bench.session import Session
from gpupkt._bench.traffic import TCP_PAYLOAD_AT, TCP_SEQ_AT, Bytes, FrameSet, Numbers
from gpupkt._bench.traffic import UDP_PAYLOAD_AT as HEADERS
from gpupkt._bench.workloads.matching import LETTERS, Matching
from gpupkt.kernels import Match

SIZE = 1500
HS_MODE_BLOCK = 1
SCAN_ALL = """
typedef int (*on_match)(unsigned, unsigned long long, unsigned long long, unsigned, void *);
typedef int (*scanner)(void *, const char *, unsigned, unsigned, void *, on_match, void *);
static int count(unsigned id, unsigned long long from, unsigned long long to, unsigned flags, void *hits) {
    ((long *)hits)[id]++;
    return 0;
}
void scan_all(scanner scan, void *database, void *scratch, char *at, int size, int step, int n, long *hits) {
    for (; n--; at += step)
        scan(database, at, size, 0, scratch, count, hits);
}
"""


def hyperscan(patterns: list[bytes]) -> tuple[str, Callable[[Bytes], Numbers]]:
    """Its version, and a function that counts each pattern's matches in some frames."""
    library, n = ctypes.CDLL("libhs.so.5"), len(patterns)
    library.hs_version.restype = ctypes.c_char_p
    database, scratch, error = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    texts, sizes = (ctypes.c_char_p * n)(*patterns), (ctypes.c_size_t * n)(*map(len, patterns))
    numbers, made = (ctypes.c_uint * n)(*range(n)), (ctypes.byref(database), ctypes.byref(error))
    assert not library.hs_compile_lit_multi(texts, None, numbers, sizes, n, HS_MODE_BLOCK, None, *made)
    assert not library.hs_alloc_scratch(database, ctypes.byref(scratch))
    scan_all = c_library(SCAN_ALL).scan_all

    def scan(frames: Bytes) -> Numbers:
        hits, payloads = np.zeros(n, np.int64), frames[:, HEADERS:].ctypes
        scan_all(library.hs_scan, database, scratch, payloads, SIZE - HEADERS, SIZE, len(frames), hits.ctypes)
        return hits

    return library.hs_version().decode().split()[0], scan


def write_streams(path: Path, workload: Matching, size: int, args: Any) -> dict[bool, Numbers]:
    """The flows take turns, a segment each. Returns the hits that each value of `stream` must give."""
    rng, length, each = np.random.default_rng(3), size - TCP_PAYLOAD_AT, max(args.packets // args.flows, 2)
    streams = rng.integers(*LETTERS, (args.flows, each * length), np.uint8)
    for seam in range(0, args.flows * (each - 1), 101):
        pattern, (number, flow) = workload.patterns[seam % 1000], divmod(seam, args.flows)
        streams[flow, (number + 1) * length - 3 :][: len(pattern)] = list(pattern)
    numbers, flows = np.divmod(np.arange(each * args.flows), args.flows)
    fields = {"protocol": 6, "src": 0xC6120001 + flows, "sport": 80, "tcp_flags": 16}
    frames = FrameSet(len(flows), [size], fields).rows
    frames[:, TCP_SEQ_AT : TCP_SEQ_AT + 4] = (numbers * length).astype(">u4").view(np.uint8).reshape(-1, 4)
    frames[:, TCP_PAYLOAD_AT:] = streams.reshape(args.flows, each, length)[flows, numbers]
    write_capture(path, frames)
    texts = {True: streams, False: frames[:, TCP_PAYLOAD_AT:]}
    return {
        stream: workload.plain_search((row.tobytes(), 1) for row in rows) for stream, rows in texts.items()
    }


def compare_streams(workload: Matching, size: int, path: Path, args: Any) -> None:
    expected = write_streams(path, workload, size, args)

    def rate(stream: bool, cores: list[int]) -> tuple[float, float]:
        stage = Match(workload.patterns, stream=stream)
        pipeline = gpupkt.Pipeline(f"{path}?cores={','.join(map(str, cores))}", [stage], device=args.device)
        began, report = time.process_time(), pipeline.run()
        assert np.array_equal(stage.hits, expected[stream]), "the hits are not those of a plain search"
        return report.rx.bytes * 8 / report.seconds / 1e9, (
            time.process_time() - began
        ) / report.rx.packets * 1e9

    every = sorted(os.sched_getaffinity(0))[:16]
    for cores in {1: [WORKER], len(every): every}.values():
        cases = {f"stream={stream}": functools.partial(rate, stream, cores) for stream in expected}
        across = (expected[True] - expected[False]).sum()
        title = f"{args.flows:,} TCP streams of {size:,}-byte packets on {len(cores)} core(s)"
        title += f", with {across:,} matches across packets"
        compare(title, ["Gb/s", "CPU ns a packet"], cases, args.repeats, "stream=False")


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--circling", type=int, default=32768, help="mbufs")
    parser.add_argument("--seconds", type=float, default=0.5)
    parser.add_argument("--packets", type=int, default=200_000, help="in the capture of streams")
    parser.add_argument("--flows", type=int, default=10_000)
    args = begin(parser, "cc")

    settings = Settings(device=args.device, seconds=args.seconds, repeats=1, circling=args.circling)
    session, cell, workload = (
        Session(settings),
        Cell(workload="match", payload=SIZE, send_cores=0),
        Matching(),
    )
    traffic = workload.traffic(settings.distinct_packets(cell), cell.sizes)
    expected = workload.expected_hits(traffic, np.ones(len(traffic), np.int64))
    version, scan = hyperscan(workload.patterns)

    @on_cores([WORKER])
    def peer_rate() -> float:
        assert expected.any() and np.array_equal(scan(traffic.rows), expected), "the peer disagrees"
        began = time.perf_counter()
        scan(traffic.rows)
        return traffic.rows.size * 8 / (time.perf_counter() - began) / 1e9

    cases = {
        f"gpupkt on {args.device}": lambda: checked(session.measure(cell)).gbps.median,
        f"Hyperscan {version}": peer_rate,
    }
    compare(
        f"{expected.sum():,} matches in {len(traffic):,} packets", ["Gb/s"], cases, args.repeats, "Hyperscan"
    )
    with tempfile.TemporaryDirectory() as folder:
        for size in SIZE, 354:  # and the mean of IMIX
            compare_streams(workload, size, Path(folder) / "streams.pcap", args)


if __name__ == "__main__":
    main()
