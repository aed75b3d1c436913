from collections.abc import Iterable

from gpupkt._engine.port import Source
from gpupkt._ports.base import Port, Use
from gpupkt._ports.memory.packet_set import PacketSet

class ReplaySource(Source):
    def __init__(
        self, packets: PacketSet, count: int | None, use: Use, delay: int = 0, waits: bool = False
    ) -> None: ...

def immutable_sets(inputs: Iterable[Port]) -> list[PacketSet]: ...
