from cpython.ref cimport PyObject
from libc.stdint cimport uint64_t

from gpupkt._engine.batch cimport TALLIES, Batch, BatchStorage, Tally
from gpupkt._engine.drop_log cimport DropLogger
from gpupkt._engine.port cimport Source


cdef class TxDispatch:
    cdef Source source
    cdef readonly list tx_queues
    cdef public DropLogger drop_logger  # if drops are logged
    cdef public bint in_step  # packets leave in their order even by different outputs
    cdef int outputs
    cdef size_t[::1] queue_pointers  # to use them without the GIL
    cdef bint discards  # no output looks at its packets, as with `null:`
    cdef Tally[TALLIES] tallies  # by their verdicts' hashes
    cdef int[::1] starts
    cdef BatchStorage by_output
    cdef BatchStorage unsent
    cdef readonly uint64_t packets
    cdef readonly uint64_t bytes
    cdef readonly uint64_t[:, ::1] verdict_counts  # packets and bytes, by the stage and reason of their end
    cdef uint64_t version  # a seqlock: odd while those three are changing

    cdef void count_inflight_as_aborted(self, Batch* batch, int code) noexcept nogil
    cdef int dispatch(self, Batch* batch, PyObject* hook) except -1 nogil
    cdef int discard(self, Batch* batch, Tally* tallies) except -1 nogil
    cdef void tally(self, Batch* batch, bint discarding) noexcept nogil
    cdef void count_all(self, Tally* tallies, bint discarding) noexcept nogil
    cdef void count(self, Tally* tally, bint discarding) noexcept nogil
    cdef void send_sorted(self, Batch* batch, PyObject* hook) noexcept nogil
    cdef void send_in_step(self, Batch* batch) noexcept nogil
    cdef bint needs_bytes(self, Batch* batch) noexcept nogil
    cdef bint has_given_up(self) noexcept nogil
    cdef void flush_queues(self, bint last) noexcept nogil
    cdef PyObject* tx_queue(self, int output) noexcept nogil
