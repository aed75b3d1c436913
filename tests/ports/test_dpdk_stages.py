"""Every kind of mbuf gives the right result through stages, on every device."""

import ctypes
import itertools
import mmap
import struct

import numpy as np
import pytest
from scapy.layers.inet import IP, UDP
from scapy.layers.l2 import Ether

import gpupkt
from tests.support.dpdk import chained, drain, frames, library
from tests.support.encapsulations import V4, edit_innermost, edited, in_tunnels

# Two hundred bytes, cut inside each field that `scramble` touches, and with an empty segment.
CUTS = [0, 1, 13, 15, 15, 63, 64, 127, 130, 151, 199, 200]
PACKETS = frames([200] * 70)


@gpupkt.stage
def scramble(pkt):
    pkt.set_u16(14, pkt.u16(12) ^ pkt.u16(150))
    pkt.set_u32(62, pkt.u32(126))
    pkt.set_u32(126, pkt.u32(0) ^ pkt.u32(62))
    pkt.set_u16(150, pkt.length & 0xFFFF)
    pkt.set_u8(pkt.length - 1, pkt.u8(pkt.length - 1) ^ 0xFF)


def scrambled(packet):
    def number(offset, size):
        return int.from_bytes(packet[offset : offset + size], "big")

    out = bytearray(packet)
    struct.pack_into(">H", out, 14, number(12, 2) ^ number(150, 2))
    struct.pack_into(">I", out, 62, number(126, 4))
    struct.pack_into(">I", out, 126, number(0, 4) ^ number(126, 4))
    struct.pack_into(">H", out, 150, len(packet) & 0xFFFF)
    out[-1] ^= 0xFF
    return bytes(out)


@gpupkt.stage
def keep_odd(pkt):
    if (pkt.u32(126) + pkt.u16(198)) % 2 == 0:
        return pkt.drop("even")


@gpupkt.stage
def age_dns(pkt):
    if pkt.dport == 53:
        pkt.ttl = pkt.ttl - 1


@pytest.fixture(params=["ring", "collector"])
def through(request, dpdk, device):
    """Runs mbufs through a stage, to an output that takes mbufs or to one that takes bytes."""

    def run(mbufs, stage):
        with dpdk.Ring("in") as inward, dpdk.Ring("out") as outward:
            count, collector = inward.enqueue_burst(mbufs), gpupkt.Collector()
            output = "ring:out" if request.param == "ring" else collector
            pipeline = gpupkt.Pipeline("ring:in", [stage], output, device=device)
            run.report = pipeline.run(count=count, duration=120).to_dict()
            return drain(outward) + list(collector.packets)

    return run


def test_mbufs_of_several_pools_and_alignments(dpdk, through):
    pools = itertools.cycle([dpdk.Mempool(100, room) for room in (200, 333, 9000)])
    mbufs = []
    for shift, (pool, packet) in enumerate(zip(pools, PACKETS, strict=False)):
        mbufs.append(pool.alloc(packet[shift:]))
        mbufs[-1].prepend(packet[:shift])
    assert through(mbufs, scramble) == [scrambled(packet) for packet in PACKETS]


def test_chains(dpdk, through):
    pool, packets = dpdk.Mempool(2000), PACKETS + frames([9000, 80_000])
    mbufs = [chained(pool, packet, CUTS) for packet in PACKETS] + pool.alloc_bulk(packets[-2:])
    assert through(mbufs, scramble) == [scrambled(packet) for packet in packets]
    assert through.report["tx"]["bytes"] == sum(map(len, packets))


def test_reading_across_segments_and_past_the_end(dpdk, through):
    pool = dpdk.Mempool(1000)
    short = chained(pool, PACKETS[0], CUTS[:-1])
    odd = [packet for packet in PACKETS if (packet[129] + packet[199]) % 2]
    assert through([short] + [chained(pool, packet, CUTS) for packet in PACKETS], keep_odd) == odd
    assert through.report["drops"] == {"out_of_bounds": 1, "even": len(PACKETS) - len(odd)}


def test_checksums_across_segments(dpdk, through):
    pool, headers = dpdk.Mempool(1000), Ether(bytes(12) + b"\x08\0") / IP() / UDP()
    packets = [bytes(headers / data) for data in frames(range(160, 1500, 97))]
    spoilt = [packet[:40] + b"no" + packet[42:] for packet in packets]
    mbufs = [chained(pool, each, [0, 41 + n, 150 + n, 181, len(each)]) for n, each in enumerate(spoilt)]
    assert through(mbufs, lambda pkt: pkt.update_checksums()) == packets


