"""What `make fuzz` runs. A new parser needs one line in TARGETS."""

import gzip
import struct
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

import capture_files as files

import gpupkt
from gpupkt._ports.capture.recording import Recording
from gpupkt._ports.capture.shelf import open_capture


class Target(NamedTuple):
    modules: str  # a pattern for the .pyx files to instrument, under gpupkt/
    parse: Callable[[str], object]  # of a file's path; it may raise InputError, and nothing else
    seeds: list[bytes]


def read_capture(path):
    """Without a pipeline, which would take most of the time. A recording copies every byte that is lent."""
    with ExitStack() as cleanup:
        Recording(1, 0, 0).record(open_capture(path, 0, [].append, cleanup)[1], 1 << 30)


def merge_captures(path):
    """The whole way: a merge, a loop and a writer."""
    source = f"{path},{path}?merge&keep_going&loop=2"
    report = gpupkt.Pipeline(source, [], "/dev/null?format=pcapng", device="cpu", batch_size=4).run()
    assert report.rx == report.tx


FRAMES = [files.frame(size) for size in (0, 1, 14, 61, 200)]
PCAP = [files.pcap(FRAMES), files.pcap_header(">", files.MICRO) + files.record(FRAMES[3], order=">")]
PCAP.append(files.pcap_header(magic=0xA1B2CD34) + files.record(bytes(8)) + bytes(8))
# A read past a block shows only where it is a read past the file, so each kind of block ends a seed.
PCAPNG = [
    files.section(order) + files.interface(1, 40, 0x8A, -5, order) + last
    for order in "<>"
    for last in (
        b"",
        files.interface(101, 0, 9, None, order) + files.enhanced(FRAMES[2], 1 << 50, 1, order=order),
        files.block(3, struct.pack(order + "I", 61) + FRAMES[3][:40], order),
        files.block(2, struct.pack(order + "HH4I", 0, 0, 1, 2, 14, 14) + FRAMES[2], order),
        files.block(5, bytes(12), order),
    )
]
LONG = [files.pcap([bytes(9000)] * 30), files.pcapng([bytes(9000)] * 30)]  # more than one read
ROUTES = [
    b"default via 192.0.2.1 dev 0\r\n198.51.100.0/24 dev 1 lladdr 02:00:00:00:00:07 # note\n10.1.2.3\n",
    b"2001:db8::/32 via fe80::1\n::ffff:1.2.3.4/128\n1:2:3:4:5:6:7:8\nblackhole\t203.0.113.128/25",
    "0.0.0.0/0\n255.255.255.255/32".encode("utf-16"),
]

TARGETS = {
    "pcap": Target("_ports/capture/*", read_capture, [*PCAP, LONG[0]]),
    "pcapng": Target("_ports/capture/*", read_capture, [*PCAPNG, b"".join(PCAPNG), LONG[1]]),
    "merge": Target("_ports/capture/*", merge_captures, [*PCAP, *PCAPNG, gzip.compress(PCAP[0])]),
    "routes": Target("_routes/*", gpupkt.RouteTable.load, ROUTES),
}
