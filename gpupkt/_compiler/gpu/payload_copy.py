"""The CUDA kernel that copies payloads into windows, converting them on the way.

A team of neighbouring threads takes a payload a piece at a time. It reads the piece in whole aligned
lines, which PCIe carries best, lays it out in shared memory, and converts from there.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from gpupkt._compiler.gpu.primitives import (
    Chunk,
    block_index,
    clock_ns,
    float_bits,
    half_bits,
    multiply_bits,
    store_chunk,
    store_tile,
    sync_warp,
    thread_index,
    tile_address,
)
from gpupkt._compiler.gpu.staging import request
from gpupkt._compiler.reorder_keys import Copying
from gpupkt._packet.abi import BLOCK, WARP
from gpupkt._packet.access import CHUNK, LINE, next_segment, segment_data, segment_size
from gpupkt._packet.primitives import load, load_line, store, store_head, swap_bytes
from gpupkt._packet.samples import Conversion

SHARE = 4 * CHUNK  # of a tile, for each thread
THREADS = 4096  # enough to keep PCIe busy, and few enough to leave the GPU to the batch stages


class CopyLaunch(NamedTuple):
    """The kernel's arguments, as _stream/payload_copier.pyx gives them."""

    packets: int
    width: int  # bytes of each payload
    threads: int
    sources: int
    targets: int
    sizes: int  # of each payload, if they may be short
    clocks: int
    table: int


class CopyShape(NamedTuple):
    team: int
    piece: int  # bytes: whole numbers, and for a whole warp whole lines
    span: int  # the most bytes of a payload that one team copies
    threads: int  # the most in a launch


def copy_shape(copying: Copying) -> CopyShape:
    bits = copying.conversion.bits
    team = 8 if copying.size <= 8 * SHARE else 16 if copying.size <= 16 * SHARE else WARP
    if bits in (10, 12):  # 15 bytes hold whole numbers of either. Unpacking them takes more threads.
        return CopyShape(team, team * 60, 5 * WARP * 60, 2 * THREADS)
    # With whole warps on long payloads, half the threads fill the link, and slow a GEMM less.
    threads = 4 * THREADS if bits < 4 else THREADS // 2 if team == WARP else THREADS
    return CopyShape(team, team * SHARE, 4 * WARP * SHARE, threads)


def keep(words: Chunk, at: int, low: int, high: int) -> None:
    """Writes the part of a chunk that falls between two places in shared memory."""
    if at & 3 == 0 and low <= at <= high - CHUNK:
        store_tile(at, words)
    elif low - CHUNK < at < high:
        for k in range(CHUNK):
            if low <= at + k < high:
                store_head(tile_address(at + k), 1, words[k >> 2] >> 8 * (k & 3))


def fetch_run(address: int, size: int, tile: int, member: int, team: int) -> None:
    """Copies bytes that lie together. All five reads are issued before the first is awaited."""
    first, stride = (address & -LINE) + member * CHUNK, team * CHUNK
    chunks = (
        request(first, address, address + size),
        request(first + stride, address, address + size),
        request(first + 2 * stride, address, address + size),
        request(first + 3 * stride, address, address + size),
        request(first + 4 * stride, address, address + size),
    )
    for turn in range(5):
        keep(chunks[turn], tile + first + turn * stride - address, tile, tile + size)


def fetch_piece(source: int, start: int, size: int, tile: int, member: int, team: int, layout: int) -> None:
    mbuf, skip = ~source >> 16 << 6, (~source & 0xFFFF) + start
    while size > 0:
        address, part = source + start, size
        if source < 0:
            while skip >= segment_size(mbuf, layout):
                skip -= segment_size(mbuf, layout)
                mbuf = next_segment(mbuf, layout)
            address, part = segment_data(mbuf, layout) + skip, min(size, segment_size(mbuf, layout) - skip)
        fetch_run(address, part, tile, member, team)
        tile, size, skip = tile + part, size - part, skip + part


