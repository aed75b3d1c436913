from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from gpupkt._engine.control import Control
from gpupkt._stream.frames import Frames
from gpupkt._stream.placer import Placer

class Batcher(Placer):
    columns: NDArray[np.int64]
    def __init__(
        self,
        frames: Frames,
        control: Control,
        live: list[bool],
        size: int,
        verdict: Callable[[str], int],
        batch_size: int,
    ) -> None: ...
