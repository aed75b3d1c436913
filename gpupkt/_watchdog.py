"""Notices compiled stages that never return."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from gpupkt._engine.control import DRAIN_SECONDS
from gpupkt._errors import RunError

if TYPE_CHECKING:
    from gpupkt._devices import Device
    from gpupkt._engine.worker import Worker

TICK = 0.25  # seconds
PATIENCE_SECONDS = 60  # with one batch; once the run has been stopped, only the time that it has to drain


class Watchdog:
    """It counts its own looks, and not the clock, so a process that was suspended is not taken for stuck."""

    def __init__(self, workers: Sequence[tuple[Device, Worker]]) -> None:
        self._devices = {worker: device for device, worker in workers if device.name != "python"}
        self._waits: dict[Worker, tuple[int, int]] = {}  # the batch, and how many looks have found it

    def stuck(self, stopping: bool) -> dict[Worker, RunError]:
        """Called every TICK."""
        found = {}
        for worker, device in self._devices.items():
            if (batch := worker.awaited()) is None:
                continue
            before, looks = self._waits.get(worker, (None, 0))
            self._waits[worker] = batch, (looks := looks + 1 if batch == before else 0)
            if looks * TICK >= (DRAIN_SECONDS if stopping else PATIENCE_SECONDS):
                found[worker] = _error(device, worker, looks * TICK)
        for worker in found:
            del self._devices[worker]
        return found


def _error(device: Device, worker: Worker, seconds: float) -> RunError:
    group = range(device.program.stages) if device.gpu else device.program.groups[worker.executor.running]
    names = [device.stage_names[index] for index in group]
    who = f"stage {names[0]}" if len(names) == 1 else f"one of the stages {', '.join(names)}"
    return RunError(
        f"{who} has not returned for {seconds:.0f} s, so it probably loops for ever; it keeps its "
        f"{'GPU' if device.gpu else 'core'} and the inputs until this process ends"
    )
