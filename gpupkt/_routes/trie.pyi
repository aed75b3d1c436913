import numpy as np
from numpy.typing import NDArray

from gpupkt._routes.records import Records

MAX_NEXT_HOPS: int
MAX_ENTRIES: int

def entries_needed(routes: Records) -> int: ...
def build(routes: Records) -> NDArray[np.int32]: ...
def search(entries: NDArray[np.int32], addresses: NDArray[np.uint32]) -> NDArray[np.int32]: ...
