"""Stages that reach far into packets, which a GPU then copies whole, give what plain Python does."""

import random
import zlib

import pytest
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.l2 import Ether
from scapy.utils import checksum

import gpupkt
from tests.support import through
from tests.support.capture_files import pcap

SUMS = gpupkt.Table.zeros(1)


def datagrams(count, longest, seed=1):
    rng = random.Random(seed)
    sizes = [rng.choice([0, 1, 69, 70, 71, 86, 87, rng.randrange(longest), longest]) for _ in range(count)]
    return [Ether("\0" * 12 + "\x08\0") / IP(id=n) / rng.choice([UDP, TCP])() / rng.randbytes(size)
            for n, size in enumerate(sizes)]  # fmt: skip


def edited(data, way):
    """A payload after `edit`. Neighbours take different ways, so a warp's threads diverge."""
    data = bytearray(data)
    if way == 0:
        data[:] = (byte ^ 0x5A for byte in data)
    elif way == 1 and data:
        data[-1] = sum(data) & 255
    elif way == 2:
        for at in range(3, len(data) - 7, 8):
            data[at : at + 8] = data[at : at + 8][::-1]
    elif way == 3:
        data[:] = data[::-1]
    elif way == 4:
        data += bytes(200) + b"end"
    return bytes(data)


@gpupkt.stage
def edit(pkt):
    payload, way, start = pkt.payload, pkt.ip_id % 6, pkt.payload_offset
    size = len(payload)
    if way == 0:
        for i in range(size):
            payload[i] ^= 0x5A
    elif way == 1 and size:
        total = 0
        for byte in payload:
            total += byte
        payload[size - 1] = total
    elif way == 2:
        for at in range(3, size - 7, 8):
            payload.set_u64le(at, payload.u64(at))
    elif way == 3:
        for i in range(size // 2):
            first, last = pkt.u8(start + i), pkt.u8(start + size - 1 - i)
            pkt.set_u8(start + i, last)
            pkt.set_u8(start + size - 1 - i, first)
        pkt.update_checksums()


@gpupkt.stage
def append(pkt):
    if pkt.ip_id % 6 == 4:
        pkt.grow(pkt.length, 203)
        pkt.set_u16(16, pkt.length - 14)
        if pkt.is_udp:
            pkt.set_u16(38, pkt.length - 34)
        pkt.set_u32(pkt.length - 4, 0x656E64)
        pkt.find_layers()
        pkt.update_checksums()


def wanted(packets, ways):
    for n, packet in enumerate(packets):
        header = packet.copy()
        header[IP].payload.remove_payload()
        yield bytes(header / edited(bytes(packet[IP].payload.payload), n % 6 if n % 6 in ways else None))


@pytest.mark.parametrize("longest", [1460, 9000, 12_000], ids=["full", "jumbo", "too long to copy"])
def test_every_accessor_edits_any_byte_at_any_alignment(device, tmp_path, longest):
    packets = datagrams(24 if device == "python" else 600, longest if device != "python" else 300)
    filler = [bytes(14)] * (3496 if device == "cuda" else 0)  # a full batch has less room for each packet
    (tmp_path / "in.pcap").write_bytes(pcap([*map(bytes, packets), *filler]))
    edit_ip = gpupkt.Switch({lambda pkt: pkt.is_ip: edit})
    assert through(tmp_path / "in.pcap", [edit_ip], device)[0] == [*wanted(packets, range(4)), *filler]


def test_a_packet_that_was_copied_can_grow(device):
    packets = datagrams(24 if device == "python" else 600, 1460 if device != "python" else 300)
    assert through([*map(bytes, packets)], [edit, append], device)[0] == [*wanted(packets, range(5))]


@gpupkt.stage
def add_up(pkt):
    value = 1, 0
    for at in range(pkt.length):
        low = (value[0] + pkt.u8(at)) % 65521
        value = low, (value[1] + low) % 65521
    SUMS[0] += value[1] << 16 | value[0]


@pytest.mark.parametrize(("longest", "grows"), [(40, False), (1460, False), (12_000, False), (1460, True)])
def test_laps_into_null_see_their_own_writes_and_no_others(compiled_device, longest, grows):
    """A GPU is lent the packets themselves then, and keeps its writes in its own memory."""
    packets, SUMS[0] = datagrams(90, longest), 0
    laps = 45 if longest > 9000 else 1  # a full batch of those does not fit there
    stages = [edit, *[append] * grows, add_up]
    pipeline = gpupkt.Pipeline([*map(bytes, packets)] * laps, stages, "null:", device=compiled_device)
    assert [pipeline.run().tx.packets for _ in range(2)] == [90 * laps] * 2
    assert SUMS[0] == 2 * laps * sum(map(zlib.adler32, wanted(packets, range(4 + grows))))


def test_so_do_stages_that_a_gpu_may_leave_to_the_core(compiled_device):
    """One flow has every packet, which is slow there."""
    flows = gpupkt.FlowTable({"proto": "u1"}, ["hash"])

    def chain(pkt):
        pkt.ttl -= 1
        pkt.set_u8(200, pkt.u8(200) + 1)
        entry, _ = flows.insert(pkt, pkt.proto)
        flows.values.hash[entry] = (flows.values.hash[entry] * 3 + pkt.ttl + pkt.u8(200)) % 1_000_003

    source, value = "gen:?size=300&flows=5&ttl=9&count=300000", 0
    report = gpupkt.Pipeline(source, [chain], "null:", device=compiled_device).run()
    for _ in range(300_000):
        value = (value * 3 + 8 + 1) % 1_000_003
    assert flows.to_array()["hash"].tolist() == [value]
    assert bool(report.stages[0].packets_on_core) == (compiled_device == "cuda")


@gpupkt.stage
def sum_up(pkt):
    pkt.set_u16(40 if pkt.is_udp else 50, 0x1234)
    pkt.update_checksums()
    start = pkt.ip_id % 40 if pkt.ip_id % 2 else 0
    pkt.set_u16(0, pkt.checksum(start, pkt.length - start))


@pytest.mark.parametrize("longest", [100, 1460, 12_000])
def test_checksums_are_scapys_at_any_length_and_alignment(device, tmp_path, longest):
    frames = [*map(bytes, datagrams(24 if device == "python" else 600, longest))]
    (tmp_path / "in.pcap").write_bytes(pcap(frames))
    sums = [checksum(frame[n % 40 * (n % 2) :]).to_bytes(2) for n, frame in enumerate(frames)]
    got = through(tmp_path / "in.pcap", [sum_up], device)[0]
    assert got == [first + frame[2:] for first, frame in zip(sums, frames, strict=True)]
