"""Copies whole packets into the GPU's memory for stages that reach past their heads, and back again.

A stage's threads may have diverged, so whichever lanes ask at the same moment copy each other's packets, one
after another, in coalesced reads. A copy has the alignment of its packet. Checksums are read in the same way,
and need no copy.
"""

from __future__ import annotations

from gpupkt._compiler.gpu.primitives import (
    Chunk,
    active_lanes,
    ballot,
    bit_count,
    load_chunk,
    shuffle,
    shuffle_among,
    store_chunk,
    sync_lanes,
    thread_index,
)
from gpupkt._packet.abi import WARP
from gpupkt._packet.access import CHUNK, LINE
from gpupkt._packet.primitives import load_head, out_of_line, store, swap_bytes
from gpupkt._packet.sums import ALL, fold

CHUNKS = LINE // CHUNK
READS = 6  # that a thread issues before it awaits the first


def lowest(lanes: int) -> int:
    return bit_count((lanes & -lanes) - 1)


def team_of(lanes: int) -> tuple[int, int]:
    """This thread's rank among some lanes, and how many of them read, so that no line takes two reads."""
    count = bit_count(lanes)
    return bit_count(lanes & (1 << thread_index() % WARP) - 1), count & -CHUNKS or count


def request(chunk: int, start: int, end: int) -> Chunk:
    """Zeros, unless it has some of the range."""
    return load_chunk(chunk, start - CHUNK < chunk < end)


def request_several(chunk: int, stride: int, start: int, end: int) -> tuple[Chunk, ...]:
    return (
        request(chunk, start, end),
        request(chunk + stride, start, end),
        request(chunk + 2 * stride, start, end),
        request(chunk + 3 * stride, start, end),
        request(chunk + 4 * stride, start, end),
        request(chunk + 5 * stride, start, end),
    )


def copy_share(start: int, end: int, shift: int, rank: int, team: int) -> None:
    """One thread's part of the chunks that hold a range."""
    chunk, stride = (start & -LINE) + rank * CHUNK, team * CHUNK
    while chunk < end:
        read = request_several(chunk, stride, start, end)
        for k in range(READS):
            if start - CHUNK < chunk + k * stride < end:
                store_chunk(chunk + k * stride + shift, read[k])
        chunk += READS * stride


def copy_bytes(at: int, end: int, shift: int) -> None:
    """One thread writes exactly this range, from the copy that lies `shift` further on."""
    while at < end:
        if at % 4 == 0 and at + 4 <= end:
            store(at, 4, swap_bytes(load_head(at + shift, 4), 4))
            at += 4
        else:
            store(at, 1, load_head(at + shift, 1))
            at += 1


def copy_packet(head: int, near: int, data: int, size: int, target: int) -> None:
    out_of_line()
    lanes = owners = active_lanes()
    rank, team = team_of(lanes)
    while owners:
        owner = lowest(owners)
        start, end = shuffle_among(lanes, data + near, owner), shuffle_among(lanes, data + size, owner)
        shift = shuffle_among(lanes, target - data, owner)
        if rank < team and start < end:
            copy_share(start, end, shift, rank, team)
        owners &= owners - 1
    sync_lanes(lanes)
    copy_bytes(target, target + near, head - target)


def sum_within(words: Chunk, before: int, end: int) -> int:
    """Of a chunk's little-endian words, less its first `before` bytes and those from `end` on."""
    if before <= 0 and end >= CHUNK:
        return words[0] + words[1] + words[2] + words[3]
    total = 0
    for k in range(4):
        low, high = min(max(before - 4 * k, 0), 4), min(max(end - 4 * k, 0), 4)
        total += words[k] & ALL << 8 * low & ALL >> 32 - 8 * high
    return total


def sum_share(start: int, end: int, rank: int, team: int) -> int:
    """One thread's part of a range's sum, in words that begin at even addresses."""
    total, chunk, stride = 0, (start & -LINE) + rank * CHUNK, team * CHUNK
    while chunk < end:
        read = request_several(chunk, stride, start, end)
        for k in range(READS):
            total += sum_within(read[k], start - chunk - k * stride, end - chunk - k * stride)
        chunk += READS * stride
    return fold(total)


def warp_sum(address: int, size: int) -> int:
    out_of_line()
    lanes = owners = active_lanes()
    (rank, team), own = team_of(lanes), 0
    sync_lanes(lanes)  # so that the others see what each has written
    while owners:
        owner = lowest(owners)
        start, end = shuffle_among(lanes, address, owner), shuffle_among(lanes, address + size, owner)
        share, total = sum_share(start, end, rank, team) if rank < team else 0, 0
        for bit in range(16):  # shuffles could add up only a whole warp's
            total += bit_count(ballot(lanes, share >> bit & 1 != 0)) << bit
        own = total if owner == thread_index() % WARP else own
        owners &= owners - 1
    sync_lanes(lanes)
    return fold(own << 8 * (~address & 1))


def write_back_copies(own_start: int, own_end: int, own_shift: int) -> None:
    """Writes each thread's range from its copy, and no byte outside it. The whole warp calls this."""
    owners = ballot(-1, own_start < own_end)
    while owners:
        owner = lowest(owners)
        start, end, shift = shuffle(own_start, owner), shuffle(own_end, owner), shuffle(own_shift, owner)
        chunk = (start & -LINE) + thread_index() % WARP * CHUNK
        while chunk < end:
            if start <= chunk <= end - CHUNK:
                store_chunk(chunk, load_chunk(chunk + shift, True))
            else:
                copy_bytes(max(start, chunk), min(end, chunk + CHUNK), shift)
            chunk += WARP * CHUNK
        owners &= owners - 1
