"""What a search across packets remembers, in buckets of slots. Stages run this code, on every device.

A bucket is one row of a table, so packets take their turns by bucket, and the flows that hash to it share its
slots. A slot has a word in each column, and two rings of bytes that are indexed by position in the flow.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from gpupkt._packet import Packet
from gpupkt._packet.primitives import out_of_line, unchecked
from gpupkt._tables.patterns.dfa import EDGE, UNKNOWN

SLOTS, GROUP = 128, 16
# A row starts with these: the slots ever used, a count of uses, the range that has the slots of the flow
# whose turn it is, and the slot of BYTES that was last read.
USED, CLOCK, LOW, HIGH, HINT = range(5)
# The columns. KEY is 0 in a free slot. FIRST and END are a range of positions.
KEY, KIND, SOURCE, TIME, AGE, FIRST, END, VALUE, EXTRA, RINGS = range(8, 8 + 10 * SLOTS, SLOTS)

# Kinds of slot. A PIECE is bytes that have come with no gap, and has the DFA's state after them. Its rings
# have the first and the last of them. BYTES has more of a piece, in both rings as one. A MARK is a range that
# completed a match, and has the pattern's index. For the other two, see fragments.py.
PIECE, BYTES, MARK, DATAGRAM, DONE = range(5)
KINDS, CLOSED = 7, 8  # a mask, and a flag
# More flags, for slots whose loss misses no match and is not counted. Those that are SPARE go first.
MINOR, SPARE = 16, 32


def row_words(reach: int) -> int:
    return RINGS + SLOTS * reach // 4


class Flow(NamedTuple):
    """One direction of a TCP connection, or one fragmented datagram, as a packet finds it."""

    row: Any
    key: int
    source: int
    now: int
    timeout: int
    reach: int  # the bytes in a ring: a power of two


def opened(flow: Flow) -> Flow:
    """The same, for the code that joins packets. Its slots and its places in rings are always in the row."""
    return Flow(unchecked(flow.row), flow.key, flow.source, flow.now, flow.timeout, flow.reach)


def slots_with(row: Any, key: int, first: int) -> int:
    """A bit for each of `GROUP` slots that has the key. No read waits for another, as in a plain search."""
    found = 0
    for k in range(GROUP):
        found |= int(row[KEY + first + k] == key) << k
    return found


def enter(pkt: Packet, flow: Flow) -> tuple[int, int]:
    """Expires the flow's idle slots, and finds the rest.

    Returns the end of its latest piece, or 0; and that piece if no slot ends later, or else -1.
    """
    row, used, found = flow.row, flow.row[USED], slots_with(flow.row, flow.key, 0)
    low, high, latest, end, piece, furthest, first = SLOTS, 0, 0, 0, -1, -1 << 63, 0
    while True:
        while not found and first + GROUP < used:
            first += GROUP
            found = slots_with(row, flow.key, first)
        slot = first + lowest_bit(found)
        found &= found - 1
        if slot >= first + GROUP or slot >= used:
            break
        for word in FIRST, VALUE, tail(flow, slot).at - slot:
            row.prefetch(word + slot)
        age, kind, own_end = row[AGE + slot], row[KIND + slot], row[END + slot]
        if is_idle(flow, slot):
            give_up(pkt, flow, slot, "pieces_expired")
            continue
        low, high, furthest = min(low, slot), slot + 1, max(furthest, own_end)
        age = age if kind & KINDS == PIECE else 0
        if age >= latest:
            latest, end, piece = age, own_end, slot
    row[LOW], row[HIGH] = low, high
    return end, piece if latest and end == furthest else -1


def lowest_bit(bits: int) -> int:
    """Its number, or `GROUP` if there is none."""
    below = (bits & -bits) - 1 & (1 << GROUP) - 1
    below -= below >> 1 & 0x5555
    below = (below & 0x3333) + (below >> 2 & 0x3333)
    return (below + (below >> 4) & 0x0F0F) * 0x0101 >> 8 & 31


def is_idle(flow: Flow, slot: int) -> bool:
    """Times also go back, as from one capture to the next."""
    return bool(abs(flow.now - flow.row[TIME + slot]) > flow.timeout)


def is_kind(flow: Flow, slot: int, kind: int) -> bool:
    return bool(flow.row[KEY + slot] == flow.key and flow.row[KIND + slot] & KINDS == kind)


def overlaps(flow: Flow, slot: int, first: int, end: int) -> bool:
    return bool(flow.row[FIRST + slot] < end and first < flow.row[END + slot])


def find(flow: Flow, kind: int, first: int, end: int) -> int:
    """A slot of the flow that overlaps a range, or -1."""
    out_of_line()
    for slot in range(flow.row[LOW], flow.row[HIGH]):
        if is_kind(flow, slot, kind) and overlaps(flow, slot, first, end):
            return slot
    return -1


def neighbours(flow: Flow, at: int) -> tuple[int, int]:
    """The piece that has a position or ends at it, and the first that starts after it. Either may be -1."""
    row, left, right = flow.row, -1, -1
    for slot in range(row[LOW], row[HIGH]):
        if is_kind(flow, slot, PIECE) and row[END + slot] >= at:
            if row[FIRST + slot] <= at:
                left = slot
            elif right < 0 or row[FIRST + slot] < row[FIRST + right]:
                right = slot
    return left, right


def touch(flow: Flow, slot: int) -> None:
    flow.row[CLOCK] += 1
    flow.row[TIME + slot], flow.row[AGE + slot] = flow.now, flow.row[CLOCK]


def forget(flow: Flow, kinds: int) -> None:
    """Frees the flow's slots of some kinds, which have a bit each."""
    row = flow.row
    for slot in range(row[LOW], row[HIGH]):
        if row[KEY + slot] == flow.key and kinds >> (row[KIND + slot] & KINDS) & 1:
            row[KEY + slot] = 0


