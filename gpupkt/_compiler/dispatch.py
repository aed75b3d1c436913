"""The code around the stages, shared by every device: it opens a packet, runs them and gives the verdict."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpupkt._compiler.reorder_keys import make_key_writer
from gpupkt._compiler.symbols import ROWS_IN, ROWS_OUT, SKIPS, STAGES, WRITES
from gpupkt._packet import Packet
from gpupkt._packet.abi import CACHE_LINE, ITEM_BYTES, MARGIN, NOTE_WORDS, Launch, MbufLayout
from gpupkt._packet.access import pack_layout
from gpupkt._packet.extras import note_site
from gpupkt._packet.layers import ETHERNET
from gpupkt._packet.primitives import get_value, guarded, linked, load, load_line, on_gpu, put_value, store
from gpupkt._packet.state import DIRECTION_SHIFT, MAX_VALUES
from gpupkt._packet.turns import begin_packet, close_section, open_section
from gpupkt._packet.verdict_codes import (
    DEFERRED,
    MAX_NAMES,
    NO_REASON,
    NO_SUCH_OUTPUT,
    OUTPUT_MASK,
    REASON_BITS,
    SENT,
    SHARED,
    SKIPS_SHIFT,
    UNREGISTERED,
)

Step = Callable[[Packet], None]

MBUF_SIZE = 128
LATEST = (1 << 63) - 1  # at which times stop
ITEM_NUMBERS = ITEM_BYTES.numbers


class Group(NamedTuple):
    """What is fixed when a group of stages is compiled into one function."""

    layout: MbufLayout | None  # None if the batch's arrays describe the packets
    writes: bool
    values_in: tuple[int, ...]  # the slots of pkt.meta that it takes from earlier groups
    values_out: tuple[int, ...]
    reorder_keys: tuple[int, ...]  # the slots of a stream's values, if this group hands packets to one
    unread: int  # bytes at a packet's end that are not worth fetching for its stages
    first: bool
    resizes: bool
    copies: bool
    emits: bool
    updated: bool  # its tables take updates
    sections: tuple[tuple[int, int, int], ...]  # each one's start and stop within the group, and flags
    notes_depth: bool  # it keeps `Launch.depth`, which would slow a loop over a packet's bytes
    writes_tables: bool
    keeps_order: bool  # it is the first group of a pipeline with sections
    skippable: int  # how many stages it has, if any is a switch or in an arm; else 0


def no_more_stages(pkt: Packet) -> None:
    return


def make_step(stage: Step, index: int, locate: Step) -> Step:
    def step(pkt: Packet) -> None:
        if pkt._stale:
            locate(pkt)
        pkt._stage, pkt._snapshot = linked(STAGES + index, index), 0
        fault = guarded(stage, pkt)
        if fault != NO_REASON:
            if pkt._reason == NO_REASON or pkt._reason % MAX_NAMES == SENT:
                pkt._reason = fault & (1 << REASON_BITS) - 1
                note_site(pkt, fault >> REASON_BITS)
        elif pkt._reason == NO_REASON and not 0 <= pkt._output < pkt._outputs:
            pkt._reason = NO_SUCH_OUTPUT

    return step


def make_branching(step: Step, index: int, skips: int) -> Step:
    """The step of a switch, or of a stage in an arm; see analysis/positions.py."""

    def branching(pkt: Packet) -> None:
        if pkt._skips:
            pkt._skips -= 1
        else:
            pkt._skips = linked(SKIPS + index, skips)
            step(pkt)

    return branching


def make_sequence(first: Step, second: Step) -> Step:
    def both(pkt: Packet) -> None:
        first(pkt)
        if pkt._reason == NO_REASON:
            second(pkt)

    return both


def make_pair(first: Step, second: Step) -> Step:
    """A packet that has stopped still passes each section, to give up its turn there."""

    def both(pkt: Packet) -> None:
        first(pkt)
        second(pkt)

    return both


def make_section(before: Step, inside: Step, flags: int) -> Step:
    def section(pkt: Packet) -> None:
        if pkt._reason == NO_REASON:
            before(pkt)
        open_section(flags if pkt._reason == NO_REASON else 0)
        if pkt._reason == NO_REASON:
            inside(pkt)
        close_section()

    return section


def chain(steps: Sequence[Step], join: Callable[[Step, Step], Step] = make_sequence) -> Step:
    """One step after another. It is a balanced tree, since compilers recurse and copy along its depth."""
    if len(steps) < 2:
        return steps[0] if steps else no_more_stages
    return join(chain(steps[: len(steps) // 2], join), chain(steps[len(steps) // 2 :], join))


def with_sections(steps: Sequence[Step], group: Group) -> Step:
    """A group's steps as one."""
    sections, done = [], 0
    for start, stop, flags in group.sections:
        sections.append(make_section(chain(steps[done:start]), chain(steps[start:stop]), flags))
        done = stop
    return chain([chain(sections, make_pair), *steps[done:]] if sections else steps)


