"""The search across the segments of a TCP stream. Stages run this code, on every device.

A position is a sequence number that does not wrap.
"""

from __future__ import annotations

from typing import NamedTuple

from gpupkt._packet import Packet
from gpupkt._packet.extras import get_scratch
from gpupkt._packet.payload import extent, overruns_link
from gpupkt._tables.patterns import parts
from gpupkt._tables.patterns.automaton import Found, exists, lower
from gpupkt._tables.patterns.in_order import extend
from gpupkt._tables.patterns.parts import HANDED, Part
from gpupkt._tables.patterns.pieces import (
    CLOSED,
    END,
    FIRST,
    HIGH,
    KIND,
    LOW,
    MARK,
    PIECE,
    SPARE,
    VALUE,
    Flow,
    add,
    enter,
    find,
    forget,
    is_kind,
    mark_kind,
    neighbours,
    opened,
    overlaps,
    touch,
)
from gpupkt._tables.patterns.seams import join
from gpupkt._tables.table import Table

FIN, SYN, RST, CUT_OFF = 1, 2, 4, 256  # the last is no flag of TCP's: the capture lacks the segment's end
NEAR = 1 << 31


class Segment(NamedTuple):
    ports: int
    seq: int
    flags: int
    length: int
    offset: int  # of its payload in the packet, or HANDED
    state: int  # as a `Part`'s. With 0 it is only looked up.
    lowest: int  # of the matches within it


def own_segment(pkt: Packet, state: int, lowest: int) -> Segment:
    """One that overruns its link has padding for data, and its receiver discards it."""
    (start, end), state = extent(pkt), 0 if overruns_link(pkt) else state
    flags = pkt.tcp_flags | (CUT_OFF if end < pkt.l3_offset + pkt.ip_length else 0)
    return Segment(pkt.u32(pkt.l4_offset), pkt.tcp_seq, flags, end - start, start, state, lowest)


def handed_segment(pkt: Packet) -> Segment:
    word = get_scratch(pkt, parts.PORTS_AND_SEQ)
    flags, length = get_scratch(pkt, parts.FLAGS), get_scratch(pkt, parts.LENGTH)
    state, lowest = get_scratch(pkt, parts.STATE), get_scratch(pkt, parts.LOWEST)
    return Segment(word >> 32 & 0xFFFFFFFF, word & 0xFFFFFFFF, flags, length, HANDED, state, lowest)


def join_segment(
    pkt: Packet, given: Flow, segment: Segment, drops: int, automaton: Table, found: Found
) -> int:
    """Returns the lowest index of a match that it completes across packets, or completed before.

    The planner knows this function, and does not look into it.
    """
    flow = opened(given)
    row, flags, (latest, front) = flow.row, segment.flags, enter(pkt, flow)
    first = latest + (segment.seq + (flags & SYN > 0) - latest + NEAR & 2 * NEAR - 1) - NEAR
    end = first + segment.length
    part = Part(
        first, end, HANDED if segment.offset == HANDED else segment.offset - first, segment.state, -1 << 62
    )
    is_plain = flags & (SYN | FIN | RST | CUT_OFF) == 0 and segment.state != 0 and segment.offset != HANDED
    if is_plain and front >= 0 and first == latest and extend(pkt, flow, front, part, automaton):
        if segment.lowest >= 0:
            mark(pkt, flow, mark_kind(drops, False), first, end, segment.lowest)
        return -1
    if flags & RST:
        for slot in range(row[LOW], row[HIGH]):
            if is_kind(flow, slot, PIECE):
                row[KIND + slot] |= CLOSED | SPARE
        return -1
    if flags & SYN:
        piece = neighbours(flow, first)[0]
        if piece >= 0 and (row[FIRST + piece] < first or row[KIND + piece] & CLOSED):
            forget(flow, -1)  # it is a new connection's
    resent, across = recall(flow, first, end, automaton), -1
    if segment.state:
        across, new, stop = join(pkt, flow, part, automaton, found)
        if new < stop and max(segment.lowest, across) >= 0:
            mark(pkt, flow, mark_kind(drops, across >= 0), new, stop, lower(segment.lowest, across))
    if flags & (FIN | CUT_OFF):
        piece = neighbours(flow, end)[0]
        if piece >= 0 and row[END + piece] == end:
            row[KIND + piece] |= SPARE if flags & CUT_OFF else CLOSED | SPARE
    if resent >= 0 and max(segment.lowest, across) < 0:
        pkt.count("resent")
    return lower(resent, across)


def mark(pkt: Packet, flow: Flow, kind: int, first: int, end: int, index: int) -> None:
    """Segments that follow each other with the same match share a slot."""
    row, slot = flow.row, find(flow, MARK, first - 1, first)
    if slot >= 0 and row[END + slot] == first and row[KIND + slot] == kind and row[VALUE + slot] == index:
        row[END + slot] = end
        touch(flow, slot)
    else:
        add(pkt, flow, kind, first, end, index)


def recall(flow: Flow, first: int, end: int, automaton: Table) -> int:
    row, lowest = flow.row, -1
    for slot in range(row[LOW], row[HIGH] if first < end else 0):
        if (
            is_kind(flow, slot, MARK)
            and overlaps(flow, slot, first, end)
            and exists(automaton, row[VALUE + slot])
        ):
            lowest = lower(lowest, row[VALUE + slot])
            touch(flow, slot)
    return lowest
