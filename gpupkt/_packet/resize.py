"""Changing a packet's length in place, by moving its shorter part into or out of the room around it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpupkt._packet.abi import CACHE_LINE
from gpupkt._packet.access import CHUNK, bring_near, inside, peek, poke, set_lengths
from gpupkt._packet.checksums import add_up, add_up_long, adjust_ip, adjust_payload, payload_cover, replace
from gpupkt._packet.extras import add_count, note_resize
from gpupkt._packet.layers import ETHERNET, ICMP, ICMPV6, NONE, TCP, UDP, locate
from gpupkt._packet.links import FIXED_LENGTH
from gpupkt._packet.primitives import load_head, on_gpu, outermost, store, store_head
from gpupkt._packet.sums import fold
from gpupkt._packet.verdict_codes import GROWN, NoRoom

if TYPE_CHECKING:
    from gpupkt._packet import Packet


def resizable(pkt: Packet) -> Packet:
    """The headers around an inner view have lengths that it knows nothing of."""
    if pkt._is_inner:
        raise NoRoom
    return outermost(pkt)


def open_gap(pkt: Packet, offset: int, size: int) -> None:
    if size < 0:
        raise IndexError("a negative size")
    after = pkt._length - inside(pkt, offset, 0)
    if size <= pkt.tailroom and (after < offset or size > pkt.headroom):
        move_end(pkt, size)
        source, target, count = offset, offset + size, after
    elif size <= pkt.headroom:
        move_start(pkt, -size)
        source, target, count = size, 0, offset
    else:
        raise NoRoom
    bring_near(pkt, max(offset + size, target + count))
    move(pkt, source, target, count)
    for at in range(offset, offset + size):
        poke(pkt, at, 1, 0)
    note_resize(pkt, offset, size)
    locate(pkt)


def close_gap(pkt: Packet, offset: int, size: int) -> None:
    after = pkt._length - inside(pkt, offset, size) - size
    if pkt._floor == 0 or (pkt._chain and size >= pkt._first):  # only a chain's first mbuf can change
        raise NoRoom
    at_end = pkt._chain == 0 and after < offset
    source, target, count = (offset + size, offset, after) if at_end else (0, size, offset)
    bring_near(pkt, count and max(source, target) + count)
    move(pkt, source, target, count)
    if at_end:
        move_end(pkt, -size)
    else:
        move_start(pkt, size)
    note_resize(pkt, offset, -size)
    locate(pkt)


def cut_off(pkt: Packet, length: int) -> None:
    if length < pkt._length:
        close_gap(pkt, length, pkt._length - length)
        pkt._wire_length = length
    pkt._wire_length = min(pkt._wire_length, length)
    locate(pkt)


def fill_out(pkt: Packet) -> None:
    if pkt._wire_length > pkt._length:
        open_gap(pkt, pkt._length, pkt._wire_length - pkt._length)
        pkt._wire_length = pkt._length
        locate(pkt)


def change_link(pkt: Packet, link_type: int) -> None:
    if pkt._mbuf and link_type != ETHERNET:  # an mbuf has no field for it
        raise NoRoom
    pkt._link_type, pkt._snapshot = link_type, 0
    locate(pkt)


def push_header(view: Packet, offset: int, size: int) -> None:
    pkt = resizable(view)
    displaces = keep_lengths(pkt, inside(pkt, offset, 0), size)
    open_gap(pkt, offset, size)
    if displaces:  # the new bytes are no transport header, whatever the IP header still says
        pkt._transport, pkt._stale = NONE, 1


def pop_header(view: Packet, offset: int, size: int) -> None:
    pkt = resizable(view)
    keep_lengths(pkt, offset, -size)
    close_gap(pkt, offset, size)


def keep_lengths(pkt: Packet, offset: int, size: int) -> bool:
    """Before some bytes come or go, sets the lengths and checksums of any IP packet that they are in.

    Returns whether they are in that packet, and before the end of its transport's fixed header.
    """
    is_ipv4, transport = pkt._version == 4, pkt._transport
    if pkt._version == 0 or not pkt._l3 + (20 if is_ipv4 else 40) <= offset <= pkt._end:
        return False
    sum_at, end = payload_cover(pkt)
    displaces = offset < pkt._l4 + (20 if transport == TCP else 4 if transport == ICMPV6 else 8)
    length_at = pkt._l3 + (2 if is_ipv4 else 4)
    length, covered = peek(pkt, length_at, 2), not displaces and offset <= end
    unknown_sum = covered and sum_at != 0 and size & 1 == 1 and end > pkt._length
    if pkt._fragment or pkt._length_at == FIXED_LENGTH or length + size > 0xFFFF or unknown_sum:
        raise NoRoom
    if pkt._length_at:
        poke(pkt, pkt._length_at, 2, peek(pkt, pkt._length_at, 2) + size)
    if length or pkt._end == pkt._l4:  # segmentation offload leaves it 0
        adjust_ip(pkt, replace(pkt, length_at, 2, 0xFFFF, length + size))
    change = size % 0xFFFF if transport not in (NONE, ICMP) else 0  # in the pseudo-header
    if covered and transport == UDP and peek(pkt, pkt._l4 + 4, 2):
        change += replace(pkt, pkt._l4 + 4, 2, 0xFFFF, peek(pkt, pkt._l4 + 4, 2) + size)
    if covered and sum_at:
        rest, odd = min(offset - min(size, 0), end), offset - pkt._l4 & 1
        change += fold(add_up(pkt, offset, rest - offset) << 8 * odd) ^ 0xFFFF
        if size & 1:  # the bytes after it move to the other halves of their words
            moved = fold(add_up_long(pkt, rest, end - rest) << 8 * (rest - pkt._l4 & 1))
            change += (moved ^ 0xFFFF) + (moved << 8)
        adjust_payload(pkt, sum_at, change)
    return displaces


def move(pkt: Packet, source: int, target: int, count: int) -> None:
    for k in range(count):
        at = k if target < source else count - 1 - k
        poke(pkt, target + at, 1, peek(pkt, source + at, 1))


def move_start(pkt: Packet, by: int) -> None:
    """Bytes that this uncovers are not defined until they are written."""
    if pkt._tile:
        slide_tile(pkt, by)
    else:
        pkt._head, pkt._near = pkt._head + by, pkt._near - by
    pkt._data += by
    if not on_gpu():  # later stages will not note their writes to its new first line
        pkt._depth = max(pkt._depth - by, CACHE_LINE + 1)
    note_change(pkt, -by)


def move_end(pkt: Packet, by: int) -> None:
    if pkt._near == pkt._length or by < 0:
        most = pkt._tile - pkt._data % CHUNK if pkt._tile else pkt._length + by
        pkt._near = min(pkt._near + max(by, 0), pkt._length + by, most)
    note_change(pkt, by)


def slide_tile(pkt: Packet, by: int) -> None:
    """Shifts a GPU's copy of the head by whole chunks, so that it begins with the packet's first again."""
    skew, new_skew = pkt._data % CHUNK, (pkt._data + by) % CHUNK
    tile, shift = pkt._head - skew, new_skew - skew - by
    near = max(min(pkt._near - by, pkt._tile - new_skew), 0)
    for at in range(max(near + by, 0), pkt._near):  # these fall off its end
        if pkt._dirty_start <= pkt._head + at < pkt._dirty_end:
            store(pkt._data + at, 1, load_head(pkt._head + at, 1))
    for k in range(0, pkt._tile - abs(shift), 4):
        to = tile + (pkt._tile - 4 - k if shift > 0 else k)
        store_head(to, 4, load_head(to - shift, 4))
    pkt._dirty_start, pkt._dirty_end = pkt._dirty_start + shift, pkt._dirty_end + shift
    pkt._head, pkt._near = tile + new_skew, near


def note_change(pkt: Packet, change: int) -> None:
    pkt._length += change
    pkt._wire_length += change
    pkt._first += change
    pkt._resizes += 1
    pkt._line_end = pkt._snapshot = 0
    if pkt._mbuf:
        set_lengths(pkt._mbuf, pkt._layout, pkt._data - pkt._floor, pkt._first, pkt._wire_length)
    add_count(pkt, GROWN, change)
