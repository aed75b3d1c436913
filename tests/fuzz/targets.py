"""What `make fuzz` runs. A new parser needs one line in TARGETS."""

import bz2
import functools
import gzip
import os
import struct
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from scapy.contrib.mpls import MPLS
from scapy.layers.inet import TCP, UDP
from scapy.layers.inet6 import IPv6ExtHdrDestOpt, IPv6ExtHdrHopByHop, IPv6ExtHdrSegmentRouting
from scapy.layers.l2 import GRE, Dot1Q
from scapy.layers.ppp import PPP, PPPoE
from scapy.layers.sctp import SCTP

import gpupkt
from gpupkt._config.reader import read_file
from gpupkt._ports.capture.file_set import open_capture
from gpupkt._ports.memory.preload import preload
from gpupkt._ports.options import FlowRuleOptions
from gpupkt._runtime.stats.losses import FAULTS
from gpupkt.kernels import SLS, SPEAD, VDIF, VITA49, CountFlows, Defragment, Fields, Split
from tests.support import capture_files as files
from tests.support import check_balance, encapsulations, field_packets, format_parsers, mrt_files
from tests.support import wire_parsers as wire
from tests.support.fragments import cut, datagram
from tests.support.frames import eth, ip, ip6


class Target(NamedTuple):
    modules: str  # a pattern for the files to instrument, under gpupkt/ and without their ending
    parse: Callable[[str], object]  # of a file's path; it may raise InputError, and nothing else
    seeds: list[bytes]
    native: bool = True  # or else it is Python, whose lines are traced


def read_capture(path):
    """Without a pipeline, which would take most of the time. Preloading copies every byte that is lent."""
    with ExitStack() as cleanup:
        preload(open_capture(path, 0, [].append, cleanup)[1], 1 << 30)


def merge_captures(path):
    """The whole way: a merge, a loop and a writer."""
    source = f"{path},{path}?merge&keep_going&loop=2"
    report = gpupkt.Pipeline(source, [], "/dev/null?format=pcapng", device="cpu", batch_size=4).run()
    assert report.rx == report.tx


def copy_capture(path):
    """Whatever metadata is copied, the copy can be read and has the same packets."""
    with tempfile.NamedTemporaryFile(suffix=".pcapng") as copy:
        report = gpupkt.Pipeline(path, [], copy.name, device="cpu").run()
        assert (
            gpupkt.Pipeline(f"{copy.name}?keep_going", [], device="cpu").run().rx.packets == report.rx.packets
        )


def share_capture(path):
    """Three workers with tiny chunks must give what one does."""

    def outcome(cores):
        out = gpupkt.Collector()
        report = gpupkt.Pipeline(f"{path}?keep_going&cores={','.join(cores)}", [], out, device="cpu").run()
        return out.packets, report.warnings

    core = str(min(os.sched_getaffinity(0)))
    with mock.patch("gpupkt._runtime.devices.base.ComputeDevice.chunk_bytes", lambda self: 200):
        assert outcome([core] * 3) == outcome([core])


@functools.cache
def dissector():
    file, stage = tempfile.NamedTemporaryFile(), Fields(Fields.NAMES[-60:])  # noqa: SIM115
    return file, stage, gpupkt.Pipeline(file.name, [stage], device="python")


def dissect(path):
    """Whatever a frame holds, it gives one row and is not dropped."""
    file, stage, pipeline = dissector()
    Path(file.name).write_bytes(files.pcap([Path(path).read_bytes()[:2000]]))
    assert not pipeline.run().drops and len(stage.records.to_dicts(stage.records.take())) == 1


def read_flow_rules(path):
    FlowRuleOptions("port", {"flows": Path(path).read_text(errors="replace")}).rules(4)


def read_expressions(path):
    gpupkt.Patterns.load(path, regex=True)


def cut_frame(path):
    wire.segments_of(Path(path).read_bytes())


def fit_frames(path):
    report = gpupkt.Pipeline(path, [], "null:?fit=100", device="cpu").run()
    assert report.tx.packets == report.rx.packets + report.created


