"""`Payload`, a view of the bytes after a packet's headers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpupkt._packet.access import bring_near, peek, span
from gpupkt._packet.checksums import write_covered
from gpupkt._packet.layers import ICMP, ICMPV6, MESSAGE, NONE, TCP, UDP
from gpupkt._packet.payload_fast_path import reaches, read, try_open, try_write
from gpupkt._packet.primitives import likely, load_head, packet_of, signed, swap_bytes

if TYPE_CHECKING:
    from gpupkt._packet import Packet


def extent(pkt: Packet) -> tuple[int, int]:
    """Where the payload starts and ends in the packet."""
    if pkt._link_type == MESSAGE:
        return 0, pkt._length
    end = min(pkt._length, pkt._end)
    if pkt._transport != NONE:
        return min(pkt.payload_offset, end), end
    cut_off = pkt._proto in (TCP, UDP, ICMP if pkt._version == 4 else ICMPV6) and pkt._fragment & 0x1FFF == 0
    return end if cut_off else min(pkt._l4, end), end


def overruns_link(pkt: Packet) -> bool:
    """Whether the IP packet claims more bytes than PPPoE says that it carries."""
    return pkt._length_at > 0 and pkt._end > pkt._length_at + 2 + peek(pkt, pkt._length_at, 2)


def length(pkt: Packet) -> int:
    if likely((pkt._body_size > 0) & (pkt._is_inner == 0)):
        return pkt._body_size
    start, end = extent(pkt)
    try_open(pkt, start, end)
    return end - start


def byte_at(pkt: Packet, at: int) -> int:
    return load_head(span(pkt, at, at + 1)[0], 1)


def number(pkt: Packet, offset: int, size: int) -> int:
    offset = signed(offset)
    if likely(reaches(pkt, offset, size)):
        return read(pkt, offset, size)
    start, end = extent(pkt)
    if not 0 <= offset <= end - start - size:
        raise IndexError("outside the payload")
    bring_near(pkt, start + offset + size)
    try_open(pkt, start, end)
    value = 0
    for at in range(start + offset, start + offset + size):
        value = value << 8 | byte_at(pkt, at)
    return value


def put(pkt: Packet, offset: int, size: int, value: int) -> None:
    if size < 8:
        value &= (1 << 8 * size) - 1
    offset = signed(offset)
    if likely(reaches(pkt, offset, size)) and likely(try_write(pkt, offset, size, value)):
        return
    start, end = extent(pkt)
    if not 0 <= offset <= end - start - size:
        raise IndexError("outside the payload")
    bring_near(pkt, start + offset + size)
    write_covered(pkt, start + offset, size, value)
    try_open(pkt, start, end)


def search(pkt: Packet, wanted: bytes, first: int, last: int) -> int:
    """The lowest offset in a range at which the payload has some bytes, or -1."""
    start, end = extent(pkt)
    if first < 0:
        raise IndexError("outside the payload")
    last = min(last, end - start - len(wanted))
    bring_near(pkt, start + last + len(wanted))
    for offset in range(first, last + 1):
        same = 0
        while same < len(wanted) and byte_at(pkt, start + offset + same) == wanted[same]:
            same += 1
        if same == len(wanted):
            return offset
    return -1


class Payload:
    """The captured bytes after the TCP, UDP or ICMP header, without the frame's padding.

    In a later fragment or another IP protocol they follow the IP header, and a message is all payload.
    Anything else has none. Offsets count from its start, and none may be negative. A write keeps
    the value's low bits, and updates the transport checksum.
    """

    __slots__ = ("_pkt",)

    def __init__(self, pkt: Packet) -> None:
        self._pkt = pkt

    def __len__(self) -> int:
        return length(packet_of(self))

    def __getitem__(self, offset: int) -> int:
        return number(packet_of(self), offset, 1)

    def __setitem__(self, offset: int, value: int) -> None:
        put(packet_of(self), offset, 1, signed(value))

    def __iter__(self) -> Iterator[int]:
        return (self[offset] for offset in range(len(self)))

    def __contains__(self, wanted: bytes) -> bool:
        return search(packet_of(self), wanted, 0, len(self)) >= 0

    def __repr__(self) -> str:
        return f"<Payload {bytes(iter(self))!r}>"

    def u16(self, offset: int) -> int:
        return number(packet_of(self), offset, 2)

    def u32(self, offset: int) -> int:
        return number(packet_of(self), offset, 4)

    def u64(self, offset: int) -> int:
        """Eight bytes, as a signed number."""
        return signed(number(packet_of(self), offset, 8))

    def set_u16(self, offset: int, value: int) -> None:
        put(packet_of(self), offset, 2, signed(value))

    def set_u32(self, offset: int, value: int) -> None:
        put(packet_of(self), offset, 4, signed(value))

    def set_u64(self, offset: int, value: int) -> None:
        put(packet_of(self), offset, 8, signed(value))

    def u16le(self, offset: int) -> int:
        return swap_bytes(self.u16(offset), 2)

    def u32le(self, offset: int) -> int:
        return swap_bytes(self.u32(offset), 4)

    def u64le(self, offset: int) -> int:
        return swap_bytes(self.u64(offset), 8)

    def set_u16le(self, offset: int, value: int) -> None:
        self.set_u16(offset, swap_bytes(value, 2))

    def set_u32le(self, offset: int, value: int) -> None:
        self.set_u32(offset, swap_bytes(value, 4))

    def set_u64le(self, offset: int, value: int) -> None:
        self.set_u64(offset, swap_bytes(value, 8))

    def startswith(self, wanted: bytes) -> bool:
        return search(packet_of(self), wanted, 0, 0) == 0

    def find(self, wanted: bytes, start: int = 0) -> int:
        """The offset of the first place that has these bytes, or -1."""
        return search(packet_of(self), wanted, start, len(self))


PAYLOAD_METHODS = {name: method for name, method in vars(Payload).items() if not name.startswith("_")}
