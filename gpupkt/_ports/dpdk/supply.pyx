"""The mbufs that a port copies packets into."""

cimport cython
from libc.stdint cimport UINT32_MAX

from gpupkt._errors import Error
from gpupkt.dpdk._eal import control

from gpupkt.dpdk._chain cimport fill
from gpupkt.dpdk._mempool cimport Mempool
from gpupkt.dpdk._rte cimport (
    rte_mempool_in_use_count, rte_pktmbuf_alloc, rte_pktmbuf_alloc_bulk, rte_pktmbuf_copy, rte_pktmbuf_free,
)

cdef enum:
    FIRST_POOL_BYTES = 2 << 20
    LARGEST_POOL_BYTES = 64 << 20
    MBUF_OVERHEAD = 320


@cython.final
cdef class Supply:
    """Pools that are added as they are needed, each larger than the last.

    How many copies wait downstream cannot be known beforehand. A fixed pool would either stall or be so
    large that cycling through it defeats the caches.
    """

    def __init__(self, unsigned data_room):
        self.data_room = data_room
        self.owned = []

    def close(self):
        self.count, self.exhausted = 0, True
        while self.owned:
            pool = self.owned.pop()
            pool._let_go()
            pool.close()

    def add_pool(self):
        cdef size_t size = min(<size_t>FIRST_POOL_BYTES << self.count, <size_t>LARGEST_POOL_BYTES)
        cdef Mempool pool
        with control:
            pool = Mempool(size // (self.data_room + MBUF_OVERHEAD), self.data_room)
        pool._hold()  # EAL.close must not free it under a worker
        self.owned.append(pool)
        self.pools[self.count] = pool.pointer
        self.count += 1
        self.exhausted = self.count == MOST_POOLS

    cdef bint grow(self) noexcept nogil:
        if self.exhausted:
            return False
        with gil:
            try:
                self.add_pool()
            except Error as problem:
                self.shortage, self.exhausted = problem, True
                return False
        return True

    cdef bint fresh(self, rte_mbuf** mbufs, unsigned count) noexcept nogil:
        """Takes `count` empty mbufs from the first pool that has them."""
        cdef int i = 0
        while i < self.count or self.grow():
            if rte_pktmbuf_alloc_bulk(self.pools[i], mbufs, count) == 0:
                return True
            i += 1
        return False

    cdef rte_mbuf* packet(self, const uint8_t* data, uint32_t length) noexcept nogil:
        """An mbuf or a chain with a copy of the bytes, or NULL."""
        cdef int i = 0
        cdef rte_mbuf* head
        while i < self.count or self.grow():
            head = rte_pktmbuf_alloc(self.pools[i])
            if head and fill(head, data, length):
                return head
            rte_pktmbuf_free(head)
            i += 1
        return NULL

    cdef rte_mbuf* copy(self, const rte_mbuf* original) noexcept nogil:
        """A copy of an mbuf's bytes and metadata, or NULL."""
        cdef int i = 0
        cdef rte_mbuf* head
        while i < self.count or self.grow():
            head = rte_pktmbuf_copy(original, self.pools[i], 0, UINT32_MAX)
            if head:
                return head
            i += 1
        return NULL

    cdef bint any_out(self) noexcept nogil:
        """Whether waiting can bring mbufs back."""
        cdef int i
        for i in range(self.count):
            if rte_mempool_in_use_count(self.pools[i]):
                return True
        return False
