"""About how much host memory mbufs are spread over."""

from gpupkt.dpdk._mempool import Mempool
from gpupkt.dpdk._placement import Placement

HEADER = 192  # the pool's own, and the rte_mbuf
HEADROOM = 128


def bytes_each(data_room: int, placement: Placement) -> int:
    """For one of a pool's mbufs, with its first segment if it is split."""
    size = _spacing(HEADER if placement.on_gpu else HEADER + HEADROOM + data_room)
    return size + (_spacing(HEADER + HEADROOM + placement.split) if placement.split else 0)


def pool_bytes(pool: Mempool) -> int:
    return pool.size * bytes_each(pool.data_room, pool._placement)


def _spacing(size: int) -> int:
    return size + -size % 64
