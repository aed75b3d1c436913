"""Turns on a GPU: the packets of one key run in order, and keys in parallel.

A thread runs its packet until it first needs the section's state. There it waits for the earlier batches,
joins a list for its key, and waits until the whole batch has done so or left the section. It then knows its
predecessor, and goes on once that has left. So all of a batch's blocks must be on the GPU at once, which
`_engine/turnstile.pyx` sees to. See `_packet/turns.py` for what each function means.
"""

from __future__ import annotations

from gpupkt._compiler.gpu.primitives import (
    acquire,
    ballot,
    bit_count,
    lanes_with,
    load_relaxed,
    sleep,
    swap,
    sync_lanes,
    thread_index,
)
from gpupkt._packet.abi import BATCH_BYTES, KEY_LISTS, MAX_ORDERED_BATCH, SECTION_BYTES, WARP, Launch
from gpupkt._packet.primitives import (
    add_to_counter,
    fence,
    get_turn,
    load,
    out_of_line,
    put_turn,
    store,
    try_lock,
)
from gpupkt._packet.turns import (
    COMMUTES,
    IN_ORDER,
    LASTING,
    MISSING,
    NEVER_INSERTS,
    NO_RESERVATION,
    NO_ROOM,
    ONLY_INSERTS,
    PRESENT,
    RANKS,
    REFUSED,
    VACANT,
)

# The thread's words
PHASE, SECTION, BATCH, NUMBER, INDEX, PACKETS, FLAGS, PREDECESSOR = range(8)
RESERVED = 8  # its table's first unused entry, if the batch's new flows take theirs by rank
# Phases. A packet has its turn from PASSED on, and the first two of those needed no place in a list.
# One that has been ALONE may have moved a flow to another entry, so the rest of its key go alone too.
NEW, CURRENT, FOLLOWING, PASSED, WROTE, QUEUED, ALONE = range(7)

# A section's memory: how many batches have left it, each list's head, and each packet's key and link
FINISHED, HEADS = 0, 128
NODES = HEADS + 8 * KEY_LISTS
# A batch's: counts, and arrays with a word for each warp, whose halves each have a bit for each lane
ARRIVED = 0  # four counts of COUNT_BITS: all, and those that found MISSING or REFUSED, PRESENT and VACANT
LEFT = 128
TABLES = 192  # the table that each array of CREATORS is for
ARRAY = 8 * MAX_ORDERED_BATCH // WARP
DONE = 256  # has left; went alone
DECIDED = DONE + ARRAY  # will take no entry that CREATORS does not show; nor will the rest of its key
CREATORS = DECIDED + ARRAY  # takes an entry
COUNT_BITS = 16
COUNT = (1 << COUNT_BITS) - 1
STRIDE = 8  # words that are read before the first is awaited


def begin_packet(launch: Launch, i: int, sections: int) -> None:
    if sections == 0:
        return
    put_turn(SECTION, launch.sections - SECTION_BYTES)
    put_turn(BATCH, launch.turns - BATCH_BYTES)
    put_turn(NUMBER, launch.batch)
    put_turn(INDEX, i)
    put_turn(PACKETS, launch.packets)
    at = 8 * i
    while at < sections * BATCH_BYTES:  # a slot has two areas, and each launch clears the next one's
        store(launch.next_turns + at, 8, 0)
        at += 8 * launch.packets


def open_section(flags: int) -> None:
    put_turn(PHASE, NEW)
    put_turn(SECTION, get_turn(SECTION) + SECTION_BYTES)
    put_turn(BATCH, get_turn(BATCH) + BATCH_BYTES)
    put_turn(FLAGS, flags)
    put_turn(RESERVED, NO_RESERVATION)
    if flags & IN_ORDER:
        await_batches()
        begin_alone()


def companions() -> int:
    """The lanes that are here now, and in the same section. Those of another can be at the same code."""
    return lanes_with(get_turn(BATCH))


def is_leader(lanes: int) -> bool:
    return lanes & (1 << thread_index() % WARP) - 1 == 0