def make_extras(steps: Step, group: Group) -> Callable[[Packet, Launch, int], None]:
    """A function that runs the stages with headroom and record buffers, and notes what they used."""
    first, resizes, copies, emits = group.first, group.resizes, group.copies, group.emits
    described = group.layout is None

    def plain(pkt: Packet, launch: Launch, i: int) -> None:
        steps(pkt)

    def with_extras(pkt: Packet, launch: Launch, i: int) -> None:
        headroom, row, length, data = launch.headroom + 8 * i, 8 * launch.capacity, pkt._length, pkt._data
        if resizes and described and launch.headroom:
            open_room(pkt, launch, i)
        if copies and launch.headroom:
            pkt._spare, pkt._spare_end = load(headroom + 2 * row, 8), load(headroom + 3 * row, 8)
        if emits and launch.records:
            pkt._records, pkt._record_words = launch.records + 8 * i, launch.record_words
            pkt._written, pkt._spill = 0 if first else load(pkt._records, 8), launch.spill
        spare, written, wire_length, link_type = pkt._spare, pkt._written, pkt._wire_length, pkt._link_type
        steps(pkt)
        in_place = resizes and not (on_gpu() and launch.read_only)
        if in_place and pkt._link_type != link_type:
            store(launch.link_type + 2 * i, 2, pkt._link_type)
        if in_place and (pkt._length != length or pkt._data != data or pkt._wire_length != wire_length):
            store(launch.length + 4 * i, 4, pkt._length if described else pkt._wire_length)
            store(launch.wire_length + 4 * i, 4, pkt._wire_length)
            store(launch.data + 8 * i, 8, pkt._data)
        if copies and pkt._spare != spare:
            store(headroom + 2 * row, 8, pkt._spare)
        if emits and pkt._written != written:
            store(pkt._records, 8, pkt._written)

    return with_extras if resizes or copies or emits else plain


def with_value(
    inner: Callable[[Packet, Launch, int], None], slot: int, group: Group
) -> Callable[[Packet, Launch, int], None]:
    """Runs `inner` with one of pkt.meta's values, which passes between groups in a row of `Launch.values`."""
    row_in, row_out = (slot + 1) * (slot in group.values_in), (slot + 1) * (slot in group.values_out)

    def carrying(pkt: Packet, launch: Launch, i: int) -> None:
        row = linked(ROWS_IN + slot, row_in)
        if row:
            put_value(pkt, slot, load(launch.values + 8 * ((row - 1) * launch.capacity + i), 8))
        inner(pkt, launch, i)
        row = linked(ROWS_OUT + slot, row_out)
        if row and pkt._reason == NO_REASON:
            store(launch.values + 8 * ((row - 1) * launch.capacity + i), 8, get_value(pkt, slot))

    return carrying


def make_runner(steps: Step, group: Group) -> Callable[[Packet, Launch, int, int], int]:
    """A function that takes an open packet through the stages and returns its verdict."""
    write_keys, skippable = make_key_writer(group.reorder_keys), group.skippable
    take_steps, writes_tables, sections = make_extras(steps, group), group.writes_tables, len(group.sections)
    notes_depth = group.notes_depth
    for slot in sorted({*group.values_in, *group.values_out}):
        take_steps = with_value(take_steps, slot, group)

    def run(pkt: Packet, launch: Launch, i: int, output: int) -> int:
        pkt._input, pkt._outputs, pkt._counters = launch.input, launch.outputs, launch.counters
        pkt._output, pkt._reason, pkt._stale = output, NO_REASON, 1
        pkt._exits, pkt._back = launch.exits, launch.back
        pkt._horizon, pkt._numbers = launch.horizon, launch.numbers + ITEM_NUMBERS * i
        pkt._stride = 8 * launch.capacity
        pkt._scratch = launch.values + MAX_VALUES * pkt._stride + 8 * i
        pkt._notes = launch.notes + 8 * NOTE_WORDS * i if launch.notes else 0
        if skippable:
            pkt._output, pkt._skips = output & OUTPUT_MASK, output >> SKIPS_SHIFT
        if writes_tables:
            begin_packet(launch, i, sections)
        take_steps(pkt, launch, i)
        if notes_depth and pkt._depth > CACHE_LINE and launch.depth:
            note_depth(pkt, launch.depth)
        if DEFERRED <= pkt._reason < 2 * DEFERRED:
            store(launch.reorder_keys + 8 * i, 8, pkt._note)
            store(launch.reorder_keys + 8 * (launch.capacity + i), 8, pkt._output)
        if pkt._reason != NO_REASON:
            return ~(pkt._stage * MAX_NAMES + pkt._reason)
        write_keys(pkt, launch, i)
        return pkt._output | pkt._skips << SKIPS_SHIFT if skippable else pkt._output

    return run