@functools.cache
def reassembler():
    file, flows = tempfile.NamedTemporaryFile(), CountFlows(conversations=True)  # noqa: SIM115
    return (
        file,
        flows,
        gpupkt.Pipeline(file.name, [flows, Defragment(memory=1 << 20)], "null:", device="python"),
    )


def frames_in(path):
    """Each follows a byte that has its length."""
    data, frames = Path(path).read_bytes()[:4000], []
    while data:
        frames.append(data[1 : 1 + data[0]])
        data = data[1 + data[0] :]
    return frames


def reassemble(path):
    """No stage faults, and every packet is in a flow or is not IP."""
    file, counter, pipeline = reassembler()
    Path(file.name).write_bytes(files.pcap([*frames_in(path), WHOLE]))
    counter.flows.clear()
    report = check_balance(pipeline.run())
    assert not report.drops.keys() & FAULTS.keys()
    counted = counter.flows.to_array()["packets"].sum() + report.stages[0].counters.get("not_ip", 0)
    assert counted == report.rx.packets


def order_fragments(path):
    """Fragments may wait, but each packet comes out once."""
    frames, stage = frames_in(path), gpupkt.stage(lambda pkt: None)
    for address in 0, gpupkt.ipv4("198.51.100.7"):
        stage.first_fragment_first = [(0, address)]
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_bytes(files.pcap(frames))
            gpupkt.Pipeline(
                file.name, [stage], out := gpupkt.Collector(), device="python", batch_size=4
            ).run()
        assert sorted(out.packets) == sorted(frames)


def read_split(path):
    Split(cache=path)


def offloaded(headers, kind, checksum_offset):
    frame = bytes(headers / bytes(50))
    start = len(headers) - len(headers.lastlayer())
    return wire.OFFLOAD.pack(1, 1, kind, 0, 20, start, checksum_offset) + frame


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
ROUTES += [
    b"prefix,via,dev\n10.0.0.0/8,192.0.2.1,1\n",
    b"R10.0.0.0/8 1\n",
    b"10.0.0.0/8 proto static metric 5\n\tnexthop via 192.0.2.1 dev 0 weight 2\n\tnexthop dev 1\n",
]
ADD_PATH = struct.pack(">IHHIIBBHHIIH", 0, 13, 8, 20, 0, 8, 10, 1, 0, 0, 7, 0)
MRT = [mrt_files.DUMP, mrt_files.PEERS + ADD_PATH, bz2.compress(mrt_files.DUMP)]
RULES = [
    b"allow tcp from 10.0.0.0/8 to any port 80-90,443 # web\ndeny udp from !2001:db8::/32\ndefault allow",
    b"@10.0.0.0/8\t192.0.2.1/32\t0 : 65535\t80 : 90\t0x06/0xFF\t0x1000/0x1000\t\n",
    b'Action,Protocol,Source,Source port,dport,Comment\r\nallow,17,::/0,53,"80-85, 90","the #1"\r\n',
]
PREFIXES = [b"; a\n10.0.0.0/8 ; b\n::1-::9 # c\n", b'id,Network,Comment\r\n1,"192.0.2.1",x\r\n']
YAML = [
    b"format: 1\ninputs: a\nstages:\n  - CheckIP\n  - Route: {routes: [::/0, 1e6]}\noutputs:\n- null:\n",
    b"x-a: &a {b: 'c', d: \"\\u00e9\"}\ne:\n  <<: *a\n  f: |\n    text\n  g: !!str 02:00:00:00:00:07\n",
]
EXPRESSIONS = [
    b"(?i)\\bunion\\s+(all )?select\n^GET .{0,9}\\.php$\n",
    "[^\\x00-a\\d]+?|[\u00e4b]{2,}!".encode(),
]
FLOWS = [
    b"dst=239.1.2.3,dport=5000,queue=0;eth_dst=02:00:00:00:00:07,vlan=5;src=2001:db8::/32;all,priority=1"
]
OFFLOADED = [
    offloaded(eth() / ip() / TCP(), 1, 16),
    offloaded(eth() / Dot1Q() / ip6() / IPv6ExtHdrDestOpt() / UDP(), 5, 6),
    offloaded(eth() / ip6() / IPv6ExtHdrSegmentRouting(addresses=["::1", "::2"]) / TCP(), 4, 16),
    offloaded(eth() / ip() / UDP(dport=4789) / bytes(8) / eth() / ip() / TCP(), 1, 16),
    offloaded(eth() / ip() / GRE() / ip6() / TCP(), 4, 16),
    offloaded(eth() / ip() / SCTP(), 0, 8),
]
DATAGRAMS = [files.pcap([each[wire.OFFLOAD.size :]]) for each in OFFLOADED]
WHOLE = bytes(eth() / datagram(0))
FRAGMENTED = [
    b"".join(bytes([len(each)]) + each for each in cut(packet, 24, link=link)[::way])
    for packet in (datagram(60), datagram(60, 6), ip6() / IPv6ExtHdrHopByHop() / UDP() / bytes(60))
    for link, way in ((eth(), 1), (eth() / Dot1Q(), -1), (eth() / PPPoE() / PPP(), -1))
]
ENCAPSULATED = [link.to_bytes(2) + frame for link, frame in encapsulations.everything()]
ENCAPSULATED += [b"\0\1" + bytes(eth() / MPLS() / bytes(eth() / Dot1Q() / each())) for each in (ip, ip6)]

