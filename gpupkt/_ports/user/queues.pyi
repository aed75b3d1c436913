from collections.abc import Callable

from gpupkt._engine.port import Sink
from gpupkt._ports.memory.copying import CopyingSource
from gpupkt._ports.user.port import Burst

class CallingSource(CopyingSource):
    stopped: bool
    def __init__(self, fetch: Callable[[int], Burst | None], lost: Callable[[], int], live: bool) -> None: ...

class CallingSink(Sink):
    def __init__(
        self,
        offer: Callable[..., int],
        push: Callable[[], int] | None,
        reasons: list[str],
        live: bool,
        buffered: bool,
    ) -> None: ...
    def confirm(self) -> None: ...