def make_reader(how: Conversion) -> tuple[Callable[[int, int], int], Callable[[int, int], int]]:
    """Two functions. One loads a tile's bits from some number on; the other gives the k-th number of those.

    A load has four numbers if they are packed, and otherwise one.
    """
    bits, big_endian, mask, width = how.bits, how.big_endian, (1 << how.bits) - 1, max(how.bits // 8, 1)

    def load_whole(tile: int, j: int) -> int:
        value = load_line(tile + j * width, width)
        if big_endian:
            value = (value & 0x00FF00FF) << 8 | value >> 8 & 0x00FF00FF
            value = ((value & 0xFFFF) << 16 | value >> 16) >> 32 - 8 * width
        return value

    def load_packed(tile: int, j: int) -> int:
        at, skipped = tile + (j * bits >> 5 << 2), j * bits & 31
        word = load_line(at, 4)
        if bits > 8:
            word |= load_line(at + 4, 4) << 32
        return swap_bytes(word, 8) << skipped if big_endian else word >> skipped

    def packed(word: int, k: int) -> int:
        return word >> (64 - bits - k * bits if big_endian else k * bits) & mask

    return (load_packed, packed) if bits % 8 else (load_whole, lambda word, k: word)


def make_converter(how: Conversion) -> Callable[[int, int], int]:
    """A function that gives what to write for a number's bits, as `put` in _stream/convert.pyx does."""
    to_float, half, by_table, scale = how.to_float, how.half, how.by_table, how.scale
    top = how.is_signed << how.bits - 1
    flipped = 0 if how.offset_binary else top

    def converted(code: int, table: int) -> int:
        if by_table:
            return load(table + 4 * code, 4)
        value = (code ^ flipped) - top
        if to_float:
            value = float_bits(value)
        if scale:
            value = multiply_bits(value, scale)
        return half_bits(value) if half else value

    return converted


def make_piece_writer(copying: Copying) -> Callable[[int, int, int, int, int, int], None]:
    """A function that writes a tile's `count` numbers, as zeros from `held` on. Neighbours write together."""
    how, ragged, team = copying.conversion, copying.ragged, copy_shape(copying).team
    (load_bits, number), converted, size = make_reader(how), make_converter(how), how.size

    def singly(tile: int, target: int, count: int, held: int, member: int, table: int) -> None:
        j = member
        while j < count:
            value = converted(number(load_bits(tile, j), 0), table)
            store(target + j * size, size, 0 if ragged and j >= held else value)
            j += team

    def by_fours(tile: int, target: int, count: int, held: int, member: int, table: int) -> None:
        j = 4 * member
        while j < count:
            word = load_bits(tile, j)
            chunk = (
                converted(number(word, 0), table),
                converted(number(word, 1), table),
                converted(number(word, 2), table),
                converted(number(word, 3), table),
            )
            store_chunk(target + 4 * j, chunk)
            j += 4 * team

    aligned_rows = size == 4 and 8 * copying.size // how.bits % 4 == 0
    return by_fours if how.bits % 8 and aligned_rows and not ragged else singly


def make_payload_copy(copying: Copying, layout: int) -> Callable[[CopyLaunch], None]:
    (team, piece, span, _), ragged, write = copy_shape(copying), copying.ragged, make_piece_writer(copying)
    bits, size, in_parts = copying.conversion.bits, copying.conversion.size, copying.in_parts

    def copy_span(job: CopyLaunch, item: int, spans: int) -> None:
        """The whole warp calls this, each team with its own part of a payload."""
        member, tile = thread_index() % team, thread_index() // team * team * SHARE
        i = item // spans if spans > 1 else item
        start = (item - i * spans) * span
        source = target = held = 0
        if i < job.packets:
            target, source = load(job.targets + 8 * i, 8), load(job.sources + 8 * i, 8)
            held = load(job.sizes + 8 * i, 8) if ragged else job.width
        for turn in range((min(job.width, span) + piece - 1) // piece):
            at = start + turn * piece
            count = min(piece, (held if in_parts else job.width) - at) if target else 0
            fetch_piece(source, at, min(count, held - at), tile, member, team, layout)
            sync_warp()
            numbers, whole = count * 8 // bits, (held - at) * 8 // bits
            write(tile, target + at * 8 // bits * size, numbers, whole, member, job.table)
            sync_warp()

    def kernel(job: CopyLaunch) -> None:
        began, thread = clock_ns(), block_index() * BLOCK + thread_index()
        spans = (job.width + span - 1) // span
        first = thread // WARP * (WARP // team)
        while first < job.packets * spans:
            copy_span(job, first + thread % WARP // team, spans)
            first += job.threads // team
        if thread % WARP == 0:
            ended = clock_ns()
            store_chunk(job.clocks + CHUNK * (thread // WARP), (began, began >> 32, ended, ended >> 32))

    return kernel
