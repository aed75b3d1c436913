"""Shares a row of capture files among workers, a chunk of bytes at a time.

A worker reads its chunk, guesses where the first record starts, and walks on from there with a scout: a copy
of the file's reader that takes only what changes no state. Then, in the chunks' order, it comes to the reader
itself. If that stands at the guess, the walk was right, and the reader jumps past it. Whatever is left of the
chunk the reader reads in its usual way, so a guess decides only the speed, and every message is the reader's.
"""

from contextlib import suppress

cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from gpupkt._engine.batch cimport Batch, BatchStorage, sub_batch
from gpupkt._engine.clock cimport monotonic_ns
from gpupkt._engine.memory cimport Memory
from gpupkt._engine.order cimport READ, Order, OrderedSource
from gpupkt._engine.port cimport END
from gpupkt._ports.capture.annotations cimport move_trailer
from gpupkt._ports.capture.formats cimport MAX_RECORD, PCAP_RECORD_HEADER
from gpupkt._ports.capture.read_buffer cimport BYTES_A_PACKET, ReadBuffer
from gpupkt._ports.capture.reader cimport CaptureReader
from gpupkt._ports.poll cimport POLLIN, ready

cdef enum:
    OVERLAP = 2048  # what is read past a chunk at once, since its last record ends there


cdef struct Ticket:
    int64_t number  # its place in the order
    int64_t file
    uint64_t start, end  # the chunk has the records that start from one offset, and before the other


cdef class Chunks:
    """What the sources of a `FileSet` share. All but the tickets belongs to whoever has the turn to read."""

    cdef object file_set, error
    cdef Order order
    cdef size_t size
    cdef cython.pythread_type_lock lock
    cdef Ticket coming
    cdef CaptureReader reader  # of the present file
    cdef CaptureReader model  # what scouts are copied from, under the GIL; or None
    cdef int64_t model_file, models  # its file, and how many there have been
    cdef int64_t packets, file_first  # that have been numbered, and of those the ones before that file
    cdef bint ended
    cdef int sources  # that have not ended
    cdef readonly int64_t scouted  # the packets of right guesses

    def __init__(self, file_set, Order order, size_t size):
        assert size > 0
        self.file_set, self.order, self.size = file_set, order, size
        file_set.rewind()
        self.open_next()

    cdef Ticket take_ticket(self) noexcept nogil:
        self.lock.acquire()
        cdef Ticket ticket = self.coming
        self.coming = Ticket(ticket.number + 1, ticket.file, ticket.end, ticket.end + self.size)
        self.lock.release()
        return ticket

    cdef int open_next(self) except -1:
        """The tickets that are out become void."""
        self.reader = self.file_set.take()
        self.ended, self.file_first = self.reader is None, self.packets
        cdef int64_t file = self.file_set.taken - 1
        self.renew_model(file)
        self.lock.acquire()
        self.coming = Ticket(self.coming.number, file, 0, self.size)
        self.lock.release()
        return 0

    cdef void renew_model(self, int64_t file) noexcept with gil:
        self.model = None
        if not (self.ended or self.reader.buffer.may_block):
            try:
                self.model = self.reader.scout(self.reader.buffer)
            except MemoryError as error:
                self.error, self.ended = error, True
        self.model_file, self.models = file, self.models + 1

    cdef void change_files(self) noexcept with gil:
        try:
            self.file_set.put_away(self.reader)
            self.open_next()
        except Exception as error:
            self.error, self.ended = error, True

    cdef int leave(self) except -1 with gil:
        """An error stops the run, so it waits until every packet before it has been sent."""
        self.sources -= 1
        if self.error and not self.sources:
            raise self.error
        return 0


