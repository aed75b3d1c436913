"""Fast path for a segment that goes on from the end of its stream, and completes no match across packets.

It does what `seams.join` would, in few reads that wait for each other. Stages run this code, on every device.
"""

from __future__ import annotations

from gpupkt._packet import Packet
from gpupkt._packet.access import span
from gpupkt._packet.payload import byte_at
from gpupkt._packet.primitives import load_word
from gpupkt._tables.patterns.automaton import GENERATION, LONGEST, START
from gpupkt._tables.patterns.dfa import EDGE
from gpupkt._tables.patterns.parts import Part, keep
from gpupkt._tables.patterns.pieces import END, FIRST, KIND, PIECE, VALUE, Flow, put, tail, touch
from gpupkt._tables.patterns.seams import CONTEXT, DEPTH
from gpupkt._tables.table import Table


def extend(pkt: Packet, flow: Flow, piece: int, part: Part, automaton: Table) -> bool:
    """`piece` ends where the packet's own `part` starts, and no slot ends later. False if it does nothing."""
    row, reach = flow.row, flow.reach
    value, first = row[VALUE + piece], row[FIRST + piece]
    alone, generation, longest = automaton[START], automaton[GENERATION], automaton[LONGEST]
    start_kept = reach * DEPTH if longest + CONTEXT > reach else reach
    if value >> 32 != generation or part.first - first < start_kept:
        return False
    state = state_after(pkt, part, value & 0xFFFFFFFF, alone, automaton)
    if state < 0:
        return False
    keep_tail(pkt, flow, part, piece)
    row[END + piece], row[KIND + piece], row[VALUE + piece] = part.end, PIECE, generation << 32 | state
    touch(flow, piece)
    return True


def state_after(pkt: Packet, part: Part, state: int, alone: int, automaton: Table) -> int:
    """Negative if a pattern ends before the DFA is in the state of the packet's own scan."""
    at = part.first
    while state != alone and state >= 0 and at < part.end:
        column = automaton[byte_at(pkt, at + part.shift)]
        state, alone, at = automaton[state + column], automaton[alone + column], at + 1
        alone = ~alone if alone < 0 else alone
    if state < 0 or at < part.end:
        return state if state < 0 else part.state
    return -1 if automaton[state + automaton[EDGE]] < 0 else state


def keep_tail(pkt: Packet, flow: Flow, part: Part, piece: int) -> None:
    ring, at = tail(flow, piece), max(part.first, part.end - flow.reach)
    place, together = span(pkt, at + part.shift, part.end + part.shift)
    if together < part.end - at or together < 8:
        keep(pkt, flow, part, ring, at, part.end)
        return
    place, last = place - at, part.end & -8
    put(flow, ring, at, 8 - (at & 7), load_word(place + at))
    for whole in range(at + 8 & -8, last, 8):
        put(flow, ring, whole, 8, load_word(place + whole))
    if last < part.end:
        put(flow, ring, last, part.end - last, load_word(place + part.end - 8) >> 8 * (8 - part.end + last))
