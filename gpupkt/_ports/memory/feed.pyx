"""A source of packets that Python code makes during the run, many at a time."""

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t

from gpupkt._engine.batch cimport Batch
from gpupkt._engine.port cimport END
from gpupkt._ports.memory.copying cimport CopyingSource


cdef class FeedSource(CopyingSource):
    """Lends copies of the packets in `chunks`, an iterator of `Rows`. It may yield None for "not yet"."""

    cdef object chunks
    cdef const uint8_t[:, ::1] data
    cdef const uint32_t[::1] length
    cdef const uint32_t[::1] wire_length
    cdef const int64_t[::1] time
    cdef const uint16_t[::1] link_type
    cdef Py_ssize_t index, count
    cdef readonly int64_t done  # packets lent so far
    cdef int64_t total

    def __init__(self, chunks, total=None):
        super().__init__()
        self.chunks, self.total = chunks, -1 if total is None else total

    cdef int receive(self, Batch* batch, int limit) except -1 nogil:
        cdef int found, taken = 0
        cdef Py_ssize_t i
        if self.done == self.total:
            return END
        if self.index == self.count:
            with gil:
                found = self.refill()
            if found <= 0:
                return found
        while taken < limit and self.index < self.count and self.done != self.total:
            i = self.index
            if not self.lend_copy(
                batch, &self.data[i, 0], self.length[i], self.wire_length[i], self.time[i], self.link_type[i]
            ):
                break
            self.index, self.done, taken = i + 1, self.done + 1, taken + 1
        return taken

    cdef int refill(self) except -1:
        """1 if there are new rows, 0 if not yet, or END."""
        rows = next(self.chunks, END)
        if rows is None or isinstance(rows, int):
            return rows or 0
        self.data, self.length, self.wire_length, self.time, self.link_type = rows
        self.index, self.count = 0, len(rows.length)
        return 1

    def progress(self):
        return None if self.total < 0 else (self.done, self.total)
