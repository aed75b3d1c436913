from gpupkt.dpdk._resource cimport Resource
from gpupkt.dpdk._rte cimport rte_mempool


cdef class Mempool(Resource):
    cdef rte_mempool* pointer  # it outlives `close` until every mbuf is back
    cdef readonly unsigned size
    cdef readonly unsigned data_room


cdef free_retired_pools()
