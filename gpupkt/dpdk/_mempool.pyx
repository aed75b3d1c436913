"""A pool of mbufs."""

import itertools
import os

from libc.stdint cimport UINT16_MAX, uint8_t

from gpupkt._errors import InputError, RunError
from gpupkt.dpdk._eal import EAL
from gpupkt.dpdk._errors import failure, whole

from gpupkt.dpdk._chain cimport fill
from gpupkt.dpdk._mbuf cimport Mbuf, adopt, as_bytes
from gpupkt.dpdk._rte cimport (
    RTE_MBUF_MAX_NB_SEGS, RTE_PKTMBUF_HEADROOM, SOCKET_ID_ANY, rte_errno, rte_mempool_avail_count,
    rte_mempool_free, rte_mempool_in_use_count, rte_pktmbuf_alloc, rte_pktmbuf_pool_create,
)

MAX_SIZE = 1 << 26
MAX_DATA_ROOM = UINT16_MAX - RTE_PKTMBUF_HEADROOM
DEFAULT_DATA_ROOM = 2048

cdef object numbers = itertools.count()
cdef list retired = []  # closed pools with mbufs still out: in a ring, a device or a Python object


cdef free_retired_pools():
    cdef Mempool pool
    for pool in retired[:]:
        if pool.pointer and not rte_mempool_in_use_count(pool.pointer):
            rte_mempool_free(pool.pointer)
            pool.pointer = NULL
            retired.remove(pool)


cdef class Mempool(Resource):
    """`size` mbufs, each with `data_room` bytes for a packet after DPDK's usual headroom.

    Mbufs stay valid after the pool is closed or collected; its memory is freed once they are all back.
    """

    def __init__(self, size=4095, data_room=DEFAULT_DATA_ROOM):
        if self.size:
            raise TypeError("a Mempool is initialized once")
        self.size = whole("a pool's size", size, 1, MAX_SIZE)
        self.data_room = whole("a pool's data room", data_room, 1, MAX_DATA_ROOM)
        EAL()
        free_retired_pools()
        name = f"gpupkt{os.getpid():x}_{next(numbers):x}".encode()
        # It has no per-core caches, since only EAL's own threads could use them.
        self.pointer = rte_pktmbuf_pool_create(
            name, self.size, 0, 0, self.data_room + RTE_PKTMBUF_HEADROOM, SOCKET_ID_ANY
        )
        if not self.pointer:
            raise failure(rte_errno, f"create a pool of {self.size:,} mbufs of {self.data_room:,} bytes")
        self.opened()

    def __del__(self):
        self.close()

    cdef destroy(self):
        retired.append(self)
        free_retired_pools()

    def __repr__(self):
        return f"<Mempool of {self.size:,} mbufs of {self.data_room:,} bytes>"

    @property
    def available(self):
        """How many mbufs are in the pool."""
        return rte_mempool_avail_count(self.pointer) if self.pointer else self.size

    @property
    def in_use(self):
        """How many mbufs are out of the pool."""
        return self.size - self.available

    def alloc(self, data=b""):
        """An mbuf that holds a copy of `data`, as a chain if that is longer than `data_room`."""
        cdef bytes packet = as_bytes(data)
        self.check_open()
        if <size_t>len(packet) > <size_t>self.data_room * RTE_MBUF_MAX_NB_SEGS:
            raise InputError(f"{len(packet):,} bytes need more than {RTE_MBUF_MAX_NB_SEGS:,} segments")
        cdef Mbuf mbuf = adopt(rte_pktmbuf_alloc(self.pointer))
        if not mbuf.pointer or not fill(mbuf.pointer, <const uint8_t*>packet, len(packet)):
            mbuf.free()
            raise RunError(f"{self!r} has too few left for a packet of {len(packet):,} bytes")
        return mbuf

    def alloc_bulk(self, packets):
        """An mbuf for each item of `packets`, such as the rows of an array: all of them, or an error."""
        mbufs = []
        try:
            for packet in packets:
                mbufs.append(self.alloc(packet))
        except BaseException:
            mbufs.clear()
            raise
        return mbufs