def test_headers_cut_at_every_byte(dpdk, through):
    def query(ttl):
        ethernet = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
        return bytes(ethernet / IP(src="192.0.2.1", dst="192.0.2.2", ttl=ttl) / UDP(dport=53) / bytes(18))

    pool = dpdk.Mempool(200)
    mbufs = [chained(pool, query(64), [0, cut, 60]) for cut in range(1, 60)]
    assert through(mbufs, age_dns) == [query(63)] * 59


def test_inner_packets_across_segments(dpdk, through):
    pool, given = dpdk.Mempool(1000), [*map(bytes, in_tunnels(V4))]
    mbufs = [chained(pool, packet, [0, 13, 45, 51, 63, len(packet)]) for packet in given]
    assert through(mbufs, edit_innermost) == [*map(bytes, in_tunnels(edited(V4)))]


@pytest.mark.parametrize("kind", ["clone", "share"])
@pytest.mark.parametrize("cuts", [[0, 200], CUTS], ids=["whole", "chained"])
def test_other_holders_see_no_writes(dpdk, through, kind, cuts):
    pool = dpdk.Mempool(3000)
    originals = [chained(pool, packet, cuts) for packet in PACKETS]
    mbufs = [getattr(mbuf, kind)() for mbuf in originals * 2]
    assert through(mbufs, scramble) == [scrambled(packet) for packet in PACKETS * 2]
    assert [bytes(mbuf) for mbuf in originals] == PACKETS
    assert {mbuf.refcount for mbuf in originals} == {1}


@pytest.mark.parametrize("kind", ["clone", "share"])
def test_private_headers_on_one_shared_payload(dpdk, through, kind):
    pool, payload = dpdk.Mempool(200), PACKETS[0][140:]
    tail = pool.alloc(payload)
    mbufs = pool.alloc_bulk(packet[:140] for packet in PACKETS)
    for mbuf in mbufs:
        mbuf.chain(getattr(tail, kind)())
    assert through(mbufs, scramble) == [scrambled(packet[:140] + payload) for packet in PACKETS]
    assert bytes(tail) == payload


def test_clones_of_a_freed_original_are_each_written_once(dpdk, through):
    with dpdk.Mempool(100).alloc(PACKETS[0]) as original:
        clones = [original.clone() for _ in range(70)]
    assert through(clones, scramble) == [scrambled(PACKETS[0])] * 70


def test_only_shared_bytes_are_copied(dpdk, device):
    pool, inward, outward = dpdk.Mempool(10), dpdk.Ring("in"), dpdk.Ring("out")
    kept = pool.alloc(PACKETS[0])
    mbufs = [pool.alloc(PACKETS[0]), pool.alloc(PACKETS[0]).clone(), kept.clone()]
    addresses = [mbuf.view().ctypes.data for mbuf in mbufs]
    inward.enqueue_burst(mbufs)
    gpupkt.Pipeline("ring:in", [scramble], "ring:out", device=device).run(count=3, duration=120)
    mbufs = outward.dequeue_burst()
    assert [mbuf.view().ctypes.data in addresses for mbuf in mbufs] == [True, True, False]
    assert [bytes(mbuf) for mbuf in mbufs] == [scrambled(PACKETS[0])] * 3


def external(pool, array):
    mbuf = pool.alloc()
    mbuf.attach(array)
    return mbuf


def test_external_buffers_that_dpdk_does_not_know(dpdk, through, device):
    pool, rows = dpdk.Mempool(100), np.array([list(packet) for packet in PACKETS], np.uint8)
    mbufs = [external(pool, row) for row in rows]
    if device == "cuda":
        with pytest.raises(gpupkt.RunError, match="not registered"):
            through(mbufs, scramble)
    else:
        assert through(mbufs, scramble) == [scrambled(packet) for packet in PACKETS]


def test_registered_external_buffers_shared_or_not(dpdk, through):
    eal, pool, memory = library("eal"), dpdk.Mempool(200), np.frombuffer(mmap.mmap(-1, 1 << 16), np.uint8)
    region = ctypes.c_void_p(memory.ctypes.data), ctypes.c_size_t(memory.size)
    rows = memory[-200 * len(PACKETS) :].reshape(-1, 200)  # the last packet ends where the region does
    rows[:] = [list(packet) for packet in PACKETS]
    assert eal.rte_extmem_register(*region, None, 0, ctypes.c_size_t(mmap.PAGESIZE)) == 0
    try:
        kept = external(pool, rows[0])
        mbufs = [kept.clone()] + [external(pool, row) for row in rows[1:]]
        assert through(mbufs, scramble) == [scrambled(packet) for packet in PACKETS]
        assert bytes(kept) == PACKETS[0]
    finally:
        assert eal.rte_extmem_unregister(*region) == 0
