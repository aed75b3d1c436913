from collections.abc import Iterable

from gpupkt.dpdk._channel import Channel
from gpupkt.dpdk._devargs import Devargs
from gpupkt.dpdk._mbuf import Mbuf
from gpupkt.dpdk._mempool import Mempool
from gpupkt.dpdk._ring import Ring

MIN_DESCRIPTORS: int
DEFAULT_DESCRIPTORS: int
MAX_DESCRIPTORS: int
MIN_MTU: int
DEFAULT_MTU: int
MAX_MTU: int
MIN_DATA_ROOM: int
SPARE_MBUFS: int

def find_port(name: str) -> EthernetPort | None: ...
def make_transient(port: EthernetPort) -> None: ...

class EthernetPort(Channel):
    _devargs: Devargs
    _tx_descriptors: int
    _reserve: int
    def __init__(
        self,
        devargs: str,
        *,
        pool: Mempool | None = None,
        descriptors: int = 1024,
        mtu: int = 1500,
        promiscuous: bool = True,
    ) -> None: ...
    @staticmethod
    def from_rings(name: str, receive: Ring, send: Ring | None = None) -> EthernetPort: ...
    @property
    def driver(self) -> str: ...
    @property
    def pool(self) -> Mempool: ...
    @property
    def mac(self) -> str: ...
    @property
    def link_up(self) -> bool: ...
    def receive(self, limit: int = 32) -> list[Mbuf]: ...
    def send(self, mbufs: Iterable[Mbuf]) -> int: ...
    def stats(self) -> dict[str, int]: ...
    def _prime(self) -> None: ...
    def _stats(self) -> dict[str, int]: ...
