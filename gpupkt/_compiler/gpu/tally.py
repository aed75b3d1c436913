"""Counts a batch's packets and bytes by verdict, so that the core need look at no packet's.

Warps add to a small hash table in the GPU's memory. The last to finish moves it to the host, and leaves it
empty. Verdicts that find it full are left out, and the core then counts that batch itself.
"""

from __future__ import annotations

from gpupkt._compiler.gpu.primitives import (
    ballot,
    bit_count,
    publish,
    set_if_zero,
    shuffle,
    store_chunk,
    swap,
    sync_warp,
    thread_index,
)
from gpupkt._compiler.gpu.staging import lowest
from gpupkt._packet.abi import TALLIES, TALLY_BYTES, WARP
from gpupkt._packet.primitives import add_to_counter, fence, out_of_line

LOW = 0xFFFFFFFF
GOLDEN_RATIO = 0x9E3779B1


def peers_of(verdict: int, present: bool) -> int:
    """The lanes whose packets have this one's verdict."""
    left, peers = ballot(-1, present), 0
    while left:
        alike = ballot(-1, (shuffle(verdict, lowest(left)) == verdict) & present)
        peers, left = alike if alike >> thread_index() % WARP & 1 else peers, left & ~alike
    return peers


def sum_among(peers: int, value: int) -> int:
    total = bit = 0
    while ballot(-1, value >> bit != 0):
        total += bit_count(ballot(-1, value >> bit & 1 != 0) & peers) << bit
        bit += 1
    return total


def add(table: int, verdict: int, packets: int, size: int) -> None:
    """An entry is the engine's `Tally`, and is free while it has no packets."""
    for probe in range(TALLIES):
        entry = table + TALLY_BYTES * (((verdict * GOLDEN_RATIO & LOW) * TALLIES >> 32) + probe & TALLIES - 1)
        held = set_if_zero(entry, packets << 32 | verdict)
        if held == 0 or held & LOW == verdict:
            add_to_counter(entry, packets << 32 if held else 0)
            add_to_counter(entry + 8, size)
            return


def tally(table: int, on_host: int, warps: int, present: bool, verdict: int, length: int) -> None:
    """Each of the batch's warps calls this whole. After the table's entries is the count of those done."""
    out_of_line()
    lane, done = thread_index() % WARP, table + TALLIES * TALLY_BYTES
    peers = peers_of(verdict, present)
    size = sum_among(peers, length)
    if present and lowest(peers) == lane:
        add(table, verdict & LOW, bit_count(peers), size)
    fence()
    sync_warp()
    if shuffle(add_to_counter(done, 1) if lane == 0 else 0, 0) == warps - 1:
        fence()
        sync_warp()
        first, size = swap(table + TALLY_BYTES * lane, 0), swap(table + TALLY_BYTES * lane + 8, 0)
        store_chunk(on_host + TALLY_BYTES * lane, (first, first >> 32, size, size >> 32))
        publish(done, 0)
