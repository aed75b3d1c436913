"""What a stage leaves beside a packet for its worker: copies of it, and rows of records.

Each packet has room of its own for both, so they come out in order and no thread waits for another.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpupkt._compiler.primitives import load_head, load_word, name_code, store
from gpupkt._packet.access import span
from gpupkt._packet.tally import tally
from gpupkt._verdict import COPIED, NoRoom, NoSuchOutput

if TYPE_CHECKING:
    from collections.abc import Sequence

    from gpupkt._packet import Packet

COPY_HEADER = 24  # the output, both lengths, and where the bytes are; _engine/copies.pyx reads it


def real_output(pkt: Packet, output: int) -> int:
    if not 0 <= output < pkt._exits:
        raise NoSuchOutput
    return output


def leave_copy(pkt: Packet, output: int) -> None:
    """Copies that one stage makes with no write between them share their bytes."""
    output, entry = real_output(pkt, output), pkt._spare
    size = COPY_HEADER + (0 if pkt._snapshot else pkt._length + 7 & -8)
    if entry + size > pkt._spare_end:
        raise NoRoom
    if pkt._snapshot == 0:
        write_out(pkt, entry + COPY_HEADER)
        pkt._snapshot = entry + COPY_HEADER
    store(entry, 8, output)
    store(entry + 8, 8, pkt._length | pkt._wire_length << 32)
    store(entry + 16, 8, pkt._snapshot)
    pkt._spare += size
    tally(pkt, COPIED, 1)


def write_out(pkt: Packet, target: int) -> None:
    at = word = 0
    while at < pkt._length:
        place, count = span(pkt, at, pkt._length)
        place, end = place - at, at + count
        while at < end:
            if at & 7 == 0 and at + 8 <= end:
                word, at = load_word(place + at), at + 8
            else:
                word, at = word | load_head(place + at, 1) << 8 * (at & 7), at + 1
            if at & 7 == 0 or at == pkt._length:
                store(target + (at - 1 & -8), 8, word)
                word = 0


def leave_row(pkt: Packet, tag: str, words: Sequence[int]) -> None:
    """Appends to the packet's column of the journal, which _records/journal.pyx reads.

    A row that does not fit is counted under its tag.
    """
    code = name_code(pkt, tag)
    if pkt._written + 1 + len(words) > pkt._journal_words:
        tally(pkt, code, 1)
        return
    pkt._written += 1
    store(pkt._journal + pkt._written * pkt._stride, 8, code | pkt._stage << 32)
    for word in words:
        pkt._written += 1
        store(pkt._journal + pkt._written * pkt._stride, 8, word)


def epochs(pkt: Packet) -> tuple[int, int]:
    """The number of the packet's batch, and one below which no other batch can still be running stages."""
    return pkt._epoch, pkt._horizon
