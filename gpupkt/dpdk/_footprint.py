"""About how much host memory mbufs are spread over. EAL must be running."""

import mmap

from gpupkt.dpdk._mempool import Mempool
from gpupkt.dpdk._placement import Placement
from gpupkt.dpdk._runtime import has_huge_pages

HEADER = 192  # the pool's own, and the rte_mbuf
HEADROOM = 128


def bytes_each(data_room: int, placement: Placement) -> int:
    """For one of a pool's mbufs, with its first segment if it is split."""
    size = _spacing(HEADER if placement.on_gpu else HEADER + HEADROOM + data_room)
    return size + (_spacing(HEADER + HEADROOM + placement.split) if placement.split else 0)


def pool_bytes(pool: Mempool) -> int:
    return pool.size * bytes_each(pool.data_room, pool._placement)


def _spacing(size: int) -> int:
    size += -size % 64
    if has_huge_pages() or size > mmap.PAGESIZE:
        return size
    return mmap.PAGESIZE // (mmap.PAGESIZE // size)  # DPDK lets none that fits a page lie across two