def note_depth(pkt: Packet, word: int) -> None:
    """It counts from the start of the packet's room, if it has any."""
    depth = pkt._depth + (pkt._data - pkt._floor if pkt._floor else 0)
    if depth > load(word, 8):
        store(word, 8, depth)


def verdict_so_far(launch: Launch, i: int) -> int:
    return (load(launch.verdict + 4 * i, 4) ^ 0x80000000) - 0x80000000 if launch.resume else 0


def open_described(pkt: Packet, launch: Launch, i: int) -> None:
    pkt._data = pkt._head = load(launch.data + 8 * i, 8)
    pkt._length = pkt._near = load(launch.length + 4 * i, 4)
    pkt._wire_length = load(launch.wire_length + 4 * i, 4)
    pkt._time = min(load(launch.time + 8 * i, 8), LATEST - launch.time_shift) + launch.time_shift
    pkt._link_type = load(launch.link_type + 2 * i, 2)
    pkt._direction = load(launch.handle + 8 * i, 8) >> DIRECTION_SHIFT & 3


def open_room(pkt: Packet, launch: Launch, i: int) -> None:
    if launch.data_room:
        longest = pkt._wire_length if pkt._length < pkt._wire_length <= launch.untruncated else pkt._length
        pkt._floor, pkt._ceiling = pkt._data - MARGIN, pkt._data + max(longest + MARGIN, launch.data_room)
    else:
        floor = launch.headroom + 8 * i
        pkt._floor, pkt._ceiling = load(floor, 8), load(floor + 8 * launch.capacity, 8)


def is_registered(regions: int, address: int, size: int) -> bool:
    """Whether a range lies in the memory that is registered with the device."""
    if regions == 0 or size == 0:
        return True
    for k in range(load(regions, 8)):
        if load(regions + 16 * k + 8, 8) <= address <= load(regions + 16 * k + 16, 8) - size:
            return True
    return False


def mbuf_time(launch: Launch, i: int) -> int:
    return launch.received_at if launch.received_at else load(launch.time + 8 * i, 8)


def set_buffer(pkt: Packet, mbuf: int, buffer: int, size: int, held: int) -> None:
    pkt._mbuf, pkt._floor, pkt._ceiling, pkt._first = mbuf, buffer, buffer + size, held


def make_mbuf_opener(layout: MbufLayout, group: Group) -> Callable[[Packet, Launch, int, int], int]:
    """A function that opens an mbuf, given its first cache line. It returns 0, or why stages must wait."""
    packed, writes, resizes = pack_layout(layout), group.writes, group.resizes

    def is_shared(regions: int, segment: int, refcnt: int, flags: int) -> bool:
        """Whether others may see a segment's bytes. In doubt it says yes, and the port looks closer."""
        if refcnt > 1 or flags & layout.attached != layout.external:
            return refcnt > 1 or flags & layout.attached != 0
        holders = load(segment + layout.shinfo, 8) + layout.shinfo_refcnt
        return not is_registered(regions, holders, 2) or load(holders, 2) > 1

    def open_mbuf(pkt: Packet, launch: Launch, mbuf: int, line: int) -> int:
        pkt._data = pkt._head = load_line(line + layout.buf_addr, 8) + load_line(line + layout.data_off, 2)
        pkt._wire_length = load_line(line + layout.pkt_len, 4)
        pkt._near = held = load_line(line + layout.data_len, 2)
        pkt._link_type, pkt._layout = ETHERNET, packed
        if not is_registered(launch.regions, pkt._data, held):
            return ~UNREGISTERED
        if resizes:
            buffer, size = load_line(line + layout.buf_addr, 8), load_line(line + layout.buf_len, 2)
            set_buffer(pkt, mbuf, buffer, size, min(held, pkt._wire_length))
            if not is_registered(launch.regions, buffer, size):
                return ~UNREGISTERED
        refcnt, flags = load_line(line + layout.refcnt, 2), load_line(line + layout.ol_flags, 8)
        shared = writes and is_shared(launch.regions, mbuf, refcnt, flags)
        segment = mbuf
        for _ in range(load_line(line + layout.nb_segs, 2) - 1):
            pkt._chain = mbuf
            segment = load(segment + layout.next, 8)
            if segment == 0:
                break
            if not is_registered(launch.regions, segment, MBUF_SIZE):
                return ~UNREGISTERED
            data = load(segment + layout.buf_addr, 8) + load(segment + layout.data_off, 2)
            size = load(segment + layout.data_len, 2)
            if not is_registered(launch.regions, data, size):
                return ~UNREGISTERED
            held += size
            if writes:
                refcnt, flags = load(segment + layout.refcnt, 2), load(segment + layout.ol_flags, 8)
                shared |= is_shared(launch.regions, segment, refcnt, flags)
        pkt._length = min(held, pkt._wire_length)  # an mbuf that overstates its length opens no more bytes
        pkt._near = min(pkt._near, pkt._length)
        return ~SHARED if shared and not launch.resume and linked(WRITES, 1) else 0

    return open_mbuf
