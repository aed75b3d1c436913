from gpupkt._engine.memory import Memory
from gpupkt._engine.tap import Tap

class Copies(Tap):
    made: memoryview
    def __init__(self, rows: list[Memory], capacity: int, outputs: int) -> None: ...
