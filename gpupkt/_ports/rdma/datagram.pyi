from gpupkt._engine.port import Sink
from gpupkt._ports.rdma.buffers import Buffers
from gpupkt._ports.rdma.source import VerbsSource
from gpupkt.ibverbs import Destination, MemoryRegion, QueuePair

def slot_size(longest: int, raw: bool) -> int: ...

class DatagramSource(VerbsSource):
    def __init__(self, pair: QueuePair, buffers: Buffers, region: MemoryRegion, longest: int) -> None: ...
    def abandon(self) -> None: ...

class DatagramSink(Sink):
    def __init__(
        self,
        pair: QueuePair,
        region: MemoryRegion,
        longest: int,
        destination: Destination | None,
        name: str,
        warnings: list[str],
    ) -> None: ...
