from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from gpupkt._engine.hook import BatchHook
from gpupkt._engine.run_control import RunControl

class Capacity:
    size: int
    uncounted: int
    def __init__(self, size: int, count: NDArray[np.int64]) -> None: ...
    def counted(self, packets: int) -> None: ...

class CapacityHook(BatchHook):
    def __init__(
        self,
        capacities: list[Capacity],
        enlarge: Callable[[int, int], None],
        control: RunControl,
        slots: int,
        most: int,
        on_gpu: bool,
    ) -> None: ...
    def close(self) -> None: ...
