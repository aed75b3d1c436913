import numpy as np
from numpy.typing import NDArray

from gpupkt._engine.headroom import Headroom
from gpupkt._engine.hook import BatchHook

MOST_BYTES: int

def hook_for(headroom: Headroom, depth: NDArray[np.int64]) -> BatchHook: ...

class KeptCopies(BatchHook):
    def __init__(self, headroom: Headroom, depth: NDArray[np.int64], size: int) -> None: ...
