import numpy as np
from numpy.typing import NDArray

class RowQueue:
    width: int
    count: int
    capacity: int
    awaited: bool
    lost: int
    def __init__(self, words: int, capacity: int) -> None: ...
    def count_lost(self, count: int) -> None: ...
    def rows(self, remove: bool) -> NDArray[np.int64]: ...
