"""A packet's checksums: which bytes each covers, and how a write updates it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpupkt._packet.access import far_run, layer, peek, poke
from gpupkt._packet.layers import GRE, ICMP, NONE, TCP, UDP
from gpupkt._packet.primitives import load_word, on_gpu, signed, warp_sum
from gpupkt._packet.pseudo_header import IGMP, OSPF, UDP_LITE, VRRP, other_checksum, pseudo_addresses
from gpupkt._packet.sums import ALL, change_of, fold

if TYPE_CHECKING:
    from collections.abc import Sequence

    from gpupkt._packet import Packet

LONG = 64  # bytes, from which a range is summed in wide words


def add_up(pkt: Packet, offset: int, size: int) -> int:
    """The unfolded sum of the big-endian words in a range inside the packet."""
    total, end = 0, offset + size
    while offset + 4 <= end:
        total += peek(pkt, offset, 4)
        offset += 4
    shift = 24
    while offset < end:
        total += peek(pkt, offset, 1) << shift
        offset += 1
        shift -= 8
    return total


def add_up_long(pkt: Packet, offset: int, size: int) -> int:
    """As `add_up`, for a range that may be long. On a GPU the warp sums what is past a thread's own head."""
    total, start = 0, pkt._base + offset
    if on_gpu():
        own = done = min(max(pkt._near - start, 0), size) if pkt._tile or size < LONG else 0
        while done < size:
            address, run = pkt._head + start + done, min(pkt._near - start, size) - done
            if run <= 0:
                address, run = far_run(pkt._data, pkt._chain, pkt._layout, start + done, size - done)
            total += warp_sum(address, run) << 8 * (done & 1)
            done += run
        size = own
    elif size >= LONG and start + size <= pkt._near:  # no test for each word
        for index in range(size >> 3):
            word = load_word(pkt._head + start + 8 * index)
            total += (word & ALL) + (word >> 32 & ALL)
        total = fold(total) << 8  # it was in the other byte order (RFC 1071)
        offset, size = offset + (size & -8), size & 7
    return total + add_up(pkt, offset, size)


def replace(pkt: Packet, offset: int, size: int, mask: int, value: int) -> int:
    """Sets the masked bits of a 16- or 32-bit word. Returns what that adds to any sum over it."""
    old = peek(pkt, offset, size)
    new = old & ~mask | value & mask
    poke(pkt, offset, size, new)
    return (old ^ 0xFFFFFFFF) + new


def adjust_ip(pkt: Packet, change: int) -> None:
    if pkt._version == 4:
        at = pkt._l3 + 10
        poke(pkt, at, 2, ~fold((peek(pkt, at, 2) ^ 0xFFFF) + change))


def transport_checksum_offset(pkt: Packet) -> int:
    return pkt._l4 + (16 if pkt._transport == TCP else 6 if pkt._transport == UDP else 2)


def put_transport_checksum(pkt: Packet, total: int) -> None:
    checksum = fold(total) ^ 0xFFFF
    if checksum == 0 and pkt._transport == UDP:
        checksum = 0xFFFF  # 0 would mean that there is none (RFC 768)
    poke(pkt, transport_checksum_offset(pkt), 2, checksum)


def adjust_transport(pkt: Packet, change: int) -> None:
    at = transport_checksum_offset(pkt)
    old = peek(pkt, at, 2)
    if old == 0 and pkt._transport == UDP:
        return
    put_transport_checksum(pkt, (old ^ 0xFFFF) + change)
    if pkt._transport == ICMP and peek(pkt, at, 2) == 0:
        # With no pseudo-header a message can be all zeros, the one case that RFC 1624 gets wrong.
        size = min(pkt._length, pkt._end) - pkt._l4
        if add_up(pkt, pkt._l4, size) == 0:
            poke(pkt, at, 2, 0xFFFF)


def adjust_pseudo_header(pkt: Packet, change: int) -> None:
    if pkt._transport == NONE:
        at = other_checksum(pkt)
        if at:
            checksum = fold((peek(pkt, at, 2) ^ 0xFFFF) + change) ^ 0xFFFF
            poke(pkt, at, 2, checksum or 0xFFFF * (pkt._proto in (UDP_LITE, OSPF)))
    elif pkt._transport != ICMP:
        adjust_transport(pkt, change)


def covered_bytes(pkt: Packet, address: int) -> int:
    """How many of the first bytes of the IP header's address at this offset are in the pseudo-header."""
    source, _, shared = pseudo_addresses(pkt)
    if address == pkt._l3 + (16 if pkt._version == 4 else 24):
        return shared
    return 16 if source == address else 0


def set_address(pkt: Packet, offset: int, value: int) -> None:
    change = replace(pkt, offset, 4, ALL, value)
    adjust_ip(pkt, change)
    if covered_bytes(pkt, offset):
        adjust_pseudo_header(pkt, change)


