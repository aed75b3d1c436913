"""Reading and writing a packet's bytes.

The first `_near` bytes are at `_head`. On a CPU that is the packet itself. On a GPU it is a copy of the first
bytes in shared memory, or once a stage has reached past those, of the whole first buffer in GPU memory. The
rest are read one at a time, or coalesced by `span`, through the chain of mbufs if there is one. An inner
view's offsets count from its `_base`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpupkt._packet.abi import HEAD
from gpupkt._packet.primitives import (
    copy_packet,
    fetch_line,
    likely,
    load,
    load_head,
    load_word,
    on_gpu,
    out_of_line,
    outermost,
    store,
    store_head,
    store_word,
    swap_bytes,
)
from gpupkt._packet.sums import change_of, fold

if TYPE_CHECKING:
    from gpupkt._packet import Packet
    from gpupkt._packet.abi import MbufLayout

CHUNK = 16  # a GPU moves a packet's head in aligned pieces of this many bytes
LINE = 128  # and the most that it reads from the host in one request

Frame = tuple[int, ...]  # how to read the outermost view's bytes, and last, where to stop


def pack_layout(layout: MbufLayout) -> int:
    """The offsets needed to walk a chain and to resize it, in one number."""
    return int.from_bytes(
        [layout.buf_addr, layout.data_off, layout.data_len, layout.next, layout.pkt_len], "little"
    )


def set_lengths(mbuf: int, layout: int, headroom: int, size: int, total: int) -> None:
    store(mbuf + (layout >> 8 & 255), 2, headroom)
    store(mbuf + (layout >> 16 & 255), 2, size)
    store(mbuf + (layout >> 32), 4, total)


def segment_size(mbuf: int, layout: int) -> int:
    return load(mbuf + (layout >> 16 & 255), 2)


def segment_data(mbuf: int, layout: int) -> int:
    return load(mbuf + (layout & 255), 8) + load(mbuf + (layout >> 8 & 255), 2)


def next_segment(mbuf: int, layout: int) -> int:
    return load(mbuf + (layout >> 24 & 255), 8)


def far_run(data: int, chain: int, layout: int, offset: int, most: int) -> tuple[int, int]:
    """The address of a byte, and how many up to `most` lie together there."""
    if chain == 0:
        return data + offset, most
    while True:
        size = segment_size(chain, layout)
        if offset < size:
            return segment_data(chain, layout) + offset, min(size - offset, most)
        offset -= size
        chain = next_segment(chain, layout)


def read_far(head: int, near: int, data: int, chain: int, layout: int, offset: int, size: int) -> int:
    out_of_line()
    value = 0
    for at in range(offset, offset + size):
        byte = load_head(head + at, 1) if at < near else load(far_run(data, chain, layout, at, 1)[0], 1)
        value = value << 8 | byte
    return value


def write_far(
    head: int, near: int, data: int, chain: int, layout: int, offset: int, size: int, value: int
) -> None:
    out_of_line()
    for at in range(offset, offset + size):
        byte = value >> 8 * (offset + size - 1 - at)
        if at < near:
            store_head(head + at, 1, byte)
        else:
            store(far_run(data, chain, layout, at, 1)[0], 1, byte)


def frame_of(pkt: Packet, end: int) -> Frame:
    return pkt._head, pkt._near, pkt._data, pkt._chain, pkt._layout, pkt._base + end


def look(frame: Frame, offset: int, size: int) -> int:
    """As `peek`, for parsers that check once where they have come to. What is cut off reads as 0."""
    out_of_line()
    head, near, data, chain, layout, end = frame
    if offset + size > end:
        return 0
    if offset + size <= near:
        return load_head(head + offset, size)
    return read_far(head, near, data, chain, layout, offset, size)


def peek(pkt: Packet, offset: int, size: int) -> int:
    """A big-endian number of 1, 2 or 4 bytes that are known to be inside the packet."""
    offset += pkt._base
    if offset + size <= pkt._near:
        return load_head(pkt._head + offset, size)
    return read_far(pkt._head, pkt._near, pkt._data, pkt._chain, pkt._layout, offset, size)


def peek_word(pkt: Packet, offset: int) -> int:
    """As `peek`, of eight bytes in little-endian order."""
    offset += pkt._base
    if likely(offset + 8 <= pkt._near):
        return load_word(pkt._head + offset)
    return swap_bytes(read_far(pkt._head, pkt._near, pkt._data, pkt._chain, pkt._layout, offset, 8), 8)


def poke(pkt: Packet, offset: int, size: int, value: int) -> None:
    """Writes the low `size` bytes of a value at a place known to be inside the packet.

    An inner view updates the nearest checksum around it. That cancels the change for all those further out.
    """
    if pkt._outer_sum:
        at, whole = pkt._outer_sum, outermost(pkt)
        change = change_of(
            peek(pkt, offset, size), value & (1 << 8 * size) - 1, pkt._base + offset + size - at
        )
        put(whole, at, 2, fold((peek(whole, at, 2) ^ 0xFFFF) + change) ^ 0xFFFF or pkt._outer_zero)
    put(outermost(pkt), pkt._base + offset, size, value)


def note_written(pkt: Packet, offset: int, size: int) -> None:
    if on_gpu():
        place = pkt._head + offset
        pkt._dirty_start, pkt._dirty_end = min(pkt._dirty_start, place), max(pkt._dirty_end, place + size)
    else:
        pkt._depth = max(pkt._depth, offset + size)


def put(pkt: Packet, offset: int, size: int, value: int) -> None:
    pkt._line_end = pkt._snapshot = pkt._body_size = 0
    if offset < pkt._near:
        note_written(pkt, offset, size)
    if offset + size <= pkt._near:
        store_head(pkt._head + offset, size, value)
    else:
        write_far(pkt._head, pkt._near, pkt._data, pkt._chain, pkt._layout, offset, size, value)


def poke_word(pkt: Packet, offset: int, value: int) -> None:
    """As `poke`, of eight bytes in little-endian order."""
    pkt._line_end = pkt._snapshot = pkt._body_size = 0
    if pkt._is_inner:
        poke(pkt, offset, 4, swap_bytes(value, 4))
        poke(pkt, offset + 4, 4, swap_bytes(value >> 32, 4))
    elif likely(offset + 8 <= pkt._near):
        note_written(pkt, offset, 8)
        store_word(pkt._head + offset, value)
    else:
        put(pkt, offset, 4, swap_bytes(value, 4))
        put(pkt, offset + 4, 4, swap_bytes(value >> 32, 4))


def span(pkt: Packet, offset: int, end: int) -> tuple[int, int]:
    """A place for `load_head` that has the first bytes of a range inside the packet, and how many.

    It lasts until the next call.
    """
    offset, end = pkt._base + offset, pkt._base + end
    if offset < pkt._near:
        return pkt._head + offset, min(end, pkt._near) - offset
    if not pkt._line_start <= offset < pkt._line_end:
        address, size = far_run(pkt._data, pkt._chain, pkt._layout, offset, pkt._base + pkt._length - offset)
        if on_gpu():
            size = min(size, LINE - address % LINE)
        pkt._line = fetch_line(address, size) - offset
        pkt._line_start, pkt._line_end = offset, offset + size
    return pkt._line + offset, min(end, pkt._line_end) - offset


def bring_near(pkt: Packet, end: int) -> None:
    """Comes before a stage uses the bytes up to some offset, and may move `_head`.

    The test leaves out each packet's alignment, so that a warp's packets come to it in the same turn of
    a loop, and are copied together.
    """
    if on_gpu() and pkt._staging != 0 and pkt._base + end > HEAD - CHUNK:
        whole = outermost(pkt)
        if whole._near < whole._length:
            stage_whole(whole)


def bring_tail(pkt: Packet, count: int) -> None:
    """Has a GPU read a packet's last bytes now, so that `span` will not wait for them while others do."""
    if on_gpu() and pkt._staging != 0 and pkt._chain == 0 and not pkt._is_inner and pkt._near < pkt._length:
        start = max(pkt._length - count, pkt._near)
        if pkt._length - start + LINE + CHUNK <= pkt._staging_size:
            target = pkt._staging + (pkt._data + start) % LINE
            copy_packet(0, 0, pkt._data + start, pkt._length - start, target)
            pkt._line, pkt._line_start, pkt._line_end = target - start, start, pkt._length


