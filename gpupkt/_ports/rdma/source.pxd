from libc.stdint cimport int64_t, uint8_t, uint64_t

from gpupkt._cuda.memory cimport GpuMemory
from gpupkt._engine.memory cimport Memory
from gpupkt._engine.port cimport Source
from gpupkt._ports.rdma.device_clock cimport DeviceClock
from gpupkt.ibverbs._completion cimport CompletionQueue

cdef enum:
    BURST = 64  # requests posted, or completions polled, in one call
    LONGEST_WAIT_MS = 4  # a completion ends it sooner


cdef class VerbsSource(Source):
    cdef object buffers
    cdef uint8_t* base
    cdef GpuMemory gpu
    cdef Memory mirror  # copies of bytes on the GPU, at the same offsets
    cdef int64_t last_arrival  # on the wall clock

    cdef void idle_on(self, CompletionQueue queue) noexcept nogil


cdef class QueueSource(VerbsSource):
    cdef DeviceClock clock  # None unless the device stamps packets
    cdef long lost  # they landed, but were never received
    cdef public long overflowed  # they found no buffer
    cdef public object failure  # raised once all that has landed is received
    cdef readonly bint ran_dry  # the device may at some time have had no buffer
    cdef uint64_t posted, ceiling  # buffers or strides: so far, and at the last poll

    cdef void note_poll(self, uint64_t filled) noexcept nogil
    cdef int nothing(self) except -1 nogil


cdef inline size_t whole_lines(size_t size) noexcept nogil:
    """The room that a message takes in a buffer. An empty one takes some too, so that it has an address."""
    return (size + 63 + (size == 0)) & ~<size_t>63
