cimport cython

from gpupkt._engine.batch cimport Batch
from gpupkt._engine.hook cimport BatchHook

# The rows of `Launch.headroom`. Each has an address for every packet.
cdef enum:
    FLOOR  # the bounds within which the packet may grow, unless an mbuf or `Launch.data_room` gives them
    CEILING
    SPARE  # where its next clone goes
    SPARE_END
    SPARE_START
    ROWS


@cython.final
cdef class Headroom(BatchHook):
    cdef object register_memory
    cdef list owned
    cdef size_t[::1] rows, blocks, sizes
    cdef size_t[::1] own  # by slot: its `BatchStorage.own`
    cdef unsigned char[::1] unmoved  # by slot: the GPU is to copy the batch's packets
    cdef int capacity
    cdef bint resizes, moves
    cdef size_t margin, clones, grown, data_room, untruncated, staging_bytes

    cdef int enlarge(self, int slot, size_t size) except -1
    cdef size_t room_for(self, size_t length) noexcept nogil
    cdef size_t buffer_size(self, size_t length) noexcept nogil
    cdef size_t clone_space(self, size_t length) noexcept nogil
    cdef size_t longest(self, Batch* batch, int i) noexcept nogil
    cdef bint fits_gpu(self, Batch* batch) noexcept nogil
    cdef void take_descriptors(self, int slot, Batch* batch) noexcept nogil
    cdef void take_sizes(self, int slot, Batch* batch) noexcept nogil
    cdef int move(self, int slot, Batch* batch) except -1 nogil