def stage_whole(pkt: Packet) -> None:
    """Gives a GPU's thread a copy of its first buffer, with any room around it, if that fits."""
    size = min(segment_size(pkt._chain, pkt._layout), pkt._length) if pkt._chain else pkt._length
    start, end = (pkt._floor or pkt._data) & -LINE, pkt._ceiling or pkt._data + size
    if end - start + CHUNK <= pkt._staging_size:
        shift = pkt._staging + pkt._data - start - pkt._head
        copy_packet(pkt._head, pkt._near, pkt._data, size, pkt._head + shift)
        pkt._dirty_start, pkt._dirty_end = pkt._dirty_start + shift, pkt._dirty_end + shift
        pkt._head, pkt._near, pkt._tile, pkt._body_size = pkt._head + shift, size, 0, 0
    pkt._staging = 0


def reached(pkt: Packet, offset: int, size: int) -> int:
    """As `inside`, for bytes that a stage is about to use."""
    bring_near(pkt, inside(pkt, offset, size) + size)
    return offset


def inside(pkt: Packet, offset: int, size: int) -> int:
    """`offset`, if `size` bytes from there were captured."""
    if offset < 0 or size < 0 or offset > pkt._length - size:
        raise IndexError("outside the packet")
    return offset


def layer(present: bool, offset: int) -> int:
    """`offset`, if the layer that it lies in is present."""
    if not present:
        raise IndexError("the packet has no such layer")
    return offset
