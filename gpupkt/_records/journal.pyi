import numpy as np
from numpy.typing import NDArray

from gpupkt._engine.control import Control
from gpupkt._engine.memory import Memory
from gpupkt._engine.port import Source
from gpupkt._engine.tap import Tap
from gpupkt._records.queue import RowQueue

class Journal(Tap):
    lost: NDArray[np.int64]
    def __init__(
        self,
        source: Source,
        marks: Memory | None,
        control: Control,
        blocks: list[Memory],
        capacity: int,
        queues: dict[int, tuple[RowQueue, NDArray[np.int64]]],
        input: int,
        stages: int,
    ) -> None: ...
