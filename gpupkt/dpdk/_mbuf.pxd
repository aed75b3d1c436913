from gpupkt.dpdk._rte cimport rte_mbuf


cdef class Mbuf:
    cdef rte_mbuf* pointer  # NULL once it is freed, sent or chained

    cdef rte_mbuf* get(self) except NULL
    cdef rte_mbuf* get_alone(self, str action) except NULL


cdef Mbuf adopt(rte_mbuf* pointer)
cdef bytes as_bytes(data)
