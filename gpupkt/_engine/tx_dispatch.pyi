import builtins

import numpy as np
from numpy.typing import NDArray

from gpupkt._engine.drop_log import DropLogger
from gpupkt._engine.port import Source
from gpupkt._engine.tx_queue import TxQueue

class TxDispatch:
    drop_logger: DropLogger | None
    in_step: bool
    tx_queues: list[TxQueue]
    packets: int
    bytes: int
    verdict_counts: memoryview
    def __init__(self, source: Source, tx_queues: list[TxQueue], stages: int, batch_size: int) -> None: ...
    def send_one(self, data: builtins.bytes, output: int, time: int, link_type: int) -> None: ...
    def shows_order(self) -> bool: ...
    def flush(self, last: bool) -> None: ...
    def counts(self, names: int) -> tuple[int, int, NDArray[np.uint64]]: ...