def give_up(pkt: Packet, flow: Flow, slot: int, why: str) -> None:
    if flow.row[KEY + slot] and not flow.row[KIND + slot] & (MINOR | SPARE):
        pkt.count(why)
    flow.row[KEY + slot] = 0


def add(pkt: Packet, flow: Flow, kind: int, first: int, end: int, value: int) -> int:
    """A new slot. There always is one, but it may have been any other."""
    out_of_line()
    row, slot = flow.row, first_vacant(flow)
    if slot == SLOTS:
        slot = least_wanted(row)
        give_up(pkt, flow, slot, "pieces_evicted")
    elif slot < row[USED]:
        give_up(pkt, flow, slot, "pieces_expired")
    row[USED], row[LOW], row[HIGH] = max(row[USED], slot + 1), min(row[LOW], slot), max(row[HIGH], slot + 1)
    row[KEY + slot], row[SOURCE + slot], row[KIND + slot] = flow.key, flow.source, kind
    row[FIRST + slot], row[END + slot], row[VALUE + slot] = first, end, value
    touch(flow, slot)
    return slot


def first_vacant(flow: Flow) -> int:
    """The first slot that is free, idle or yet unused; or else `SLOTS`."""
    used: int = flow.row[USED]
    for first in range(0, used, GROUP):
        vacant = slots_with(flow.row, 0, first)
        for k in range(GROUP):
            vacant |= int(is_idle(flow, first + k)) << k
        if vacant:
            return min(first + lowest_bit(vacant), used)
    return used


def mark_kind(drops: int, is_across: bool) -> int:
    """A packet that was dropped will come again. Of the others, a whole resend finds its own matches anew."""
    return MARK if drops else MARK | MINOR if is_across else MARK | SPARE


def least_wanted(row: Any) -> int:
    """The oldest of the least worth. A flow or a source that has most of the bucket gives its own."""
    column, (held, holder) = KEY, majority(row, KEY)
    if not held:
        column, (held, holder) = SOURCE, majority(row, SOURCE)
    chosen, least = 0, 1 << 62
    for slot in range(SLOTS):
        worth = row[AGE + slot] - ((row[KIND + slot] & (MINOR | SPARE)) << 56)
        if (worth < least) & ((row[column + slot] == holder) | (not held)):
            chosen, least = slot, worth
    return chosen


def majority(row: Any, column: int) -> tuple[bool, int]:
    """Whether over half of a column has one value, and which: the vote of Boyer and Moore."""
    out_of_line()
    leader = lead = votes = 0
    for slot in range(SLOTS):
        value = row[column + slot]
        leader = value if lead == 0 else leader
        lead += 1 if value == leader else -1
    for slot in range(SLOTS):
        votes += row[column + slot] == leader
    return 2 * votes > SLOTS, leader


class Ring(NamedTuple):
    at: int  # in the row
    size: int  # in bytes


def head(flow: Flow, slot: int) -> Ring:
    return Ring(RINGS + slot * (flow.reach >> 2), flow.reach)


def tail(flow: Flow, slot: int) -> Ring:
    return Ring(head(flow, slot).at + (flow.reach >> 3), flow.reach)


def both_rings(flow: Flow, slot: int) -> Ring:
    return Ring(head(flow, slot).at, 2 * flow.reach)


def get(flow: Flow, ring: Ring, at: int) -> int:
    byte: int = flow.row[ring.at + ((at & ring.size - 1) >> 3)] >> 8 * (at & 7) & 255
    return byte


def put(flow: Flow, ring: Ring, at: int, count: int, value: int) -> None:
    """Writes a little-endian number of some bytes, which must stay in one word."""
    word, mask = ring.at + ((at & ring.size - 1) >> 3), ~(-256 << 8 * (count - 1)) << 8 * (at & 7)
    flow.row[word] = value if count == 8 else flow.row[word] & ~mask | value << 8 * (at & 7) & mask


def kept(flow: Flow, piece: int, at: int) -> int:
    """The symbol at a position, as far as one piece knows."""
    out_of_line()
    row = flow.row
    if piece < 0 or not row[FIRST + piece] <= at < row[END + piece]:
        return EDGE
    if at < row[FIRST + piece] + flow.reach:
        return get(flow, head(flow, piece), at)
    if at >= row[END + piece] - flow.reach:
        return get(flow, tail(flow, piece), at)
    slot = row[HINT]
    if not (is_kind(flow, slot, BYTES) and overlaps(flow, slot, at, at + 1)):
        slot = find(flow, BYTES, at, at + 1)
        if slot < 0:
            return UNKNOWN
        row[HINT] = slot
    return get(flow, both_rings(flow, slot), at)
