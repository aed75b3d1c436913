"""The search across the fragments of an IP datagram. Stages run this code, on every device.

A position counts from the start of what was fragmented. A DATAGRAM slot has what is known of the whole. Once
that has come, its slots are freed, as a receiver's are. What stays is a MARK for each fragment that completed
a match, and for TCP a slot DONE for the one that completed the segment. Both have their fragment's digest.
"""

from __future__ import annotations

from gpupkt._packet import Packet
from gpupkt._packet.extras import put_scratch
from gpupkt._packet.layers import ICMP, ICMPV6, TCP, UDP
from gpupkt._packet.payload import extent
from gpupkt._packet.primitives import out_of_line
from gpupkt._tables.patterns import parts
from gpupkt._tables.patterns.automaton import START, Found, exists, lower
from gpupkt._tables.patterns.parts import Part, hand_on_bytes, word_of
from gpupkt._tables.patterns.pieces import (
    BYTES,
    DATAGRAM,
    DONE,
    END,
    EXTRA,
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
    head,
    is_kind,
    mark_kind,
    neighbours,
    opened,
    overlaps,
    touch,
)
from gpupkt._tables.patterns.seams import join, state_of
from gpupkt._tables.table import Table

# In place of a ring, a DATAGRAM has these words, and DONE the first three
PORTS_AND_SEQ, FLAGS, TOTAL, TRANSPORT, PAYLOAD, KNOWN = range(6)
HAS_HEADER, HAS_FIRST, HAS_LAST, IS_TCP = 3, 4, 8, 16  # of KNOWN; the first has a bit for each of two words


def join_fragment(
    pkt: Packet, given: Flow, base: int, own: int, state: int, drops: int, automaton: Table, found: Found
) -> tuple[int, bool]:
    """`own` and `state` are of its scan. Returns its lowest match, and whether it hands on a TCP segment.

    The planner knows this function, and does not look into it.
    """
    flow = opened(given)
    enter(pkt, flow)
    row, first = flow.row, pkt.fragment_offset
    scanned = extent(pkt)[0]
    end = first + min(pkt.length, pkt.l3_offset + pkt.ip_length) - base
    whole = Part(first, end, base - first, 0, 0)
    resent, handed = recall(pkt, flow, whole, drops, automaton)
    floor = row[head(flow, learn(pkt, flow, whole)).at + PAYLOAD]
    start = max(first, floor)
    part = Part(start, end, whole.shift, state if start + whole.shift == scanned else 0, floor)
    across = join(pkt, flow, part, automaton, found)[0]
    lowest = lower(own, across)
    if lowest >= 0 and (resent < 0 or across >= 0):
        mark = add(pkt, flow, mark_kind(drops, across >= 0), first, end, lowest)
        row[EXTRA + mark] = digest(pkt, flow, whole)
    elif resent >= 0 and lowest < 0:
        pkt.count("resent")
    return lower(lowest, resent), finish(pkt, flow, whole, lowest, automaton) or handed


def digest(pkt: Packet, flow: Flow, whole: Part) -> int:
    out_of_line()
    total = whole.first << 32 | whole.end
    for at in range(whole.first, whole.end, 8):
        count = min(8, whole.end - at)
        total = (total ^ word_of(pkt, flow, whole, at, count) << 64 - 8 * count) * 0x1E3779B97F4A7C15
        total ^= total >> 32 & 0xFFFFFFFF
    return total


def recall(pkt: Packet, flow: Flow, whole: Part, drops: int, automaton: Table) -> tuple[int, bool]:
    """The match of a fragment that has come before, and whether it hands on its segment's header again.

    If that one was dropped, the receiver still waits for its place, so any other bytes there count as it.
    """
    row, lowest, handed, own = flow.row, -1, False, 0
    for slot in range(row[LOW], row[HIGH]):
        is_mark = is_kind(flow, slot, MARK)
        if (is_mark or is_kind(flow, slot, DONE)) and overlaps(flow, slot, whole.first, whole.end):
            own = own or digest(pkt, flow, whole)
            if not drops and row[EXTRA + slot] != own:
                continue
            if not is_mark:
                hand_on_header(pkt, flow, slot, row[head(flow, slot).at + TOTAL], 0, -1)
                handed = True
            elif exists(automaton, row[VALUE + slot]):
                lowest = lower(lowest, row[VALUE + slot])
    return lowest, handed


