"""The CUDA kernel around the stages: one thread a packet.

Host memory is slow to touch byte by byte, so eight neighbouring threads fetch each packet's head
in one coalesced PCIe read, into shared memory. Stages work on that copy, and the chunks that they changed
are written back in the same way. `staging.py` does as much for the packets that stages reach further into.
"""

from __future__ import annotations

from collections.abc import Callable

from gpupkt._compiler.dispatch import (
    MBUF_SIZE,
    Group,
    Step,
    is_registered,
    make_mbuf_opener,
    make_runner,
    mbuf_time,
    open_described,
    open_room,
    verdict_so_far,
)
from gpupkt._compiler.gpu.primitives import (
    block_index,
    clock_ns,
    load_chunk,
    shuffle,
    store_chunk,
    store_tile,
    sync_warp,
    thread_index,
    tile_address,
)
from gpupkt._compiler.gpu.readiness import is_refused, vote
from gpupkt._compiler.gpu.stage_times import add_time, begin
from gpupkt._compiler.gpu.staging import copy_bytes, write_back_copies
from gpupkt._compiler.gpu.table_updates import apply_updates
from gpupkt._compiler.gpu.tally import tally
from gpupkt._packet import Packet
from gpupkt._packet.abi import BLOCK, CACHE_LINE, HEAD, SAMPLED_WARPS, TILE, WARP, Launch
from gpupkt._packet.access import CHUNK, stage_whole
from gpupkt._packet.layers import ETHERNET
from gpupkt._packet.primitives import load, load_line, new_packet, store
from gpupkt._packet.turns import begin_packet, close_section, open_section
from gpupkt._packet.verdict_codes import COUNTER_WORDS, KERNEL_CYCLES, SHARED, SKIP, UNREGISTERED

CHUNKS = HEAD // CHUNK
OWNERS = WARP // CHUNKS  # packets that a warp serves in one turn
ADDRESS = (1 << 48) - 1
DIGESTED = 8  # bytes of a stream's payload that its last stage reads
CLEAN = 1 << 62  # past every place that a stage can write


def owner(turn: int) -> int:
    """The lane whose packet this thread helps to move in a turn."""
    return turn * OWNERS + thread_index() % WARP // CHUNKS


