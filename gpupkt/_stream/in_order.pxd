# The sequencer's fast path: packets that go on filling one window, with no gap ahead of them and no pause.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint64_t
from libc.string cimport memset

from gpupkt._engine.batch cimport Batch, has_times, time_of
from gpupkt._stream.slot_assigner cimport Assignment, Tag, hold
from gpupkt._stream.track cimport PAUSE_NS, Sender, Track
from gpupkt._stream.window_pool cimport ARRIVED, WindowBuffer

cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void*)

cdef enum:
    AHEAD = 128
    BLOCK = 32


cdef struct Stepping:
    uint64_t mask, step
    uint64_t slack  # how far a number may be from a whole step after another
    int64_t packets, row_size, payloads


cdef inline void keep_values(
    Assignment* work, int i, WindowBuffer* buffer, int64_t at, int64_t payloads
) noexcept nogil:
    cdef int k
    for k in range(work.kept_count):
        buffer.kept[k * payloads + at] = work.kept[k * work.capacity + i]


cdef inline void look_ahead(Assignment* work, int i) noexcept nogil:
    if i % 8 == 0:  # the GPU wrote these, so they are in no cache
        prefetch(work.keys + i + AHEAD)
        prefetch(work.tags + i + AHEAD)
        prefetch(work.targets + i + AHEAD)


cdef inline int assign_blocks(
    Assignment* work, int end, Stepping how, uint64_t number, uint64_t target, uint16_t* digests
) noexcept nogil:
    """Takes whole blocks of packets that count on from `number`, by loops that compile to SIMD.

    The first goes to `target` and `digests`. Returns how many it took.
    """
    cdef int k, taken = 0
    cdef uint64_t wrong, expected
    cdef int32_t signs
    cdef uint64_t* keys = work.keys + work.next
    cdef uint64_t* targets = work.targets + work.next
    cdef Tag* tags = work.tags + work.next
    cdef int32_t* verdicts = work.batch.verdict + work.next
    if (number >> 63) | (how.step >> 32):  # it might wrap
        return 0
    while work.next + taken + BLOCK <= end:
        for k in range(0, BLOCK, 8):
            look_ahead(work, (work.next + taken + k) & ~7)
        wrong, signs, expected = 0, 0, number
        for k in range(BLOCK):
            expected += how.step
            wrong |= keys[k] ^ expected
        for k in range(BLOCK):
            signs |= verdicts[k] | tags[k].lane
        if wrong or signs < 0:
            break
        for k in range(BLOCK):
            targets[k] = target
            target += how.row_size
        for k in range(BLOCK):
            digests[k] = tags[k].digest
        keys, targets, tags, verdicts = keys + BLOCK, targets + BLOCK, tags + BLOCK, verdicts + BLOCK
        number, digests, taken = expected, digests + BLOCK, taken + BLOCK
    return taken


cdef inline int64_t assign_in_order(
    Assignment* given, Track* track, Sender* senders, Stepping how, WindowBuffer* buffer, int64_t latest,
    int64_t deadline, bint only_next,
) noexcept nogil:
    """Goes on from the last packet, which took the position `latest`. Returns how often the number wrapped.

    Its window is the newest, or an earlier one, as a slower queue's or sender's is.
    """
    cdef Assignment work = given[0]  # copies, so that no store can be taken to change them
    cdef Batch batch = work.batch[0]
    cdef int64_t start = latest // how.packets * how.packets
    cdef bint newest = track.highest < start + how.packets
    cdef uint64_t distance, number = track.highest_number if newest else work.keys[work.next - 1]
    cdef uint64_t data = <uint64_t>buffer.data
    cdef int64_t row, at, now, wraps = 0, highest = (track.highest if newest else latest) - start
    cdef int64_t heard = buffer.last_time, advanced = track.highest_time
    cdef int64_t shortest = track.shortest, longest = min(track.longest, <int64_t>PAUSE_NS)
    cdef uint8_t* present = buffer.present
    cdef uint16_t* digests = buffer.digests
    cdef Sender* sender = senders
    cdef int i = work.next, end, taken
    if newest and how.payloads == how.packets and not (work.kept_count or sender.watched):
        end = min(batch.count, i + how.packets - 1 - highest)
        if not has_times(&batch) and batch.received_at == advanced <= deadline and shortest <= 0 <= longest:
            row = highest + 1
            taken = assign_blocks(&work, end, how, number, data + row * how.row_size, digests + row)
            i, number, highest = i + taken, number + taken * how.step, highest + taken
        while i < end:  # one sender, in order: no row beyond the highest can be taken
            look_ahead(&work, i)
            now = time_of(&batch, i)
            if (batch.verdict[i] < 0) | (work.tags[i].lane < 0) | (work.keys[i] != number + how.step):
                break
            if (now > deadline) | (now - advanced < shortest) | (now - advanced > longest):
                break
            number, advanced, highest = number + how.step, now, highest + 1
            if number < how.step:
                wraps += 1
            work.targets[i], digests[highest] = data + highest * how.row_size, work.tags[i].digest
            i += 1
        if i > work.next:
            memset(present + highest + 1 - (i - work.next), ARRIVED, i - work.next)
            heard = max(heard, advanced)
            sender.heard, sender.highest, sender.producer = heard, start + highest, work.producer
    while i < batch.count and batch.verdict[i] >= 0 and work.tags[i].lane >= 0:
        look_ahead(&work, i)
        distance, now = (work.keys[i] - number) & how.mask, time_of(&batch, i)
        sender = senders + work.tags[i].lane
        if distance + how.slack - how.step <= 2 * how.slack:
            row = highest + 1
            if newest and not shortest <= now - advanced <= longest:
                break
        elif only_next:
            break
        elif (distance + how.slack) & how.mask <= 2 * how.slack:
            row = highest
        elif how.step == 1 and distance > how.mask // 2 + 1 and how.mask - distance < <uint64_t>highest:
            row = highest - 1 - (how.mask - distance)
        else:
            break
        at = work.tags[i].lane * how.packets + row
        if row == how.packets or now > deadline or present[at]:
            break
        if sender.watched or now - sender.heard > PAUSE_NS or start + row < max(sender.start, track.lowest):
            break
        if row > highest:
            wraps += work.keys[i] < number
            highest, number, advanced = row, work.keys[i], now
        if start + row > sender.highest:
            sender.highest, sender.producer = start + row, work.producer
        present[at], digests[at], work.targets[i] = ARRIVED, work.tags[i].digest, data + at * how.row_size
        sender.heard, heard = max(sender.heard, now), max(heard, now)
        keep_values(&work, i, buffer, at, how.payloads)
        i += 1
    if i > work.next:
        hold(given, buffer)
        buffer.filled, buffer.last_time = buffer.filled + i - work.next, heard
        given.next, work.producer.now = i, time_of(&batch, i - 1)
        if newest:
            track.highest, track.highest_number, track.highest_time = start + highest, number, advanced
    return wraps if newest else 0
