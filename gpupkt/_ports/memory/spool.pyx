"""A queue of copied packets between two pipelines, which grows as it must and can be read ahead."""

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from gpupkt._engine.atomic cimport atomic_add, atomic_load, atomic_store
from gpupkt._engine.batch cimport Batch
from gpupkt._engine.port cimport END, Sink
from gpupkt._ports.memory.copying cimport CopyingSource

from gpupkt._packet.frames import LONGEST_MESSAGE

cdef size_t LONGEST = LONGEST_MESSAGE
cdef size_t BLOCK = 1 << 20


cdef struct Block:  # its records follow it
    Block* next
    size_t size, used


cdef struct Record:  # its bytes follow it
    int64_t time
    uint32_t length, wire_length
    uint16_t link_type
    uint16_t starts_block


cdef struct Cursor:
    Record* record  # the last that was read
    Block* block
    int64_t count


cdef inline size_t footprint(size_t length) noexcept nogil:
    return sizeof(Record) + (length + 7) // 8 * 8


cdef inline Record* advance(Cursor* cursor) noexcept nogil:
    """There must be another record."""
    cdef Record* record = NULL
    if cursor.record:
        record = <Record*>(<uint8_t*>cursor.record + footprint(cursor.record.length))
    if not record or record.starts_block:
        cursor.block = cursor.block.next
        record = <Record*>(cursor.block + 1)
    cursor.record, cursor.count = record, cursor.count + 1
    return record


cdef class Spool(Sink):
    """It is full while it holds `limit` bytes. Once it is `closed`, it only counts what it is given."""

    cdef Block* first
    cdef Block* last
    cdef Cursor ahead
    cdef int64_t stored, held, ended
    cdef public int64_t limit
    cdef public bint closed
    cdef readonly int64_t refused

    def __init__(self, int64_t limit):
        self.limit = limit
        self.first = self.last = self.ahead.block = <Block*>malloc(sizeof(Block))
        if not self.first:
            raise MemoryError
        self.first[0] = Block(NULL, 0, 0)

    def __dealloc__(self):
        self.free_until(NULL)

    cdef int send(self, Batch* batch, int first) except -1 nogil:
        cdef Record* record
        cdef int i = first
        if self.closed:
            self.refused += batch.count - first
            return batch.count - first
        while i < batch.count and not self.full():
            record = self.take(footprint(batch.length[i]))
            record[0] = Record(batch.time[i], batch.length[i], batch.wire_length[i], batch.link_type[i], 0)
            memcpy(record + 1, batch.data[i], record.length)
            i += 1
        atomic_add(&self.stored, i - first)
        return i - first

    cdef bint full(self) noexcept nogil:
        """The last block is never freed, so `held` leaves it out."""
        return atomic_load(&self.held) >= atomic_load(&self.limit)

    cdef Record* take(self, size_t size) except NULL nogil:
        """Each block keeps room for a record that leads to the next."""
        cdef Block* block = self.last
        cdef size_t room = max(size + sizeof(Record), BLOCK)
        if block.used + size + sizeof(Record) > block.size:
            block = <Block*>malloc(sizeof(Block) + room)
            if not block:
                with gil:
                    raise MemoryError
            block[0] = Block(NULL, room, 0)
            if self.last.size:
                (<Record*>(<uint8_t*>(self.last + 1) + self.last.used)).starts_block = True
            atomic_add(&self.held, self.last.size)
            self.last.next = block
            self.last = block
        block.used += size
        return <Record*>(<uint8_t*>(block + 1) + block.used - size)

    cdef void free_until(self, Block* kept) noexcept nogil:
        cdef Block* block
        while self.first != kept:
            block, self.first = self.first, self.first.next
            atomic_add(&self.held, -<int64_t>block.size)
            free(block)

    def end(self):
        atomic_store(&self.ended, True)

    @property
    def is_full(self):
        return self.full()

    def read_ahead(self, bint keep):
        """The next packet's bytes, time and link type, or None if it has not come. Only before a source."""
        if self.ahead.count == atomic_load(&self.stored):
            return None
        cdef Record* record = advance(&self.ahead)
        if not keep:
            self.free_until(self.ahead.block)
        return (<char*>(record + 1))[:record.length], record.time, record.link_type


cdef class SpoolSource(CopyingSource):
    cdef Spool spool
    cdef Cursor cursor
    cdef object feeder
    cdef readonly bint relays_live

    def __init__(self, Spool spool, feeder):
        super().__init__()
        self.spool, self.feeder = spool, feeder
        self.cursor.block, self.relays_live = spool.first, feeder.is_live

    cdef int receive(self, Batch* batch, int limit) except -1 nogil:
        cdef bint ended = atomic_load(&self.spool.ended)
        cdef int taken = 0, ready = min(atomic_load(&self.spool.stored) - self.cursor.count, limit)
        cdef Cursor cursor = self.cursor
        cdef Record* record
        if ended and not ready:
            with gil:
                self.feeder.check()
            return END
        while taken < ready:
            record = advance(&cursor)
            if not self.lend_copy(
                batch, <uint8_t*>(record + 1), min(<size_t>record.length, LONGEST), record.wire_length,
                record.time, record.link_type,
            ):
                break
            self.cursor, taken = cursor, taken + 1
        self.spool.free_until(self.cursor.block)
        return taken

    def missed(self):
        unread = self.spool.stored - self.cursor.count + self.spool.refused
        return self.feeder.missed(unread)