def own_word(array: int) -> int:
    return get_turn(BATCH) + array + 8 * (get_turn(INDEX) >> 5)


def close_section() -> None:
    phase, lanes, batch = get_turn(PHASE), companions(), get_turn(BATCH)
    absent, alone = ballot(lanes, phase < QUEUED), ballot(lanes, phase == ALONE)
    wrote = ballot(lanes, phase >= WROTE)
    sync_lanes(lanes)
    if is_leader(lanes):
        if wrote:
            fence()
        if absent:
            add_to_counter(batch + ARRIVED, bit_count(absent))
        add_to_counter(own_word(DONE), alone << WARP | lanes)
        if add_to_counter(batch + LEFT, bit_count(lanes)) + bit_count(lanes) == get_turn(PACKETS):
            fence()
            await_batches()
            add_to_counter(get_turn(SECTION) + FINISHED, 1)


def await_batches() -> None:
    finished, number = get_turn(SECTION) + FINISHED, get_turn(NUMBER)
    while True:
        ahead = number - load_relaxed(finished)
        if ahead == 0:
            break
        sleep(300 if ahead == 1 else 8000)  # so many threads wait here that their reads hold up the rest
    acquire(finished)


def await_packet(index: int) -> None:
    """Waits until an earlier packet has left."""
    word = get_turn(BATCH) + DONE + 8 * (index >> 5)
    while not load_relaxed(word) >> (index & 31) & 1:
        sleep(40)
    if acquire(word) >> WARP + (index & 31) & 1:
        begin_alone()


def before(index: int, word: int) -> int:
    """The lanes of a warp whose packets come before the one with this index."""
    return (1 << min(max(index - WARP * word, 0), WARP)) - 1


def begin_alone() -> None:
    out_of_line()
    if get_turn(PHASE) == ALONE:
        return
    done, index, first = get_turn(BATCH) + DONE, get_turn(INDEX), 0
    while WARP * first < index:
        running = 0
        for k in range(STRIDE):
            running |= before(index, first + k) & ~load_relaxed(done + 8 * (first + k))
        if running:
            sleep(40)
        else:
            first += STRIDE
    fence()
    put_turn(PHASE, ALONE)


def queue_up(key: int, found: int) -> tuple[int, int]:
    """Finds the predecessor. Returns the first packet of the key, and the batch's ARRIVED."""
    section, index, batch = get_turn(SECTION), get_turn(INDEX), get_turn(BATCH)
    head = section + HEADS + 8 * (key * 0x1E3779B97F4A7C15 >> 40 & KEY_LISTS - 1)
    base = (get_turn(NUMBER) + 1) * MAX_ORDERED_BATCH  # a link below this is an earlier batch's
    store(section + NODES + 16 * index, 8, key)
    store(section + NODES + 16 * index + 8, 8, swap(head, base + index))
    lanes = companions()
    counts = bit_count(ballot(lanes, found == VACANT)) << 3 * COUNT_BITS | bit_count(lanes)
    counts |= bit_count(ballot(lanes, found == PRESENT)) << 2 * COUNT_BITS
    counts |= bit_count(ballot(lanes, MISSING <= found <= REFUSED)) << COUNT_BITS
    sync_lanes(lanes)
    if is_leader(lanes):
        fence()
        add_to_counter(batch + ARRIVED, counts)
    packets = get_turn(PACKETS)
    while load_relaxed(batch + ARRIVED) & COUNT < packets:
        sleep(40)
    counts = acquire(batch + ARRIVED)
    first, predecessor, other = index, -1, load(head, 8) - base
    while other >= 0:
        same, link = load(section + NODES + 16 * other, 8) == key, load(section + NODES + 16 * other + 8, 8)
        if same and other < index:
            first, predecessor = min(first, other), max(predecessor, other)
        other = link - base
    put_turn(PHASE, QUEUED)
    put_turn(PREDECESSOR, predecessor)
    return first, counts