def learn(pkt: Packet, flow: Flow, whole: Part) -> int:
    """Notes what a fragment tells of its datagram, whose slot it returns. A TCP header may be in several."""
    row, slot = flow.row, find(flow, DATAGRAM, 0, 1)
    if slot < 0:
        slot = add(pkt, flow, DATAGRAM, 0, 1, -1)
        for word in range(KNOWN + 1):
            row[head(flow, slot).at + word] = 0
    touch(flow, slot)
    at = head(flow, slot).at
    known = row[at + KNOWN] | (IS_TCP if pkt.proto == TCP else 0)
    if whole.first == 0 and not known & HAS_FIRST:
        known, row[at + TRANSPORT] = known | HAS_FIRST, pkt.l4_offset - whole.shift
    if not pkt.more_fragments and not known & HAS_LAST:
        known, row[at + TOTAL] = known | HAS_LAST, pkt.l3_offset + pkt.ip_length - whole.shift
    size = 8 if pkt.proto in (UDP, ICMP if pkt.is_ipv4 else ICMPV6) else 0
    if known & IS_TCP:
        for word in range(2):
            place = row[at + TRANSPORT] + 8 * word
            if whole.first <= place <= whole.end - 8 and not known >> word & 1:
                known, row[at + word] = known | 1 << word, pkt.u64(place + whole.shift)
        size = max(20, 4 * (row[at + FLAGS] >> 28 & 15))
    row[at + KNOWN], row[at + PAYLOAD] = known, max(row[at + PAYLOAD], row[at + TRANSPORT] + size)
    return slot


def finish(pkt: Packet, flow: Flow, whole: Part, lowest: int, automaton: Table) -> bool:
    """Frees a datagram that is complete. Returns whether it has handed that on, as a TCP segment."""
    row, slot = flow.row, find(flow, DATAGRAM, 0, 1)
    if slot < 0:
        return False
    at = head(flow, slot).at
    known, first, total = row[at + KNOWN], row[at + PAYLOAD], row[at + TOTAL]
    row[VALUE + slot] = lower(row[VALUE + slot], lowest)
    piece = neighbours(flow, first)[0]
    needed = HAS_FIRST | HAS_LAST | (HAS_HEADER if known & IS_TCP else 0)
    if known & needed != needed or (first if piece < 0 else row[END + piece]) < total:
        return False
    forget(flow, 1 << DONE)
    if known & IS_TCP:
        length = 0 if piece < 0 else row[END + piece] - first
        state = automaton[START] if piece < 0 else state_of(flow, piece, automaton)
        hand_on_header(pkt, flow, slot, length, state, row[VALUE + slot])
        if piece >= 0:
            hand_on_bytes(pkt, flow, piece, first)
        row[KIND + slot], row[FIRST + slot], row[END + slot] = DONE | SPARE, whole.first, whole.end
        row[EXTRA + slot], row[at + TOTAL] = digest(pkt, flow, whole), length
    forget(flow, 1 << DATAGRAM | 1 << PIECE | 1 << BYTES)
    return bool(known & IS_TCP)


def hand_on_header(pkt: Packet, flow: Flow, slot: int, length: int, state: int, lowest: int) -> None:
    """With a `state` of 0 no bytes follow, and the segment is only looked up."""
    at = head(flow, slot).at
    put_scratch(pkt, parts.PORTS_AND_SEQ, flow.row[at + PORTS_AND_SEQ])
    put_scratch(pkt, parts.FLAGS, flow.row[at + FLAGS] >> 16 & 255 if state else 0)
    put_scratch(pkt, parts.LENGTH, length)
    put_scratch(pkt, parts.STATE, state)
    put_scratch(pkt, parts.LOWEST, lowest)
