import numpy as np
from numpy.typing import NDArray

from gpupkt._engine.port import Source

class Relay(Source):
    def __init__(self, inner: Source) -> None: ...

class AsFrames(Relay): ...

class InStep(Relay):
    def __init__(self, inner: Source, delivered: NDArray[np.int64], lead: int) -> None: ...
