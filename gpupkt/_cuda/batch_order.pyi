from gpupkt._cuda.placement import Placement
from gpupkt._engine.turnstile import Claim

class BatchOrder:
    def __init__(
        self,
        workers: int,
        slots: int,
        groups: int,
        claim: Claim,
        core_group: int,
        placement: Placement | None,
    ) -> None: ...
