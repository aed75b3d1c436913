from gpupkt._engine.executor import Executor
from gpupkt._engine.port import Source
from gpupkt._engine.turnstile import Claim

class CoreRunner:
    executor: Executor
    packets: int
    def __init__(
        self, executor: Executor, spans: list[tuple[int, int]], source: Source, claim: Claim
    ) -> None: ...
