"""What a worker does beside its stages, if they resize or copy packets, emit records or keep flows."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

from gpupkt._compiler.wrapper import Launch
from gpupkt._engine.copies import Copies
from gpupkt._engine.rooms import Rooms
from gpupkt._flows.epochs import Epochs
from gpupkt._records.journal import Journal

if TYPE_CHECKING:
    from gpupkt._devices.base import Device, Slots
    from gpupkt._engine.control import Control
    from gpupkt._engine.executor import Executor
    from gpupkt._engine.tap import Tap


class Sidework:
    def __init__(
        self, device: Device, slots: Slots, executor: Executor, control: Control, stack: contextlib.ExitStack
    ) -> None:
        program, job, reach = device.program, slots.job, device.program.reach
        self.taps: list[Tap] = []
        self.copies = Copies(slots.rooms, job.batch_size, job.outputs) if reach.copies else None
        self._journal = None
        if reach.copies or (reach.resizes and job.layout is None):
            versions = job.outputs + 1 if reach.copies else 0
            self.taps.append(
                Rooms(job.source, slots.rooms, job.batch_size, reach.resizes, versions, device.reacher(stack))
            )
        if program.flows:
            workers = [flows.workers for flows in program.flows]
            epochs = Epochs(executor, workers, Launch._fields.index("epoch"), device.gpu is None)
            self.taps.append(stack.enter_context(contextlib.closing(epochs)))
        if program.records:
            files, marks = job.source.origins()
            queues = {
                reach.names.code(each._tag): (each._queue, each._numbers_of(files))
                for each in program.records
            }
            self._journal = Journal(
                job.source, marks, control, slots.journals, job.batch_size, queues, job.input, program.stages
            )
            self.taps.append(self._journal)
        if self.copies:
            self.taps.append(self.copies)

    def copies_to(self, output: int) -> int:
        return int(self.copies.made[output]) if self.copies else 0

    def rows_lost(self, stage: int) -> int:
        """For want of room in their queue."""
        return int(self._journal.lost[stage]) if self._journal else 0