def await_decisions() -> None:
    """Waits until it is known of each earlier packet whether it takes an entry."""
    batch, index, first = get_turn(BATCH), get_turn(INDEX), 0
    while WARP * first < index:
        undecided = 0
        for k in range(STRIDE):
            at = batch + 8 * (first + k)
            undecided |= before(index, first + k) & ~(load_relaxed(at + DONE) | load_relaxed(at + DECIDED))
        if undecided:
            sleep(40)
        else:
            first += STRIDE
    fence()


def decide_with(first: int) -> None:
    """A packet takes no entry if the first of its key makes a flow that lasts."""
    at, lane = get_turn(BATCH) + 8 * (first >> 5), first & 31
    while not (load_relaxed(at + DONE) | load_relaxed(at + DECIDED)) >> lane & 1:
        sleep(40)
    if load_relaxed(at + DECIDED) >> WARP + lane & 1:
        put_turn(RESERVED, NO_ROOM)
        add_to_counter(own_word(DECIDED), 1 << thread_index() % WARP)


def needs_turn() -> bool:
    return get_turn(PHASE) < PASSED


def take_turn(key: int) -> None:
    if needs_turn():
        await_batches()
        queue_up(key, LASTING)
        if get_turn(PREDECESSOR) >= 0:
            await_packet(get_turn(PREDECESSOR))


def step_to_flow(key: int, found: int, spare: int, used: int, fresh: int) -> bool:
    out_of_line()
    phase, flags, awaited = get_turn(PHASE), get_turn(FLAGS), -1
    commutes = flags & COMMUTES != 0
    if phase == FOLLOWING:  # the first of its key has left
        put_turn(PHASE, QUEUED)
        awaited = -1 if found == LASTING else get_turn(PREDECESSOR)
    elif commutes and (found == LASTING or (found >= MISSING and flags & NEVER_INSERTS != 0)):
        put_turn(PHASE, PASSED if spare < 0 else WROTE)  # only an expiry would read what it writes
    elif phase == NEW:
        await_batches()
        put_turn(PHASE, CURRENT)
        return False
    elif commutes and found == REFUSED:
        put_turn(PHASE, PASSED)
        put_turn(RESERVED, NO_ROOM)
    else:
        first, counts = queue_up(key, found)
        misses, vacant = counts >> COUNT_BITS & COUNT, counts >> 3 * COUNT_BITS
        takers = misses + (0 if flags & ONLY_INSERTS else counts >> 2 * COUNT_BITS & COUNT)
        if flags & RANKS and takers <= fresh and not vacant:
            put_turn(RESERVED, used)
            if found == MISSING and first < get_turn(INDEX):
                decide_with(first)
        if found == VACANT or (found == PRESENT and 0 <= spare < misses + vacant):
            begin_alone()  # an earlier packet may take the entry
            return False
        awaited = get_turn(PREDECESSOR)
        if commutes and awaited > first:
            awaited = first
            put_turn(PHASE, FOLLOWING)
    if awaited >= 0:
        await_packet(awaited)
    return awaited < 0


def reservation(table: int, lasting: bool) -> int:
    out_of_line()
    entry, batch, lane, number = get_turn(RESERVED), get_turn(BATCH), 1 << thread_index() % WARP, 0
    if entry < 0:
        return entry
    while not try_lock(batch + TABLES + 8 * number, table) and acquire(batch + TABLES + 8 * number) != table:
        number += 1
    creators = CREATORS + ARRAY * number
    put_turn(RESERVED, NO_ROOM)
    add_to_counter(own_word(creators), lane)
    fence()
    for_its_key = lasting or get_turn(FLAGS) & ONLY_INSERTS != 0
    add_to_counter(own_word(DECIDED), lane << WARP | lane if for_its_key else lane)
    await_decisions()
    index = get_turn(INDEX)
    for first in range(0, (index >> 5) + 1, STRIDE):
        for k in range(STRIDE):
            entry += bit_count(load_relaxed(batch + creators + 8 * (first + k)) & before(index, first + k))
    return entry


def end_alone() -> None:
    return


def borrow(key: int) -> bool:
    return True


def give_back(key: int) -> None:
    return


def is_taken(key: int) -> bool:
    return False
