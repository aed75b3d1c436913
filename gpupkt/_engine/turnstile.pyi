from collections.abc import Callable

from gpupkt._engine.hook import BatchHook
from gpupkt._engine.run_control import RunControl

class Claim:
    on_core: bool
    def __init__(self, settle: Callable[[bool], None] | None = None, on_core: bool = False) -> None: ...
    def start_on_gpu(self) -> None: ...
    def add_rival(self, other: Claim) -> None: ...
    def close(self) -> None: ...

class Turnstile(BatchHook):
    def __init__(
        self,
        claim: Claim,
        control: RunControl,
        slots: int,
        gpu: int = 0,
        share: float = 0,
        batch_size: int = 0,
    ) -> None: ...
