"""Packets in Python's own memory: a list as an input, and `Collector` as an output."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from gpupkt._errors import InputError
from gpupkt._ports.base import Port, Use
from gpupkt._ports.collect import CollectingSink
from gpupkt._ports.packet_set import PacketSet
from gpupkt._ports.replay import ReplaySource

if TYPE_CHECKING:
    from scapy.plist import PacketList

_ETHERNET = 1


class PacketsPort(Port):
    """Scapy packets or bytes, copied when the port is made. Bytes are Ethernet frames with time 0."""

    _can_send = False

    def __init__(self, packets: Iterable[object]) -> None:
        super().__init__("packets")
        self._from_scapy = False
        rows: list[tuple[bytes, int, int, int]] = []
        for index, packet in enumerate(packets):
            if isinstance(packet, bytes | bytearray | memoryview):
                frame = bytes(packet)
                rows.append((frame, 0, len(frame), _ETHERNET))
            elif (scapy := sys.modules.get("scapy.packet")) and isinstance(packet, scapy.Packet):
                from gpupkt._ports.scapy_bridge import from_scapy

                rows += from_scapy(packet, index)
                self._from_scapy = True
            else:
                kind = type(packet).__name__
                raise InputError(
                    f"item {index} of the packet list is of type {kind}, not bytes or a scapy packet"
                )
        frames, times, wire_lengths, link_types = zip(*rows, strict=True) if rows else ((), (), (), ())
        self._packets = PacketSet([len(frame) for frame in frames], link_types, wire_lengths, times)
        view = memoryview(self._packets.memory)
        for offset, frame in zip(self._packets.offset.tolist(), frames, strict=True):
            view[offset : offset + len(frame)] = frame
        if rows:
            self._link_type = link_types[0]

    def _open(self, use: Use) -> None:
        self._sources = [ReplaySource(self._packets, len(self._packets), use.writes, use.in_flight)]


class Collector(Port):
    """An output that keeps its packets in memory, in the order sent. Each run starts by emptying it.

    It may be read during a run. Its length is the number of packets that it holds.
    """

    _can_receive = False

    def __init__(self, name: str = "collector") -> None:
        super().__init__(name)
        self._sink = self._next_sink = CollectingSink()
        self._columns = self._sink.columns()

    def _open(self, use: Use) -> None:
        self._next_sink = CollectingSink()
        self._sinks = [self._next_sink]

    def _start(self) -> None:
        self._sink = self._next_sink
        self._columns = self._sink.columns()

    def _read(self) -> tuple[list[bytes], list[int], list[int], list[int]]:
        if any(len(column) != len(self) for column in self._columns):
            self._columns = self._sink.columns()
        return self._columns

    def __len__(self) -> int:
        return self._sink.count

    @property
    def packets(self) -> list[bytes]:
        """Each packet's captured bytes."""
        return self._read()[0]

    @property
    def times(self) -> list[int]:
        """Each packet's time, in nanoseconds since 1970."""
        return self._read()[1]

    def to_scapy(self) -> PacketList:
        """The packets, each dissected by its link type, with their `time` and `wirelen`."""
        from gpupkt._ports.scapy_bridge import to_scapy

        return to_scapy(zip(*self._sink.columns(), strict=True), self.name)
