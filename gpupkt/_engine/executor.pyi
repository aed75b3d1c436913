from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from gpupkt._engine.batch import BatchStorage
from gpupkt._engine.mbuf_reader import MbufReader
from gpupkt._engine.order import OrderedSource

class Mutex: ...

class Executor:
    running: int
    batches: list[BatchStorage]
    groups: int
    reader: MbufReader | None
    def __init__(self, batches: list[BatchStorage], arguments: NDArray[np.int64]) -> None: ...
    def seconds(self) -> list[float]: ...
    def register_memory(self, slot: int) -> bool: ...
    def synchronize(self) -> None: ...

class CpuExecutor(Executor):
    def __init__(
        self,
        batches: list[BatchStorage],
        arguments: NDArray[np.int64],
        mutexes: list[Mutex | None],
        functions: list[int],
    ) -> None: ...
    def take_turns(self, source: OrderedSource, in_turn: list[int], waivable: list[int]) -> None: ...

class PythonExecutor(Executor):
    def __init__(
        self,
        batches: list[BatchStorage],
        arguments: NDArray[np.int64],
        mutexes: list[Mutex | None],
        functions: list[Callable[[list[int]], None]],
        several: bool,
    ) -> None: ...
