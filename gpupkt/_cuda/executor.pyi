from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from gpupkt._cuda.batch_order import BatchOrder
from gpupkt._cuda.core_runner import CoreRunner
from gpupkt._cuda.launcher import Launcher
from gpupkt._cuda.mbuf_prefetcher import MbufPrefetcher
from gpupkt._cuda.update_ring import UpdateRing
from gpupkt._engine.batch import BatchStorage
from gpupkt._engine.executor import Executor
from gpupkt._engine.headroom import Headroom
from gpupkt._engine.order import OrderedSource
from gpupkt._engine.port import Source

class CudaExecutor(Executor):
    core: CoreRunner | None
    headroom: Headroom | None
    launcher: Launcher
    staging_bytes: int
    def __init__(
        self,
        batches: list[BatchStorage],
        arguments: NDArray[np.int64],
        launcher: Launcher,
        kernels: list[int],
        clocks: NDArray[np.int64],
        grow: Callable[[], bool],
        prefetcher: MbufPrefetcher | None,
        updates: UpdateRing | None,
        staging_bytes: int,
    ) -> None: ...
    def keep_order(self, order: BatchOrder, source: Source, worker: int, batch_size: int) -> None: ...
    def take_turns(self, source: OrderedSource, stages: list[list[int]]) -> None: ...
