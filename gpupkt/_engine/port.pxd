cimport cython
from libc.stdint cimport int64_t, uint32_t

from gpupkt._engine.batch cimport Batch, BatchStorage

cdef enum:
    END = -2  # from Source.receive: no packet will ever come again
    REFUSED = -2  # from Sink.send: the packet at `first` can never be sent; `refusal` says why


cdef class Source:
    cdef readonly bint live  # packets are lost, not held, while nobody receives
    cdef readonly bint mbufs  # handles are rte_mbuf pointers
    cdef readonly bint on_gpu  # some of the packets' bytes are in GPU memory, which the core cannot read
    cdef readonly bint read_only  # it lends bytes that it needs again, as `Use.may_lend_read_only` lets it
    cdef readonly BatchStorage descriptors  # those that it lends, or None; see `lend_descriptors`
    cdef bint repeats  # it will lend some of those again
    cdef uint32_t longest  # of their lengths and wire lengths
    cdef public bint fills_mbufs  # a driver writes those on the worker's own core, as it receives them
    cdef readonly long lendable  # the most packets that may be out at once; 0 for no fixed limit

    cdef int receive(self, Batch* batch, int limit) except -1 nogil
    cdef int release(self, Batch* batch) except -1 nogil
    cdef void idle(self) noexcept nogil
    cdef bint is_on_host(self) noexcept nogil
    cdef int64_t latest_time(self, Batch* batch) noexcept nogil

    # Only a source of mbufs needs these, and `describe` one that is `on_gpu`.
    cdef void measure(self, Batch* batch) noexcept nogil
    cdef int describe(self, Batch* batch) except -1 nogil
    cdef bint unshare(self, Batch* batch, int index) noexcept nogil


cdef class Sink:
    cdef readonly bint live  # a full sink may stay full, so the engine drops rather than waits for ever
    cdef readonly bint mbufs  # it sends a batch of mbufs as it is, and then owns those that it took
    cdef readonly list reasons  # the drop reasons of refused packets
    cdef int refusal  # an index into `reasons`
    cdef cython.pythread_type_lock lock  # held by the worker that is sending

    cdef int send(self, Batch* batch, int first) except -1 nogil
    cdef int flush(self) except -1 nogil
