from gpupkt.dpdk._channel cimport Channel
from gpupkt.dpdk._rte cimport rte_ring


cdef class Ring(Channel):
    cdef rte_ring* pointer
    cdef bint foreign  # other code made it, and will free it
    cdef readonly unsigned capacity

    cdef wrap(self, str name, rte_ring* pointer)
