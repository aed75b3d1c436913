"""What compiled code and the engine agree on: a launch's shape and arguments, and an mbuf's layout."""

from __future__ import annotations

from typing import NamedTuple

CACHE_LINE = 64  # the host's
WARP = 32
BLOCK = 64  # threads, one a packet: small blocks spread a batch over many multiprocessors
HEAD = 128  # bytes of each packet that are copied to shared memory
TILE = HEAD + 4  # an odd number of words apart, the copies do not collide in shared memory's banks
SHARED_BYTES = BLOCK * TILE  # and as much again for stages that read whole payloads
SAMPLED_WARPS = 64  # one in so many times its stages

# The memory of turns; see _packet/turns.py
TURN_WORDS = 9  # for each thread. A GPU has them in shared memory, after twice SHARED_BYTES.
MAX_ORDERED_BATCH = 8192  # on a GPU
KEY_LISTS = 1 << 15
SECTION_BYTES = 128 + 8 * KEY_LISTS + 16 * MAX_ORDERED_BATCH
RANKED_TABLES = 3  # the most flow tables in a section whose new flows are made in parallel
BATCH_BYTES = 256 + (2 + RANKED_TABLES) * 8 * MAX_ORDERED_BATCH // WARP
OPENINGS, OPENING_BYTES = 32, 128  # a worker's ring; see _compiler/gpu/readiness.py
LOCK_BITS, LOCK_BYTES = 14, 64  # on the CPU
SECTION_LOCKS = LOCK_BYTES * (1 + (1 << LOCK_BITS))

NOTE_WORDS = 32  # for each traced packet; see extras.py

# Around a packet that may be resized. As in a default mbuf, so that what works on a capture works on DPDK.
MARGIN, DATA_ROOM = 128, 2048
LONGEST_UNTRUNCATED = 256 << 10

TALLIES, TALLY_BYTES = WARP, 16  # a batch's; see _compiler/gpu/tally.py

MAX_UPDATES = 1024  # that can wait for a kernel

# A stream's block has rows of keys, lanes, targets and sources, and from this one on its kept values.
# If payloads may be short, the first of those is the size.
KEPT_ROW = 4


class Launch(NamedTuple):
    """The arguments of one run over a batch. The executor sets those up to `verdict` for each launch."""

    packets: int = 0
    resume: int = 0  # verdicts are already set: skip the packets whose verdict is negative
    received_at: int = 0  # the time of every mbuf, or 0 if each has its own in `time`
    time_shift: int = 0  # to add to the `time` of each packet that is not in an mbuf
    described: int = 0  # GPU: the core has read this many of the mbufs; see _cuda/mbuf_prefetcher.pyx
    updated: int = 0  # GPU: how many table updates must have been applied; see _compiler/gpu/table_updates.py
    # The addresses of the batch's arrays
    handle: int = 0
    data: int = 0
    length: int = 0
    wire_length: int = 0
    time: int = 0
    link_type: int = 0
    verdict: int = 0
    values: int = 0  # pkt.meta between groups of stages: a row of `capacity` numbers for each name
    # and after MAX_VALUES rows any scratch words; see extras.py
    reorder_keys: int = 0  # a stream's block, or rows of values and outputs for the slow path
    sources: int = 0  # for a stream, a row of the payloads' places; see reorder_keys.py
    capacity: int = 0
    input: int = 0
    outputs: int = 0
    counters: int = 0
    regions: int = 0  # GPU: the address of a count, followed by that many (start, end) of registered memory
    clocks: int = 0  # GPU: where each warp writes the times at which it began and ended
    updates: int = 0  # GPU: the address of _compiler/gpu/table_updates.py's state
    exits: int = 0  # the outputs that stages can send to at once
    back: int = 0  # the one that replies go to, or -1
    headroom: int = 0  # rows that say where packets can grow and be cloned; see _engine/headroom.pyx
    data_room: int = 0  # unless it is 0, `open_room` works out each packet's bounds from this, not those rows
    untruncated: int = 0  # that room is for its whole wire length, up to this one
    depth: int = 0  # CPU: a word for the furthest write past a first line; see _engine/kept_copies.pyx
    records: int = 0  # a row of the words that each packet has emitted, and then those words
    record_words: int = 0
    spill: int = 0  # the ring for the rows that are past those; see _tables/records/spill.pyx
    notes: int = 0  # NOTE_WORDS for each packet while it is traced, or else 0
    numbers: int = 0  # each packet's serial, and the state of its random numbers; see _engine/numbering.pyx
    horizon: int = 1 << 62  # see extras.py. A GPU's executor sets this and the next for each launch.
    batch: int = 0  # GPU: how many batches have come to these sections before
    sections: int = 0  # the address of the sections' memory. On the CPU it is 0 if there is only one worker.
    turns: int = 0  # GPU: the batch's own memory for each section,
    next_turns: int = 0  # and what the slot's next batch will have
    openings: int = 0  # GPU: see _compiler/gpu/readiness.py
    opening: int = 0  # the worker's number for this launch, from 1
    staging: int = 0  # GPU: its memory for copies of whole packets,
    staging_size: int = 0  # and how much of that each packet has
    discards: int = 0  # GPU: nothing reads the packets afterwards, so it writes none back
    read_only: int = 0  # GPU: and it must write only to its own copies of them
    new_length: int = 0  # GPU: if it resizes those, the arrays that get each one's length
    new_link_type: int = 0  # and link type
    tallies: int = 0  # GPU: the table in which it counts verdicts, or 0,
    host_tallies: int = 0  # and where that goes in the end
    sampled: int = -1  # the first of a GPU's warps that time their stages, or how many packets a core times


LAUNCH_WORD = Launch(*range(len(Launch._fields)))
"""Each field's offset in 64-bit words, for code that holds a `Launch` as an array."""

ITEM_BYTES = Launch(
    handle=8, data=8, length=4, wire_length=4, time=8, link_type=2, verdict=4,
    values=8, reorder_keys=8, sources=8, headroom=8, records=8, horizon=0,
    notes=8 * NOTE_WORDS, numbers=16, sampled=0,
)  # fmt: skip
"""How far each address moves from one packet to the next."""


class MbufLayout(NamedTuple):
    """Byte offsets of the `rte_mbuf` fields that stages read, taken from DPDK's headers."""

    buf_addr: int
    data_off: int
    refcnt: int
    nb_segs: int
    ol_flags: int
    pkt_len: int
    data_len: int
    next: int
    attached: int  # not an offset: the ol_flags bits, as a signed number, of an indirect or external buffer
    external: int  # likewise, the bit of an external buffer alone
    shinfo: int
    shinfo_refcnt: int  # an offset in what `shinfo` points to
    buf_len: int
