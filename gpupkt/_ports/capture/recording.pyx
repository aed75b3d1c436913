"""Plays packets that were all read into memory before the run."""

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport free, realloc
from libc.string cimport memcpy

from gpupkt._engine.batch cimport Batch, BatchStorage
from gpupkt._engine.port cimport END, Source
from gpupkt._ports.capture.tape cimport Tape

cdef struct Entry:  # the packet's bytes follow it
    int64_t time
    uint64_t mark
    uint32_t length
    uint32_t wire_length
    uint16_t link_type


cdef inline size_t entry_size(uint32_t length) noexcept nogil:
    return (sizeof(Entry) + length + 7) & ~<size_t>7


cdef class Recording(Tape):
    cdef uint8_t* store
    cdef size_t size, capacity, at

    def __dealloc__(self):
        free(self.store)

    def record(self, Source source, size_t most):
        """Reads `source` to its end. Raises MemoryError if that would take more than `most` bytes."""
        cdef BatchStorage storage = BatchStorage(256)
        cdef Batch* batch = &storage.batch
        cdef int got = 0, i
        cdef uint64_t mark = 0
        self.names, marks = source.origins()
        while got != END:
            PyErr_CheckSignals()
            batch.count = 0
            with nogil:
                got = source.receive(batch, storage.capacity)
                if got == 0:
                    source.idle()
            for i in range(batch.count):
                mark = mark + 1 if marks is None else (<Tape>source).mark_at(batch.handle[i])[0]
                self.add(batch, i, mark, most)
            if batch.count:
                source.release(batch)

    cdef int add(self, Batch* batch, int i, uint64_t mark, size_t most) except -1:
        cdef size_t end = self.size + entry_size(batch.length[i])
        cdef void* grown
        if end > self.capacity:
            grown = realloc(self.store, min(2 * end, most)) if end <= most else NULL
            if not grown:
                raise MemoryError
            self.store, self.capacity = <uint8_t*>grown, min(2 * end, most)
        cdef Entry* entry = <Entry*>(self.store + self.size)
        entry[0] = Entry(batch.time[i], mark, batch.length[i], batch.wire_length[i], batch.link_type[i])
        memcpy(entry + 1, batch.data[i], entry.length)
        self.size = end
        return 0

    cdef int receive(self, Batch* batch, int limit) except -1 nogil:
        cdef int before = batch.count
        cdef Entry* entry
        while not self.ended and batch.count - before < limit:
            if self.at == self.size:
                self.at = 0
                self.next_pass()
                continue
            entry = <Entry*>(self.store + self.at)
            if not self.lend(
                batch, <uint8_t*>(entry + 1), entry.length, entry.wire_length, entry.time, entry.link_type,
                entry.mark,
            ):
                break
            self.at += entry_size(entry.length)
        return END if self.ended and batch.count == before else batch.count - before

    def progress(self):
        return self.overall(self.at, self.size)
