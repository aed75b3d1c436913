"""What `Header.at` gives: a packet and an offset, with a property for each of the header's fields."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from gpupkt._packet.access import bring_near, inside, peek, poke
from gpupkt._packet.addresses import as_ipv4, as_ipv6, as_mac
from gpupkt._packet.checksums import adjust_ip, adjust_payload, adjust_pseudo_header, payload_cover
from gpupkt._packet.field import Field, Plan, plan, read
from gpupkt._packet.primitives import offset_of, packet_of, signed, unsigned
from gpupkt._packet.pseudo_header import UNKNOWN, pseudo_addresses
from gpupkt._packet.sums import change_of

if TYPE_CHECKING:
    from gpupkt._packet import Packet

WIDE = 128  # such a field is a pair of halves, as `pkt.src6` is


class Span(NamedTuple):
    offset: int
    bits: int
    byteorder: Literal["big", "little"]


class HeaderView:
    """Each layout has a subclass. Compiled, it is a type whose attributes have the same code."""

    __slots__ = ("_offset", "_pkt")
    __spans__: ClassVar[dict[str, Span]]

    def __init__(self, pkt: Packet, offset: int) -> None:
        self._pkt, self._offset = pkt, offset

    def __repr__(self) -> str:
        return f"<header {', '.join(f'{name}={getattr(self, name)}' for name in self.__spans__)}>"


@functools.cache
def view_class(spans: tuple[tuple[str, Span], ...]) -> type[HeaderView]:
    fields = {name: _pair(span) if span.bits == WIDE else _number(span) for name, span in spans}
    return type("header", (HeaderView,), {"__slots__": (), "__spans__": dict(spans), **fields})


def _plan(span: Span) -> Plan:
    first, size, position, change, mask = plan(Field(*span))
    return first, size, position, change, signed(mask)


def _number(span: Span) -> property:
    how, bits = _plan(span), span.bits
    convert: Callable[[Any], int] = {32: as_ipv4, 48: as_mac}.get(bits, signed)

    def get(view: HeaderView) -> int:
        return signed(read(packet_of(view), offset_of(view), how))

    def put(view: HeaderView, value: int) -> None:
        write_field(packet_of(view), offset_of(view), how, bits, convert(value))

    return property(get, put)


def _pair(span: Span) -> property:
    how = _plan(span._replace(bits=64))

    def get(view: HeaderView) -> tuple[int, int]:
        pkt, start = packet_of(view), offset_of(view)
        return unsigned(read(pkt, start, how)), unsigned(read(pkt, start + 8, how))

    def put(view: HeaderView, value: tuple[int, int]) -> None:
        high, low = as_ipv6(value)
        for half in range(2):
            write_field(packet_of(view), offset_of(view) + 8 * half, how, 64, low if half else high)

    return property(get, put)


def header_fits(pkt: Packet, offset: int, size: int) -> bool:
    """One that starts in the IP packet must end there too, since a short frame's padding is no header."""
    end = max(pkt._end, pkt._l4)
    return 0 <= offset <= pkt._length - size and not (pkt._version != 0 and offset <= end < offset + size)


def need_header(pkt: Packet, offset: int, size: int) -> None:
    if not header_fits(pkt, offset, size):
        raise IndexError("the header is cut off")
    bring_near(pkt, offset + size)


def write_field(pkt: Packet, start: int, how: Plan, bits: int, value: int) -> None:
    """Sets a field, and updates each of the packet's checksums that covers it and that it is no part of."""
    first, size, position, step, _ = how
    start = inside(pkt, start + first, size)
    sum_at, end = payload_cover(pkt)
    source, final, shared = (
        pseudo_addresses(pkt) if pkt._version and start < pkt._l4 else (UNKNOWN, UNKNOWN, 0)
    )
    own, width = (pkt._l3 + 16, 4) if pkt._version == 4 else (pkt._l3 + 24, 16)
    in_header = in_addresses = in_payload = 0
    for k in range(size):
        at, shift = start + k, position + k * step
        mask = (1 << min(bits - shift, 8)) - (1 << max(-shift, 0))
        old = peek(pkt, at, 1)
        new = old & ~mask | (value >> shift if shift >= 0 else value << -shift) & mask
        poke(pkt, at, 1, new)
        change = change_of(old, new, at + 1 - pkt._l3)
        if pkt._l4 <= at < end:
            in_payload += change
        elif pkt._l3 <= at < pkt._l4:
            in_header += change
            if shared <= at - final < width:
                in_addresses += change_of(old, new, at + 1 - final)
            elif 0 <= at - source < width or 0 <= at - own < shared:
                in_addresses += change_of(old, new, at + 1 - (source if 0 <= at - source < width else own))
    if in_header and not start - 2 < pkt._l3 + 10 < start + size:
        adjust_ip(pkt, in_header)
    if in_addresses:
        adjust_pseudo_header(pkt, in_addresses)
    if in_payload and sum_at and not start - 2 < sum_at < start + size:
        adjust_payload(pkt, sum_at, in_payload)
    pkt._stale = 1
