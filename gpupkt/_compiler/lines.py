"""How a GPU reads the bytes beyond a packet's head: a line at a time, with the threads beside it.

A stage's threads may have gone different ways, so whichever ask at the same moment help each other. Eight
neighbours read each line in one PCIe request. A thread that is alone reads its own.
"""

from __future__ import annotations

from gpupkt._compiler.geometry import SHARED_BYTES, TILE, WARP
from gpupkt._compiler.gpu_primitives import (
    Words,
    active_lanes,
    bit_count,
    load_chunk,
    nth_lane,
    shuffle_among,
    store_tile,
    sync_lanes,
    thread_index,
)
from gpupkt._packet.access import CHUNK, LINE

CHUNKS = LINE // CHUNK
EVERY_LANE = (1 << WARP) - 1


def window_of(lane: int) -> int:
    return SHARED_BYTES + (thread_index() // WARP * WARP + lane) * TILE


def request(lanes: int, item: int, wanted: int) -> tuple[int, Words]:
    """Starts to read one chunk of another thread's line. Returns where it belongs, too."""
    lane, part = item // CHUNKS, item % CHUNKS * CHUNK
    if lanes != EVERY_LANE:
        lane = nth_lane(lanes, lane)
    wanted = shuffle_among(lanes, wanted, lane)
    address, size = wanted >> 8, wanted & 255
    chunk = (address & -LINE) + part
    return window_of(lane) + part, load_chunk(chunk, address - CHUNK < chunk < address + size)


def fetch_line(address: int, size: int) -> int:
    lanes, lane, wanted = active_lanes(), thread_index() % WARP, address << 8 | size
    first, step = bit_count(lanes & (1 << lane) - 1), bit_count(lanes)
    sync_lanes(lanes)
    # All eight reads are issued before the first is awaited.
    parts = (
        request(lanes, first, wanted),
        request(lanes, first + step, wanted),
        request(lanes, first + 2 * step, wanted),
        request(lanes, first + 3 * step, wanted),
        request(lanes, first + 4 * step, wanted),
        request(lanes, first + 5 * step, wanted),
        request(lanes, first + 6 * step, wanted),
        request(lanes, first + 7 * step, wanted),
    )
    for turn in range(CHUNKS):
        store_tile(parts[turn][0], parts[turn][1])
    sync_lanes(lanes)
    return window_of(lane) + address % LINE
