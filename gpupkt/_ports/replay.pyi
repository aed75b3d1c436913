from gpupkt._engine.port import Source
from gpupkt._ports.packet_set import PacketSet

class ReplaySource(Source):
    def __init__(self, packets: PacketSet, count: int | None, writes: bool, in_flight: int) -> None: ...