TARGETS = {
    "pcap": Target("_ports/capture/*", read_capture, [*PCAP, LONG[0]]),
    "pcapng": Target("_ports/capture/*", read_capture, [*PCAPNG, b"".join(PCAPNG), LONG[1]]),
    "merge": Target("_ports/capture/*", merge_captures, [*PCAP, *PCAPNG, gzip.compress(PCAP[0])]),
    "metadata": Target(
        "_ports/capture/*", copy_capture, [files.annotated_pcapng(order, 2) for order in "<>"]
    ),
    "chunks": Target("_ports/capture/*", share_capture, [files.pcap(FRAMES * 9), b"".join(PCAPNG * 2)]),
    "fit": Target("_ports/fit/*", fit_frames, DATAGRAMS),
    "prefixes": Target("_tables/prefix_set/*", gpupkt.PrefixSet.load, PREFIXES, native=False),
    "cache": Target(
        "kernels/_split", read_split, [b"tcpprep\x0004" + bytes(9) + b"\5\0\4\0\1#\xee\3"], False
    ),
    "routes": Target("_tables/routes/*", gpupkt.RouteTable.load, ROUTES),
    "mrt": Target("_tables/routes/*", gpupkt.RouteTable.load, MRT),
    "rules": Target("_tables/acl/*", gpupkt.RuleTable.load, RULES, native=False),
    "expressions": Target("_tables/patterns/*", read_expressions, EXPRESSIONS, native=False),
    "yaml": Target("_config/*", read_file, YAML, native=False),
    "flows": Target("_packet/nic_rules", read_flow_rules, FLOWS, native=False),
    "view": Target("_packet/[lt]*s", encapsulations.exercise_view, ENCAPSULATED, native=False),
    "reassembly": Target("kernels/*frag*", reassemble, FRAGMENTED, native=False),
    "fragments": Target("_ports/fragment_order", order_fragments, FRAGMENTED),
    "fields": Target("kernels/_field_*", dissect, field_packets.packets(), native=False),
    "offload": Target("_ports/sockets/offload", cut_frame, OFFLOADED),
    "payload": Target("_ports/sockets/udp_sink", wire.send_payloads, DATAGRAMS),
    "tcp": Target("_ports/sockets/tcp_source", wire.read_stream, [b"\0\5hello\0\0\1\0" + bytes(256)]),
}
for kind, modules in {SPEAD: "_spead*", VDIF: "_vdif", VITA49: "_v[ir]t*", SLS: "_sls"}.items():
    name, seeds = kind.__name__.lower(), format_parsers.seeds(kind)
    receive, survey = (
        functools.partial(each, kind) for each in (format_parsers.receive, format_parsers.survey)
    )
    TARGETS[name] = Target(f"kernels/{modules}", functools.partial(receive, "python"), seeds, native=False)
    TARGETS[f"{name}_survey"] = Target(f"kernels/{modules}", survey, seeds, native=False)
    if kind is SPEAD:  # whose rows come in parts
        TARGETS["windows"] = Target("_stream/*", functools.partial(receive, "cpu"), seeds)
