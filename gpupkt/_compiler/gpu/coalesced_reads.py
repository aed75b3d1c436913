"""Coalesced reads of the bytes beyond a packet's head, a line at a time, into shared memory.

A stage's threads may have diverged, so whichever lanes are active at that moment cooperate. Eight
neighbours read each line in one PCIe request. A thread that is alone reads its own.
"""

from __future__ import annotations

from gpupkt._compiler.gpu.primitives import (
    Chunk,
    active_lanes,
    bit_count,
    load_chunk,
    nth_lane,
    shuffle_among,
    store_tile,
    sync_lanes,
    thread_index,
    tile_address,
)
from gpupkt._packet.abi import SHARED_BYTES, TILE, WARP
from gpupkt._packet.access import CHUNK, LINE
from gpupkt._packet.primitives import load_line

CHUNKS = LINE // CHUNK
EVERY_LANE = (1 << WARP) - 1


def line_buffer_of(lane: int) -> int:
    return SHARED_BYTES + (thread_index() // WARP * WARP + lane) * TILE


def lane_of(lanes: int, rank: int) -> int:
    return rank if lanes == EVERY_LANE else nth_lane(lanes, rank)


def request(lanes: int, item: int, wanted: int) -> Chunk:
    """Starts to read one chunk of another thread's line."""
    wanted = shuffle_among(lanes, wanted, lane_of(lanes, item // CHUNKS))
    address, size = wanted >> 8, wanted & 255
    chunk = (address & -LINE) + item % CHUNKS * CHUNK
    return load_chunk(chunk, address - CHUNK < chunk < address + size)


def collect(lanes: int, item: int, count: int, inverse: int) -> Chunk:
    """One chunk of this thread's line, from the line buffer of the thread that read it."""
    turn = item * inverse >> 16
    at = line_buffer_of(lane_of(lanes, item - turn * count)) + turn * CHUNK
    return load_line(at, 4), load_line(at + 4, 4), load_line(at + 8, 4), load_line(at + 12, 4)


def store_line(buffer: int, chunks: tuple[Chunk, ...]) -> None:
    for k in range(CHUNKS):
        store_tile(buffer + k * CHUNK, chunks[k])


def fetch_line(address: int, size: int) -> int:
    """A thread writes only its own line buffer, since its helpers may be others next time."""
    lanes, lane, wanted = active_lanes(), thread_index() % WARP, address << 8 | size
    rank, count, buffer = bit_count(lanes & (1 << lane) - 1), bit_count(lanes), line_buffer_of(lane)
    first, inverse = rank * CHUNKS, 65535 // count + 1
    sync_lanes(lanes)
    # All eight reads are issued before the first is awaited.
    read = (
        request(lanes, rank, wanted),
        request(lanes, rank + count, wanted),
        request(lanes, rank + 2 * count, wanted),
        request(lanes, rank + 3 * count, wanted),
        request(lanes, rank + 4 * count, wanted),
        request(lanes, rank + 5 * count, wanted),
        request(lanes, rank + 6 * count, wanted),
        request(lanes, rank + 7 * count, wanted),
    )
    store_line(buffer, read)
    sync_lanes(lanes)
    own = (
        collect(lanes, first, count, inverse),
        collect(lanes, first + 1, count, inverse),
        collect(lanes, first + 2, count, inverse),
        collect(lanes, first + 3, count, inverse),
        collect(lanes, first + 4, count, inverse),
        collect(lanes, first + 5, count, inverse),
        collect(lanes, first + 6, count, inverse),
        collect(lanes, first + 7, count, inverse),
    )
    sync_lanes(lanes)
    store_line(buffer, own)
    return tile_address(buffer + address % LINE)
