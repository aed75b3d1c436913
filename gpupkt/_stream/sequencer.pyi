from collections.abc import Callable

from gpupkt._engine.control import Control
from gpupkt._stream.frames import Frames
from gpupkt._stream.gathering import Windowing
from gpupkt._stream.placer import Placer

class Sequencer(Placer):
    def __init__(
        self,
        frames: Frames,
        control: Control,
        live: list[bool],
        verdict: Callable[[str], int],
        settings: Windowing,
    ) -> None: ...
