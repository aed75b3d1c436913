"""Fast path for loops over a payload: its address, size and checksum are found once, and kept.

It is open while `_body_size` is not 0. Any other write closes it, and so does finding the layers again.
An inner view never opens it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpupkt._packet.access import note_written
from gpupkt._packet.checksums import transport_checksum_offset
from gpupkt._packet.layers import NONE, UDP
from gpupkt._packet.primitives import likely, load_head, load_word, store_head, store_word, swap_bytes
from gpupkt._packet.sums import change_of

if TYPE_CHECKING:
    from gpupkt._packet import Packet


def try_open(pkt: Packet, start: int, end: int) -> None:
    """It takes a payload that is all in the first buffer, and that any checksum covers whole."""
    if pkt._is_inner or end > pkt._near or start == end:
        return
    pkt._sum_at = 0
    if pkt._transport != NONE:
        at = pkt._head + transport_checksum_offset(pkt)
        if pkt._transport == UDP and pkt._l4 + load_head(pkt._head + pkt._l4 + 4, 2) < end:
            return
        if pkt._transport != UDP or load_head(at, 2):
            pkt._sum_at, pkt._sum = at, load_head(at, 2) ^ 0xFFFF
    pkt._body, pkt._body_size = pkt._head + start, end - start


def reaches(pkt: Packet, offset: int, size: int) -> bool:
    return (pkt._is_inner == 0) & (offset >= 0) & (offset <= pkt._body_size - size)


def read(pkt: Packet, offset: int, size: int) -> int:
    place = pkt._body + offset
    return swap_bytes(load_word(place), 8) if size == 8 else load_head(place, size)


def try_write(pkt: Packet, offset: int, size: int, value: int) -> bool:
    """Leaves alone a write that would make the checksum 0, which each protocol has its own rule for."""
    if pkt._sum_at:
        total = pkt._sum + change_of(read(pkt, offset, size), value, offset + size)
        pkt._sum = (total & 0xFFFFFFFF) + (total >> 32 & 0xFFFF)  # less to wait for than the folded sum
        rest = (total & (1 << 48) - 1) % 0xFFFF
        if not likely(rest != 0):
            return False
        note_written(pkt, pkt._sum_at - pkt._head, 2)
        store_head(pkt._sum_at, 2, ~rest)
    note_written(pkt, pkt._body - pkt._head + offset, size)
    if size == 8:
        store_word(pkt._body + offset, swap_bytes(value, 8))
    else:
        store_head(pkt._body + offset, size, value)
    pkt._snapshot = 0
    return True
