"""Packets in memory are the same in every lap, and are copied only if they must be."""

import contextlib

import pytest
from scapy.all import Ether, wrpcap

import gpupkt
from gpupkt._ports.base import Use
from gpupkt._ports.memory.replay import immutable_sets
from tests.support import collect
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