def set_address6(pkt: Packet, offset: int, value: Sequence[int]) -> None:
    high, low = value
    covered, change = covered_bytes(pkt, offset), 0
    for at in range(0, 16, 4):
        word = (high if at < 8 else low) >> (0 if at & 4 else 32)
        mask = ALL << 8 * min(max(at + 4 - covered, 0), 4) & ALL
        change += (peek(pkt, offset + at, 4) & mask ^ ALL) + (word & mask)
        poke(pkt, offset + at, 4, word)
    if covered:
        adjust_pseudo_header(pkt, change)


def payload_cover(pkt: Packet) -> tuple[int, int]:
    """The offset of a TCP, UDP, ICMP, GRE, IGMP or VRRP checksum, or 0, and where its bytes end."""
    at, end = 0, pkt._end
    if pkt._transport != NONE:
        at = transport_checksum_offset(pkt)
        if pkt._transport == UDP:
            declared = peek(pkt, pkt._l4 + 4, 2)
            at, end = at if peek(pkt, at, 2) else 0, min(end, pkt._l4 + declared) if declared >= 8 else end
    elif pkt._fragment & 0x1FFF == 0 and pkt._l4 + 8 <= min(pkt._length, end):
        if pkt._proto == GRE:
            at = pkt._l4 + 4 if peek(pkt, pkt._l4, 1) & 0x80 else 0
        elif pkt._proto in (IGMP, VRRP):
            at = pkt._l4 + (2 if pkt._proto == IGMP else 6)
    return at, end


def adjust_payload(pkt: Packet, at: int, change: int) -> None:
    """Updates the checksum that `payload_cover` found."""
    if pkt._transport != NONE:
        adjust_transport(pkt, change)
    else:
        poke(pkt, at, 2, ~fold((peek(pkt, at, 2) ^ 0xFFFF) + change))


def overwrite(pkt: Packet, offset: int, size: int, value: int) -> None:
    """Writes bytes that the transport checksum covers, at any alignment, and keeps it right."""
    end, own = payload_cover(pkt)[1], layer(pkt._transport != NONE, transport_checksum_offset(pkt))
    if not (1 <= size <= 8 and pkt._l4 <= offset <= end - size) or own - size < offset < own + 2:
        raise IndexError("not 1 to 8 bytes that the transport checksum covers")
    change = 0
    for at in range(offset, offset + size):
        byte, shift = value >> 8 * (offset + size - 1 - at) & 255, 0 if at - pkt._l4 & 1 else 8
        change += (peek(pkt, at, 1) << shift ^ 0xFFFF) + (byte << shift)
        poke(pkt, at, 1, byte)
    adjust_transport(pkt, change)


def write_covered(pkt: Packet, offset: int, size: int, value: int) -> None:
    """Writes a number that fits in 1, 2, 4 or 8 bytes of the payload, and updates any transport checksum."""
    if size == 8:
        old = peek(pkt, offset, 4) << 32 | peek(pkt, offset + 4, 4)
        poke(pkt, offset, 4, value >> 32)
        poke(pkt, offset + 4, 4, value)
    else:
        old = peek(pkt, offset, size)
        poke(pkt, offset, size, value)
    end = offset + size - pkt._l4
    if pkt._transport == UDP and 8 <= peek(pkt, pkt._l4 + 4, 2) < end:  # the datagram ends before the packet
        beyond = end - peek(pkt, pkt._l4 + 4, 2)
        covered = -1 << 8 * beyond if beyond < size else 0
        old, value = old & covered, value & covered
    if pkt._transport != NONE and signed(old) != value:
        adjust_transport(pkt, change_of(old, value, end))


def recompute(pkt: Packet) -> None:
    if pkt._version == 4:
        poke(pkt, pkt._l3 + 10, 2, 0)
        poke(pkt, pkt._l3 + 10, 2, ~fold(add_up(pkt, pkt._l3, pkt._l4 - pkt._l3)))
    if pkt._transport == NONE or pkt._fragment or pkt._end > pkt._length:
        return
    source, final, shared = pseudo_addresses(pkt)
    if final < 0:
        return
    at, size = transport_checksum_offset(pkt), pkt._end - pkt._l4
    if pkt._transport == UDP:
        if pkt._version == 4 and peek(pkt, at, 2) == 0:
            return
        declared = peek(pkt, pkt._l4 + 4, 2)
        if 8 <= declared < size:
            size = declared
    poke(pkt, at, 2, 0)
    total = add_up_long(pkt, pkt._l4, size)
    if pkt._transport != ICMP:
        own, width = (pkt._l3 + 16, 4) if pkt._version == 4 else (pkt._l3 + 24, 16)
        total += add_up(pkt, source, width) + add_up(pkt, own, shared) + pkt._transport + size
        total += add_up(pkt, final + shared, width - shared) << 8 * (shared & 1)
    put_transport_checksum(pkt, total)
