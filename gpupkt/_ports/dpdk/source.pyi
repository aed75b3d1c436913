from gpupkt._engine.port import Source
from gpupkt._ports.base import MbufLayout
from gpupkt._ports.dpdk.supply import Supply
from gpupkt.dpdk._channel import Channel
from gpupkt.dpdk._ethernet import EthernetPort

LAYOUT: MbufLayout

class MbufSource(Source):
    def __init__(self, channel: Channel, supply: Supply, lendable: int) -> None: ...

class DeviceSource(MbufSource):
    def __init__(self, device: EthernetPort, supply: Supply, lendable: int) -> None: ...
    def restart_count(self) -> None: ...

class CaptureSource(DeviceSource):
    def __init__(self, device: EthernetPort, supply: Supply, lendable: int, warnings: list[str]) -> None: ...
