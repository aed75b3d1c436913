"""The source of packets that are in memory before the run: lists, `gen:` and preloaded captures."""

from libc.stdint cimport INT64_MAX, UINT64_MAX, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

import numpy as np

from gpupkt._engine.batch cimport Annotation, Batch, BatchStorage, shifted
from gpupkt._engine.clock cimport wall_ns
from gpupkt._engine.memory cimport Arena, Memory
from gpupkt._engine.port cimport END, Source
from gpupkt._ports.loop_pause cimport LoopPause, is_pausing, nap

cdef enum:
    LINE = 64
    SPARSE = 4 * LINE  # the mean size from which zeros are quicker to write than to copy
    MOST_LENT = 1 << 30  # descriptors
    LARGEST_ARENA = 256 << 20
    LARGEST_COPY = 256 << 10  # of consecutive packets; at most this much is unused where the arena wraps


cdef inline uint64_t mark_end(Py_ssize_t packet) noexcept nogil:
    """The handle of a packet that is lent zero-copy: see `Source.origins`."""
    return 8 * (packet + 1)


cdef class ReplaySource(Source):
    """Lends `count` packets (None: without end) from a `PacketSet`, looping over it in order.

    It is zero-copy unless stages write to packets that will be needed again; then they get copies, from it
    or from their device. The times of each pass start `delay` nanoseconds after the latest of the one before.
    If it `waits`, that much time passes too.
    """

    cdef readonly object packets
    cdef Memory memory
    cdef Arena arena  # None if zero-copy
    cdef const int64_t[::1] latest_so_far  # for each of its `descriptors`
    cdef const uint64_t[::1] offset, marks
    cdef const uint32_t[::1] length, wire_length
    cdef const uint16_t[::1] link_type
    cdef const int64_t[::1] time
    cdef Annotation* annotation  # or NULL
    cdef bint timed, endless
    cdef bint immutable  # it lends the set's own bytes, and no stage writes
    cdef bint sparse  # copies are zeroed, and only their first lines are read from the set
    cdef bint marked  # handles lead to marks; each copy is followed by its own
    cdef int64_t latest  # of the set's times
    cdef int64_t period, shift  # what each pass adds to the times, and what this one has added
    cdef uint64_t count, done, released
    cdef Py_ssize_t index
    cdef LoopPause pause

    def __init__(self, packets, count, use, delay=0, bint waits=False):
        self.pause.length = delay * waits
        self.memory, self.offset, self.link_type = packets.memory, packets.offset, packets.link_type
        self.packets, self.length, self.wire_length = packets, packets.length, packets.wire_length
        if not len(packets):
            return
        self.endless, self.count = count is None, min(count or 0, <object>UINT64_MAX)
        if packets.time is not None:
            self.timed, self.time, self.latest = True, packets.time, packets.time.max()
            self.period = min(int(self.latest) - int(packets.time[0]) + delay, <object>INT64_MAX)
        if packets.annotations is not None:
            self.annotation = <Annotation*><char*><bytearray>packets.annotations[0]
        self.immutable = not use.writes
        needed_again = use.writes and (self.endless or count > len(packets) or not packets.disposable)
        self.read_only = needed_again and use.may_lend_read_only
        if needed_again and not self.read_only:
            # No larger than it need be, so that it stays in the caches
            wanted = (use.in_flight + 1) * (packets.size // len(packets) + 64 * (packets.marks is not None))
            wanted = min(wanted + min(wanted, packets.size, LARGEST_COPY), LARGEST_ARENA)
            self.sparse = packets.blank_tails and packets.size >= SPARSE * len(packets)
            self.arena = Arena(max(wanted, 2 * (int(packets.length.max()) + 128)))

    def lend_descriptors(self, int batch_size):
        """They are those of the first pass, and of one batch after that."""
        cdef uint64_t size = len(self.packets) + batch_size
        size = size if self.endless else min(size, self.count)
        if self.arena is None and 0 < size < MOST_LENT:
            self.descriptors, self.marked, self.annotation = BatchStorage(size), True, NULL
            self.fill(&self.descriptors.batch, size, 0)
            self.repeats = self.endless or self.count > size
            self.longest = max(self.packets.length.max(), self.packets.wire_length.max())
            self.latest_so_far = np.maximum.accumulate(<int64_t[:size]>self.descriptors.batch.time)
            self.index, self.shift, self.pause.due = 0, 0, False

    cdef int receive(self, Batch* batch, int limit) except -1 nogil:
        if not self.endless:
            if self.done == self.count:
                return END
            limit = min(<uint64_t>limit, self.count - self.done)
        if self.pause.length:
            if is_pausing(&self.pause, self.done - self.released):
                return 0
            limit = min(limit, self.offset.shape[0] - self.index)
        if self.descriptors is not None:
            self.lend(batch, limit)
        else:
            limit = self.fill(batch, limit, self.shift if self.timed else wall_ns())
        self.done += limit
        return limit

    cdef void lend(self, Batch* batch, int count) noexcept nogil:
        cdef Batch* every = &self.descriptors.batch
        cdef Py_ssize_t at = self.index, size = self.offset.shape[0], passes = (at + count) // size
        cdef int64_t elapsed
        if not batch.count:  # or else these packets follow its own there
            batch.handle, batch.data, batch.time = every.handle + at, every.data + at, every.time + at
            batch.length, batch.wire_length = every.length + at, every.wire_length + at
            batch.link_type, batch.time_shift = every.link_type + at, self.shift if self.timed else wall_ns()
        batch.count, self.index = batch.count + count, (at + count) % size
        if passes:
            elapsed = INT64_MAX if self.period > INT64_MAX // passes else self.period * passes
            self.shift, self.pause.due = shifted(self.shift, elapsed), True

    cdef int64_t latest_time(self, Batch* batch) noexcept nogil:
        if self.descriptors is None:
            return Source.latest_time(self, batch)
        cdef Py_ssize_t last = batch.time - self.descriptors.batch.time + batch.count - 1
        return shifted(self.latest_so_far[last], batch.time_shift)

    cdef int fill(self, Batch* batch, int limit, int64_t shift) noexcept nogil:
        """Returns how many it has described. `shift` is the time of packets that have none."""
        # Locals, because the compiler must assume that a store to the batch changes any field.
        cdef Batch to = batch[0]
        cdef Py_ssize_t i, run, at = to.count, first = self.index, size = self.offset.shape[0]
        cdef const uint64_t* offset = &self.offset[0]
        cdef const uint32_t* length = &self.length[0]
        cdef const uint32_t* wire_length = &self.wire_length[0]
        cdef const uint16_t* link_type = &self.link_type[0]
        cdef const int64_t* time = &self.time[0] if self.timed else NULL
        cdef int64_t period = self.period
        cdef bint copies = self.arena is not None
        cdef uint8_t* base = self.memory.base
        while at < to.count + limit:
            run = min(to.count + limit - at, size - first)
            if copies:
                run = self.copy(first, run, &base)
                if not run:
                    break
                to.handle[at + run - 1] = self.arena.head  # `release` reads only a batch's last
            elif self.marked:
                for i in range(run):
                    to.handle[at + i] = mark_end(first + i)
            if run == 1:  # as from a set of one packet, for which the loops below cost more than they save
                to.data[at] = base + offset[first]
                to.time[at] = shifted(time[first], shift) if time else shift
                to.length[at], to.wire_length[at] = length[first], wire_length[first]
                to.link_type[at] = link_type[first]
            else:
                if not time:
                    for i in range(run):
                        to.data[at + i], to.time[at + i] = base + offset[first + i], shift
                elif self.latest <= INT64_MAX - shift:  # so that the loop can be vectorised
                    for i in range(run):
                        to.data[at + i], to.time[at + i] = base + offset[first + i], time[first + i] + shift
                else:
                    for i in range(run):
                        to.data[at + i] = base + offset[first + i]
                        to.time[at + i] = shifted(time[first + i], shift)
                memcpy(to.length + at, length + first, 4 * run)
                memcpy(to.wire_length + at, wire_length + first, 4 * run)
                memcpy(to.link_type + at, link_type + first, 2 * run)
            if self.annotation:
                batch.annotated = True
                memcpy(to.annotation + at, self.annotation + first, sizeof(Annotation) * run)
            at, first = at + run, first + run
            if first == size:
                first, shift, self.pause.due = 0, shifted(shift, period), True
        batch.count, self.index, self.shift = at, first, shift
        return at - to.count

    cdef inline Py_ssize_t copy(self, Py_ssize_t first, Py_ssize_t count, uint8_t** base) noexcept nogil:
        """Copies up to `count` packets in one piece, and says how many. Their offsets count from `base`."""
        cdef size_t size
        cdef uint8_t* to
        cdef Py_ssize_t i
        count = 1 if self.marked else count
        while count:
            size = self.offset[first + count - 1] + self.length[first + count - 1] - self.offset[first]
            to = self.arena.take(size + 8 * self.marked) if size <= LARGEST_COPY or count == 1 else NULL
            if to:
                base[0] = to - self.offset[first]
                if self.sparse:
                    memset(to, 0, size)
                    for i in range(first, first + count):
                        memcpy(base[0] + self.offset[i], self.memory.base + self.offset[i], LINE)
                else:
                    memcpy(to, self.memory.base + self.offset[first], size)
                if self.marked:
                    memcpy(self.arena.base + (self.arena.head - 8) % self.arena.size, &self.marks[first], 8)
                break
            count //= 2
        return count

    cdef int release(self, Batch* batch) except -1 nogil:
        self.released += batch.count
        if self.arena is not None:
            self.arena.give_back(batch.handle[batch.count - 1])
            if self.released == self.done:  # the next batch goes where this one was, in the cache
                self.arena.tail = self.arena.head = 0
        return 0

    cdef void idle(self) noexcept nogil:
        if not nap(&self.pause):
            Source.idle(self)

    def origins(self):
        if self.packets.marks is None or not len(self.packets):
            return self.packets.files, None
        self.marks, self.marked = self.packets.marks, True
        if self.arena is not None:
            return self.packets.files, self.arena
        cdef Memory marks = Memory(8 * len(self.packets))
        memcpy(marks.base, &self.marks[0], 8 * len(self.packets))
        return self.packets.files, marks

    def regions(self):
        lent = [] if self.descriptors is None else [self.descriptors.memory.region]
        return [(self.memory if self.arena is None else self.arena).region, *lent]

    def progress(self):
        return None if self.endless else (self.done, self.count)


def immutable_sets(inputs):
    """The `PacketSet`s whose own bytes these open ports lend.

    Nothing writes to their memory again, in this run or after it, so a sink may send it zero-copy.
    """
    sources = [each for port in inputs for each in port.sources if isinstance(each, ReplaySource)]
    return [each.packets for each in sources if (<ReplaySource>each).immutable]
