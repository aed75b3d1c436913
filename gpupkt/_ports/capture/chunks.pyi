from gpupkt._engine.order import Order, OrderedSource
from gpupkt._ports.capture.file_set import FileSet

class Chunks:
    scouted: int
    def __init__(self, file_set: FileSet, order: Order, size: int) -> None: ...

class ChunkSource(OrderedSource):
    chunks: Chunks
    def __init__(self, chunks: Chunks, reads_ahead: bool) -> None: ...
