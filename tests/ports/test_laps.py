"""Packets in memory are the same in every lap, and are copied only if they must be."""

import contextlib
import random

import pytest
from scapy.all import IP, UDP, Ether, wrpcap

import gpupkt
from gpupkt._ports.base import Use
from gpupkt._ports.memory.replay import immutable_sets
from tests.support import check_balance, collect
from tests.support.capture_files import captured

FLOWS = 60


@gpupkt.stage
def scribble(pkt):
    for at in 0, 63, 64, pkt.length - 1:
        if at < pkt.length:
            pkt.set_u8(at, pkt.u8(at) + 1 & 255)


@gpupkt.stage
def lengthen(pkt):
    pkt.grow(0, 1)
    pkt.set_u8(0, 7)


def scribbled(packet):
    data = bytearray(packet)
    for at in 0, 63, 64, len(data) - 1:
        if at < len(data):
            data[at] = data[at] + 1 & 255
    return bytes(data)


@pytest.mark.parametrize("laps", [1, 7])
@pytest.mark.parametrize("size", ["64", "imix", "42:1,9000:1"])
@pytest.mark.parametrize("stages", [[scribble], [scribble, lengthen]], ids=["in place", "resized"])
def test_every_lap_and_every_run_gives_the_original_packets(device, tmp_path, stages, size, laps):
    generator, path = f"gen:?size={size}&flows={FLOWS}&count=", tmp_path / "in.pcap"
    gpupkt.Pipeline(f"{generator}{FLOWS}", [], path).run()
    wanted = [b"\7" * (lengthen in stages) + scribbled(packet) for packet in captured(path)] * laps
    for source in f"{generator}{FLOWS * laps}", f"{path}?preload&loop={laps}", captured(path) * laps:
        pipeline = gpupkt.Pipeline(source, stages, out := gpupkt.Collector(), device=device, batch_size=50)
        for _ in range(2):
            pipeline.run()
            assert out.packets[-len(wanted) :] == wanted


def test_empty_packets_among_those_that_are_copied(device):
    packets = [b""] * 100 + [b"a" * 100] + [b""] * 100 + [b"b"]
    stage = gpupkt.stage(lambda pkt: pkt.set_u8(0, 0) if pkt.length else None)
    got = collect(packets, [stage], device=device, batch_size=8)
    assert got.packets == [packet and b"\0" + packet[1:] for packet in packets]


@pytest.mark.parametrize(("laps", "writes", "lent"), [(1, True, True), (2, True, False), (2, False, True)])
def test_a_preloaded_capture_is_copied_only_for_a_later_lap(tmp_path, laps, writes, lent):
    gpupkt.Pipeline("gen:?count=5", [], path := tmp_path / "in.pcap").run()
    with contextlib.closing(gpupkt.Captures(path, loop=laps, preload=True)) as port:
        port.open(Use(True, False, writes, 256, None, ()))
        (source,) = port.sources
        assert (source.regions() == [source.packets.memory.region]) == lent
        assert bool(immutable_sets([port])) != writes


class Tally(gpupkt.Stage):
    """Keeps each packet's time, lengths and last byte, and then spoils that byte if it `writes`."""

    def __init__(self, writes):
        self.writes, self.seen = writes, gpupkt.Records(["length", "wire", "at", "last"])

    def build(self, setup):
        writes, seen = self.writes, self.seen

        def tally(pkt):
            seen.emit(pkt, pkt.length, pkt.wire_length, pkt.time, pkt.u8(pkt.length - 1))
            if writes:
                pkt.set_u8(pkt.length - 1, 255)

        return tally


@pytest.mark.parametrize("writes", [False, True])
@pytest.mark.parametrize("batch_size", [1, 7, 300])
@pytest.mark.parametrize("years", [0, 80], ids=["a second", "until the clock ends"])
def test_lent_descriptors_are_those_that_an_output_would_get(device, tmp_path, writes, batch_size, years):
    path, rows = tmp_path / "in.pcap", []
    packets = [Ether(bytes(60 + n * 37) + bytes([n])) for n in range(FLOWS)]
    for n, packet in enumerate(packets):
        packet.time, packet.wirelen = 1000 + n / 64 + years * 365 * 86400 * (n == FLOWS - 1), 9000 + n
    wrpcap(str(path), packets)
    for out in "null:", gpupkt.Collector():
        stage = Tally(writes)
        gpupkt.Pipeline(f"{path}?preload&loop=9", [stage], out, device=device, batch_size=batch_size).run()
        rows.append(stage.seen.take().tolist())
    assert rows[0] == rows[1]
    assert [row[3] for row in rows[0]] == [*range(FLOWS)] * 9