def chunk_in_tile(turn: int) -> int:
    return (thread_index() // WARP * WARP + owner(turn)) * TILE + thread_index() % CHUNKS * CHUNK


def request(address: int, size: int, turn: int) -> tuple[int, int, int, int]:
    address, size = shuffle(address, owner(turn)), shuffle(size, owner(turn))
    chunk = (address & -CHUNK) + thread_index() % CHUNKS * CHUNK
    return load_chunk(chunk, size > 0 and chunk < address + size)


def fetch(address: int, size: int) -> None:
    """Copies the chunks that hold each thread's range to its tile. The whole warp calls this."""
    # All eight reads are issued before the first is awaited.
    chunks = (
        request(address, size, 0),
        request(address, size, 1),
        request(address, size, 2),
        request(address, size, 3),
        request(address, size, 4),
        request(address, size, 5),
        request(address, size, 6),
        request(address, size, 7),
    )
    sync_warp()
    for turn in range(CHUNKS):
        store_tile(chunk_in_tile(turn), chunks[turn])
    sync_warp()


def write_back(address: int, size: int, dirty: int) -> None:
    """Copies changed chunks back, touching no byte outside each thread's range. The whole warp calls this."""
    sync_warp()
    for turn in range(CHUNKS):
        start, packed = shuffle(address, owner(turn)), shuffle(size << 16 | dirty, owner(turn))
        end, part, tile = start + (packed >> 16), thread_index() % CHUNKS, chunk_in_tile(turn)
        chunk = (start & -CHUNK) + part * CHUNK
        line = chunk & -CACHE_LINE
        if start <= line <= end - CACHE_LINE:  # the host takes a whole line faster than part of one
            changed = packed >> part - (chunk - line) // CHUNK & 15
        else:
            changed = packed >> part & 1
        if not changed:
            continue
        if start <= chunk <= end - CHUNK:
            words = (
                load_line(tile, 4),
                load_line(tile + 4, 4),
                load_line(tile + 8, 4),
                load_line(tile + 12, 4),
            )
            store_chunk(chunk, words)
            continue
        copy_bytes(max(start, chunk), min(end, chunk + CHUNK), tile_address(tile) - chunk)


def write_changes(pkt: Packet) -> None:
    """The whole warp calls this."""
    start, end, shift = pkt._data, pkt._data + pkt._near, pkt._head - pkt._data
    low, high = max(pkt._dirty_start - shift, start), min(pkt._dirty_end - shift, end)
    in_tile, staged = low < high and pkt._tile != 0, low < high and pkt._tile == 0
    first = start & -CHUNK
    dirty = (2 << (high - 1 - first >> 4)) - (1 << (low - first >> 4)) if in_tile else 0
    write_back(start, pkt._near if in_tile else 0, dirty)
    low, high = max(low & -CACHE_LINE, start), min(high + CACHE_LINE - 1 & -CACHE_LINE, end)
    write_back_copies(low, high if staged else 0, shift)


def make_opener(group: Group) -> Callable[[Packet, Launch, int, bool], int]:
    """A function that the whole warp calls to open its packets. It returns 0, or why stages must wait."""

    def described(pkt: Packet, launch: Launch, i: int, wanted: bool) -> int:
        if wanted:
            open_described(pkt, launch, i)
        return 0

    if group.layout is None:
        return described
    open_mbuf = make_mbuf_opener(group.layout, group)

    def in_mbuf(pkt: Packet, launch: Launch, i: int, wanted: bool) -> int:
        word = load(launch.data + 8 * i, 8) if wanted and i < launch.described else 0
        mbuf = load(launch.handle + 8 * i, 8) if wanted and word == 0 else 0
        known = mbuf != 0 and is_registered(launch.regions, mbuf, MBUF_SIZE)
        fetch(mbuf, CACHE_LINE if known else 0)
        pkt._time = mbuf_time(launch, i) if wanted else 0
        if word:
            pkt._data, pkt._link_type = word & ADDRESS, ETHERNET
            pkt._length = pkt._wire_length = pkt._near = word >> 48 & 0xFFFF
            return 0 if is_registered(launch.regions, pkt._data, pkt._length) else ~UNREGISTERED
        if not known:
            return ~UNREGISTERED
        problem = open_mbuf(pkt, launch, mbuf, thread_index() * TILE)
        store(launch.length + 4 * i, 4, pkt._wire_length)
        return problem

    return in_mbuf


def keep_payload(pkt: Packet, launch: Launch, i: int) -> None:
    """A short packet has come whole with its head, so its payload is copied on from the GPU's memory."""
    start = load(launch.sources + 8 * i, 8) - pkt._data
    copy = launch.staging + i * launch.staging_size + pkt._data % CHUNK
    copy_bytes(copy + start, copy + pkt._length, pkt._head - copy)
    store(launch.sources + 8 * i, 8, copy + start)


def close_described(pkt: Packet, launch: Launch, i: int, opened: bool, verdict: int) -> None:
    """Gives the core what it needs of packets that go no further. The whole warp calls this."""
    present, is_resized = i < launch.packets, launch.read_only != 0 and launch.data_room != 0
    if present and not opened and (is_resized or launch.tallies):
        open_described(pkt, launch, i)
    if present and is_resized:
        store(launch.new_length + 4 * i, 4, pkt._length)
        store(launch.new_link_type + 2 * i, 2, pkt._link_type)
    if launch.tallies and i & -WARP < launch.packets:
        warps = (launch.packets + WARP - 1) // WARP
        tally(launch.tallies, launch.host_tallies, warps, present, verdict, pkt._length)


def make_unstaged(step: Step) -> Step:
    """For a stream's last stage. Its payloads have their own copy, and would cross PCIe twice."""

    def unstaged(pkt: Packet) -> None:
        pkt._staging = 0
        step(pkt)

    return unstaged


def make_kernel(steps: Step, group: Group, stages: range) -> Callable[[Launch], None]:
    open_packet, run, writes = make_opener(group), make_runner(steps, group), group.writes
    unread, updated, sections = group.unread, group.updated, len(group.sections)
    votes = group.keeps_order and group.layout is not None
    may_be_read_only = writes and group.layout is None
    may_be_discarded = group.layout is None and not group.reorder_keys
    resizes = group.resizes
    is_fused, kernel_cycles = len(stages) > 1, 8 * (stages.start * COUNTER_WORDS + KERNEL_CYCLES)

    def kernel(launch: Launch) -> None:
        began = clock_ns()
        i = block_index() * BLOCK + thread_index()
        output = verdict_so_far(launch, i) if i < launch.packets else ~SKIP
        pkt = new_packet()
        pkt._sampled = is_fused and i // WARP % SAMPLED_WARPS == launch.sampled
        begun = begin() if pkt._sampled else 0
        verdict = open_packet(pkt, launch, i, output >= 0)
        ready = output >= 0 and verdict == 0
        pkt._head, pkt._tile = tile_address(thread_index() * TILE + pkt._data % CHUNK), HEAD
        pkt._staging, pkt._staging_size = launch.staging + i * launch.staging_size, launch.staging_size
        pkt._dirty_start = CLEAN
        pkt._near = min(pkt._near, HEAD - pkt._data % CHUNK) if ready else 0
        if unread and pkt._near < pkt._length and pkt._length > unread:
            pkt._near = min(pkt._near, pkt._length - unread + DIGESTED)
        if votes:
            vote(launch, i, output >= 0 and verdict != 0)
        fetch(pkt._data, pkt._near)
        if votes:
            if is_refused(launch, i) and ready:
                verdict, ready = ~SHARED, False
            sync_warp()
        if updated:
            apply_updates(launch.updates, launch.updated)
        if ready:
            if may_be_read_only and launch.read_only and (resizes or pkt._near < pkt._length):
                if resizes:
                    open_room(pkt, launch, i)
                stage_whole(pkt)
            verdict = run(pkt, launch, i, output)
            if unread and verdict >= 0 and pkt._near == pkt._length and launch.staging_size > TILE:
                keep_payload(pkt, launch, i)
        elif sections and i < launch.packets:
            begin_packet(launch, i, sections)
            for _ in range(sections):
                open_section(0)
                close_section()
        if writes and not launch.discards:
            write_changes(pkt)
        if output >= 0:
            store(launch.verdict + 4 * i, 4, verdict)
        if may_be_discarded and launch.discards:
            close_described(pkt, launch, i, output >= 0, verdict if output >= 0 else output)
        if is_fused:
            sync_warp()
        if pkt._sampled:
            add_time(launch.counters + kernel_cycles, begun)
        if thread_index() % WARP == 0:
            ended = clock_ns()
            store_chunk(launch.clocks + CHUNK * (i // WARP), (began, began >> 32, ended, ended >> 32))

    return kernel
