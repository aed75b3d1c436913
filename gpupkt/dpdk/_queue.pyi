from gpupkt.dpdk._channel import Channel
from gpupkt.dpdk._mempool import Mempool

class Queue(Channel):
    pool: Mempool
    reserve: int
    def prime(self) -> None: ...