def capture_of(path, sizes):
    frames = [
        Ether() / IP(id=n) / UDP(sport=n) / random.Random(n).randbytes(size) for n, size in enumerate(sizes)
    ]
    wrpcap(str(path), frames)
    return [bytes(frame) for frame in frames]


def popping(pkt):
    pkt.shrink(0, 100)


def write_start(pkt):
    pkt.set_u8(60, pkt.u8(60) + 1 & 255)


def write_somewhere(pkt):
    at = 64 + pkt.ip_id * 7
    pkt.set_u64le(at, pkt.u64le(at) + 1)


def cut_and_grow(pkt):
    pkt.truncate(200)
    pkt.grow(200, 50)


def lower_ttl(pkt):
    pkt.ttl -= 1


def write_payload(pkt):
    pkt.payload[300] ^= 1


WRITERS = {
    "a header": [lower_ttl],
    "further each time": [write_somewhere],
    "the payload": [write_payload],
    "after a push": [lengthen, write_start],
    "after a pop": [popping, write_start],
    "the tail": [cut_and_grow],
}


@pytest.mark.parametrize("name", WRITERS)
def test_nothing_that_a_stage_wrote_is_there_in_the_next_lap_to_null(compiled_device, tmp_path, name):
    frames = capture_of(path := tmp_path / "in.pcap", [500 + n % 3 * 400 for n in range(FLOWS)])
    seen = gpupkt.Records(["length", "sum"])

    def look(pkt):
        total = 0
        for at in range(pkt.length):
            total += pkt.u8(at) * (at + 1)
        seen.emit(pkt, pkt.length, total)

    stages = [look, *WRITERS[name]]
    pipeline = gpupkt.Pipeline(
        f"{path}?preload&loop=5", stages, "null:", device=compiled_device, batch_size=7
    )
    assert pipeline.run().tx.packets == 5 * FLOWS
    wanted = [(len(frame), sum(byte * place for place, byte in enumerate(frame, 1))) for frame in frames]
    assert [tuple(row)[:2] for row in seen.take().tolist()] == wanted * 5


@pytest.mark.parametrize("after", [[], [lower_ttl]], ids=["last", "before a writer"])
def test_a_batch_stage_does_not_change_the_next_lap(compiled_device, after):
    firsts = []

    @gpupkt.batch_stage
    def add_one(batch):
        firsts.extend(batch.data[:, 0].tolist())
        batch.data[:, 0] += 1

    stages = [add_one, *map(gpupkt.stage, after)]
    gpupkt.Pipeline("gen:?flows=4&count=40", stages, "null:", device=compiled_device, batch_size=4).run()
    assert firsts == firsts[:1] * 40


@pytest.mark.parametrize("outputs", [3, 50], ids=["few verdicts", "more than a GPU's table holds"])
@pytest.mark.parametrize("resizes", [False, True])
@pytest.mark.parametrize("profile", [False, True])
def test_null_counts_what_other_outputs_get(compiled_device, tmp_path, outputs, resizes, profile):
    frames = capture_of(path := tmp_path / "in.pcap", [n * 37 % 1400 for n in range(1000)])

    @gpupkt.stage
    def choose(pkt):
        if pkt.ip_id % 7 == 0:
            return pkt.drop("seventh")
        pkt.output = pkt.ip_id % outputs

    @gpupkt.stage
    def change(pkt):
        if pkt.ip_id % 11 == 0:
            return pkt.drop("eleventh")
        if resizes:
            pkt.count("room", pkt.headroom + pkt.tailroom)
            pkt.grow(pkt.length, pkt.ip_id % 5)

    source, nulls = f"{path}?preload&loop=7", [f"null:{n}" for n in range(outputs)]
    options = {"device": compiled_device, "batch_size": 333, "profile": profile}
    report = check_balance(gpupkt.Pipeline(source, [choose, change], nulls, **options).run())
    sent = [(n % outputs, len(frame) + n % 5 * resizes) for n, frame in enumerate(frames) if n % 7 and n % 11]
    assert [(each.packets, each.bytes) for each in report.outputs] == [
        (7 * len(sizes := [size for to, size in sent if to == output]), 7 * sum(sizes))
        for output in range(outputs)
    ]
    assert report.drops == {"seventh": 7 * 143, "eleventh": 7 * 78}
    assert report.rx.bytes == 7 * sum(map(len, frames))
    room = sum(128 + 2048 - len(frame) for n, frame in enumerate(frames) if n % 7 and n % 11)
    assert report.stages[1].counters.get("room", 0) == 7 * room * resizes
