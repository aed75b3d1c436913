from gpupkt._engine.memory import Memory

class BatchStorage:
    capacity: int
    memory: Memory
    def __init__(self, capacity: int) -> None: ...
    def addresses(self) -> dict[str, int]: ...
