from collections.abc import Callable

from gpupkt._engine.batch import BatchStorage
from gpupkt._engine.hook import BatchHook
from gpupkt._engine.memory import Memory
from gpupkt._engine.port import Source

ROW_COUNT: int

class Headroom(BatchHook):
    def __init__(
        self,
        source: Source,
        batches: list[BatchStorage],
        rows: list[Memory],
        resizes: bool,
        untruncated: int,
        clones: int,
        longest: int,
        register_memory: Callable[[Memory], None],
        staging_bytes: int,
    ) -> None: ...
