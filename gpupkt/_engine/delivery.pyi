import numpy as np
from numpy.typing import NDArray

from gpupkt._engine.copies import Copies
from gpupkt._engine.droplog import Notes
from gpupkt._engine.outlet import Outlet
from gpupkt._engine.port import Source

class Delivery:
    notes: Notes | None
    copies: Copies | None
    outlets: list[Outlet]
    packets: int
    bytes: int
    stopped: memoryview
    def __init__(self, source: Source, outlets: list[Outlet], stages: int, batch_size: int) -> None: ...
    def counts(self, names: int) -> tuple[int, int, NDArray[np.uint64]]: ...