cdef class Chunk:
    """A worker's memory for one chunk after another."""

    cdef Chunks chunks
    cdef Ticket ticket
    cdef int64_t guess  # the offset of its first record, if `found` is to be right; or -1
    cdef BatchStorage found  # its packets
    cdef ReadBuffer buffer  # its bytes
    cdef Memory copies  # the packets that the file's reader gave
    cdef CaptureReader scout
    cdef int64_t scout_file, model  # the file, or -1; and the number of the model that it is a copy of

    def __init__(self, Chunks chunks, bint is_pinned):
        self.chunks, self.scout_file = chunks, -1
        self.found = BatchStorage(chunks.size // PCAP_RECORD_HEADER + 2)  # no record is smaller
        self.copies = Memory(chunks.size + MAX_RECORD + OVERLAP)
        self.buffer = ReadBuffer(-1, False, b"", self.copies.size // BYTES_A_PACKET + 1, not is_pinned)

    cdef void read(self) noexcept nogil:
        """Takes the next ticket, which later ones wait for, and does all that needs no turn."""
        self.ticket, self.found.batch.count = self.chunks.take_ticket(), 0
        if self.model != self.chunks.models:
            self.renew_scout()
        self.guess = self.walk(self.ticket) if self.ticket.file == self.scout_file else -1

    cdef void renew_scout(self) noexcept with gil:
        cdef CaptureReader model = self.chunks.model
        cdef int64_t file = self.chunks.model_file
        self.model, self.scout_file = self.chunks.models, -1
        with suppress(MemoryError):  # the file's reader needs no scout
            if model is not None:
                self.scout, self.scout_file = model.scout(self.buffer), file

    cdef int64_t walk(self, Ticket ticket) noexcept nogil:
        """Finds the chunk's packets if its first record is at the offset that this returns, unless -1."""
        cdef Batch* found = &self.found.batch
        cdef size_t size = ticket.end - ticket.start
        self.buffer.clear(ticket.start)
        self.buffer.read_at(size + OVERLAP)
        if not self.scout.guess(size):
            return -1
        cdef int64_t guess = self.buffer.offset()
        cdef size_t end = self.buffer.end
        self.buffer.end, self.scout.damaged = min(size, end), False
        self.scout.parse(found, self.found.capacity)
        self.buffer.end = end
        while self.buffer.start < size and not self.scout.damaged:  # the record that crosses the end
            self.scout.need = 0
            self.scout.parse(found, found.count + 1)
            if self.buffer.start < size and not (self.scout.need and self.buffer.read_at(self.scout.need)):
                break
        return -1 if self.scout.damaged else guess

    cdef void settle(self) noexcept nogil:
        """In its turn: makes `found` the chunk's true packets."""
        cdef Batch* found = &self.found.batch
        cdef int allowed = self.chunks.order.control.reserve(self.found.capacity)
        cdef uint64_t version = self.chunks.reader.version
        if self.guess >= 0 and self.scout.version == version and self.chunks.reader.stands_at(self.guess):
            found.count = min(found.count, allowed)
            self.chunks.reader.buffer.seek(self.buffer.offset())
            self.chunks.scouted += found.count
        else:
            found.count = 0
        found.annotated = self.chunks.reader.annotates
        cdef bint exhausted = self.read_on(self.ticket.end, allowed)
        self.chunks.order.control.commit(allowed, found.count)
        self.chunks.packets += found.count
        if exhausted:
            self.chunks.change_files()
        elif self.chunks.reader.version != version:
            self.chunks.renew_model(self.ticket.file)

    cdef bint read_on(self, uint64_t end, int allowed) noexcept nogil:
        """Copies the reader's packets up to an offset. Returns whether it has found their end."""
        cdef Batch* found = &self.found.batch
        cdef uint8_t* copy = self.copies.base
        cdef int i
        while found.count < allowed and self.chunks.reader.buffer.offset() < end:
            i = found.count
            self.chunks.reader.advance(found, i + 1)
            if found.count > i:
                found.data[i] = <uint8_t*>memcpy(copy, found.data[i], found.length[i])
                copy += found.length[i]
                if found.annotated:
                    move_trailer(found.annotation + i, copy)
                    copy += found.annotation[i].trailer_size
                self.chunks.reader.buffer.returned = found.handle[i]
            elif self.chunks.reader.exhausted():
                return True
            elif self.chunks.order.control.stopping(monotonic_ns()):
                break
            else:
                ready(self.chunks.reader.buffer.fd, POLLIN, 1)
        return False


cdef class ChunkSource(OrderedSource):
    """One worker's chunks. If it `reads_ahead`, it reads the next while a GPU has the last."""

    cdef readonly Chunks chunks
    cdef list owned
    cdef PyObject* chunk
    cdef PyObject* spare  # the same, unless it reads ahead
    cdef bint is_spare_read
    cdef int lent  # of the chunk's packets

    def __init__(self, Chunks chunks, bint reads_ahead):
        super().__init__(chunks.order)
        self.chunks, self.owned = chunks, [Chunk(chunks, reads_ahead) for _ in range(1 + reads_ahead)]
        self.chunk, self.spare = <PyObject*>self.owned[0], <PyObject*>self.owned[reads_ahead]
        chunks.sources += 1

    cdef inline Batch* found(self) noexcept nogil:
        return &(<Chunk>self.chunk).found.batch

    cdef int receive(self, Batch* batch, int limit) except -1 nogil:
        if batch.count:
            return 0
        while self.lent == self.found().count:
            if not self.next_chunk():
                self.chunks.leave()
                return END
        cdef int count = min(limit, self.found().count - self.lent)
        cdef Batch part = sub_batch(self.found(), self.lent, self.lent + count)
        memcpy(batch.data, part.data, count * sizeof(part.data[0]))
        memcpy(batch.length, part.length, count * sizeof(part.length[0]))
        memcpy(batch.wire_length, part.wire_length, count * sizeof(part.wire_length[0]))
        memcpy(batch.time, part.time, count * sizeof(part.time[0]))
        memcpy(batch.link_type, part.link_type, count * sizeof(part.link_type[0]))
        batch.annotated, batch.annotation = part.annotated, part.annotation  # they last as long as the bytes
        self.first, self.end = self.end, self.end + count
        self.lent += count
        batch.count = count
        return count

    cdef void read_ahead(self) noexcept nogil:
        if self.spare != self.chunk and self.lent == self.found().count:
            (<Chunk>self.spare).read()
            self.is_spare_read = True

    cdef bint next_chunk(self) noexcept nogil:
        """Returns False at the input's end. A chunk may have no packet."""
        if self.is_spare_read:
            self.chunk, self.spare = self.spare, self.chunk
        else:
            (<Chunk>self.chunk).read()
        self.lent, self.is_spare_read = 0, False
        cdef Ticket ticket = (<Chunk>self.chunk).ticket
        while not self.order.wait(READ, ticket.number):
            if self.order.is_abandoned():  # perhaps by a worker that had read ahead
                self.found().count = 0
                return False
        self.chunks.ended |= self.order.control.stopping(monotonic_ns())
        cdef bint more = not self.chunks.ended
        if more and ticket.file == self.chunks.coming.file:
            self.end, self.file = self.chunks.packets, ticket.file
            self.file_first = self.chunks.file_first
            (<Chunk>self.chunk).settle()
        else:
            self.found().count = 0
        self.order.call(READ, ticket.number + 1)
        return more

    def regions(self):
        cdef Chunk chunk
        return [each.region for chunk in self.owned for each in (chunk.buffer.memory, chunk.copies)]

    def origins(self):
        return [file.path for file in self.chunks.file_set.files], None

    def progress(self):
        return self.chunks.file_set.progress()
