"""Reading and writing a packet's bytes.

The first `_near` bytes are at `_head`: the packet itself on a CPU, a copy in shared memory on a GPU. The
rest are reached one at a time, through the chain of mbufs if there is one.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpupkt._compiler.primitives import load, load_head, rarely_called, store, store_head

if TYPE_CHECKING:
    from gpupkt._packet import Packet
    from gpupkt._ports.base import MbufLayout

CHUNK = 16  # a GPU moves a packet's head in aligned pieces of this many bytes


def pack_layout(layout: MbufLayout) -> int:
    """The offsets needed to walk a chain, in one number."""
    return layout.buf_addr | layout.data_off << 8 | layout.data_len << 16 | layout.next << 24


def segment_size(mbuf: int, layout: int) -> int:
    return load(mbuf + (layout >> 16 & 255), 2)


def segment_data(mbuf: int, layout: int) -> int:
    return load(mbuf + (layout & 255), 8) + load(mbuf + (layout >> 8 & 255), 2)


def next_segment(mbuf: int, layout: int) -> int:
    return load(mbuf + (layout >> 24), 8)


def far_address(data: int, chain: int, layout: int, offset: int) -> int:
    if chain == 0:
        return data + offset
    while True:
        size = segment_size(chain, layout)
        if offset < size:
            return segment_data(chain, layout) + offset
        offset -= size
        chain = next_segment(chain, layout)


def read_far(head: int, near: int, data: int, chain: int, layout: int, offset: int, size: int) -> int:
    rarely_called()
    value = 0
    for at in range(offset, offset + size):
        byte = load_head(head + at, 1) if at < near else load(far_address(data, chain, layout, at), 1)
        value = value << 8 | byte
    return value


def write_far(
    head: int, near: int, data: int, chain: int, layout: int, offset: int, size: int, value: int
) -> None:
    rarely_called()
    for at in range(offset, offset + size):
        byte = value >> 8 * (offset + size - 1 - at)
        if at < near:
            store_head(head + at, 1, byte)
        else:
            store(far_address(data, chain, layout, at), 1, byte)


def peek(pkt: Packet, offset: int, size: int) -> int:
    """A big-endian number of 1, 2 or 4 bytes that are known to be inside the packet."""
    if offset + size <= pkt._near:
        return load_head(pkt._head + offset, size)
    return read_far(pkt._head, pkt._near, pkt._data, pkt._chain, pkt._layout, offset, size)


def poke(pkt: Packet, offset: int, size: int, value: int) -> None:
    """Writes the low `size` bytes of a value at a place known to be inside the packet."""
    if offset < pkt._near:
        at = pkt._data % CHUNK + offset
        pkt._dirty |= 1 << (at >> 4 & 15) | 1 << (at + size - 1 >> 4 & 15)
    if offset + size <= pkt._near:
        store_head(pkt._head + offset, size, value)
    else:
        write_far(pkt._head, pkt._near, pkt._data, pkt._chain, pkt._layout, offset, size, value)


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
