"""Packets in Python's own memory: a list as an input, and `Collector` and `null:` as outputs."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from gpupkt._engine.port import Sink
from gpupkt._packet.layers import ETHERNET
from gpupkt._ports.base import Port, Use
from gpupkt._ports.memory.collect import CollectingSink
from gpupkt._ports.memory.packet_set import PacketSet, Row
from gpupkt._ports.memory.replay import ReplaySource
from gpupkt._ports.options import OutputOptions
from gpupkt._util.errors import InputError

if TYPE_CHECKING:
    from scapy.plist import PacketList


def is_scapy(item: object) -> bool:
    """Whether it is a scapy packet, found without importing scapy."""
    scapy = sys.modules.get("scapy.packet")
    return bool(scapy and isinstance(item, scapy.Packet))


def rows_of(item: Any, index: int) -> Iterable[Row]:
    """The packets that item `index` of a list stands for. Bytes are an Ethernet frame with time 0."""
    if isinstance(item, bytes | bytearray | memoryview):
        frame = bytes(item)
        return [(frame, 0, len(frame), ETHERNET)]
    if is_scapy(item):
        from gpupkt._ports.memory.scapy_bridge import from_scapy

        return from_scapy(item, f"item {index} of the packets")
    hint = "; several inputs must all be ports, in a list" * isinstance(item, str | os.PathLike | Port)
    raise InputError(
        f"item {index} of the packets is of type {type(item).__name__}, not bytes or a scapy packet{hint}"
    )


class PacketsPort(Port):
    """Scapy packets or bytes, copied when the port is made."""

    can_send = False

    def __init__(self, packets: Sequence[object]) -> None:
        super().__init__("packets")
        self.from_scapy = any(map(is_scapy, packets))
        self.hold([row for index, item in enumerate(packets) for row in rows_of(item, index)])

    def hold(self, rows: Sequence[Row]) -> None:
        self._packets = PacketSet.of(rows)
        if rows:
            self.link_type = rows[0][3]

    def input_bytes(self) -> int | None:
        return self._packets.size

    def open(self, use: Use) -> None:
        self.sources = [ReplaySource(self._packets, len(self._packets), use)]


class Collector(Port):
    """An output that keeps its packets in memory, in the order sent. Each run starts by emptying it.

    It may be read during a run. Its length is the number of packets that it holds.
    """

    can_receive = False

    def __init__(self, name: str = "collector") -> None:
        super().__init__(name)
        self._sink = self._next_sink = CollectingSink()
        self._columns = self._sink.columns()

    def open(self, use: Use) -> None:
        self._next_sink = CollectingSink()
        self.sinks = [self._next_sink]

    def start(self) -> None:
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
        from gpupkt._ports.memory.scapy_bridge import to_scapy

        return to_scapy(zip(*self._sink.columns(), strict=True), self.name)


class NullPort(Port):
    can_receive = False

    def __init__(self, target: str, options: OutputOptions) -> None:
        super().__init__(f"null:{target}")

    def open(self, use: Use) -> None:
        self.sinks = [Sink()]
