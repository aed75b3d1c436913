from gpupkt._engine.batch import BatchStorage
from gpupkt._engine.memory import Memory

FRAME_BITS: int

class Source:
    live: bool
    mbufs: bool
    on_gpu: bool
    read_only: bool
    descriptors: BatchStorage | None
    fills_mbufs: bool
    lendable: int
    def lend_descriptors(self, batch_size: int) -> None: ...
    def regions(self) -> list[tuple[int, int]]: ...
    def gpu_regions(self) -> list[tuple[int, int]]: ...
    def origins(self) -> tuple[list[str], Memory | None]: ...
    def missed(self) -> int: ...
    def progress(self) -> tuple[int, int] | None: ...

class Sink:
    live: bool
    mbufs: bool
    reasons: list[str]
    def unsent(self) -> tuple[int, int]: ...
