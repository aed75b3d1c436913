from collections.abc import Iterator

from gpupkt._packet.frames import Rows
from gpupkt._ports.memory.copying import CopyingSource

class FeedSource(CopyingSource):
    done: int
    def __init__(self, chunks: Iterator[Rows | None], total: int | None = None) -> None: ...
