from gpupkt._engine.control import Control
from gpupkt._engine.delivery import Delivery
from gpupkt._engine.executor import Executor
from gpupkt._engine.intake import Intake
from gpupkt._engine.port import Source
from gpupkt._engine.tap import Tap

class Worker:
    def __init__(
        self,
        source: Source,
        executor: Executor,
        intake: Intake | None,
        delivery: Delivery,
        control: Control,
        writes: bool,
        tracer: Tap | None,
        taps: list[Tap],
    ) -> None: ...
    def run(self) -> None: ...
