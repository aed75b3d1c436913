from gpupkt._engine.port import Source
from gpupkt._engine.tap import Tap
from gpupkt._trace import Recorder

class Tracer(Tap):
    def __init__(self, source: Source, recorder: Recorder, input: int) -> None: ...
