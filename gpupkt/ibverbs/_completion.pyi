from gpupkt.ibverbs._device import Device
from gpupkt.ibverbs._handle import Handle
from gpupkt.ibverbs._records import Completion

class CompletionQueue(Handle):
    device: Device
    size: int
    def __init__(self, device: Device, size: int = 256) -> None: ...
    def poll(self, limit: int = 64, timeout: float | None = 0) -> list[Completion]: ...
