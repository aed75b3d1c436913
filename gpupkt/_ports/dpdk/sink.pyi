from gpupkt._engine.port import Sink
from gpupkt._ports.dpdk.supply import Supply
from gpupkt.dpdk._channel import Channel

class MbufSink(Sink):
    def __init__(self, channel: Channel, supply: Supply, live: bool, warnings: list[str]) -> None: ...
