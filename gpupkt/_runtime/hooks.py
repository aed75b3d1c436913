"""The hooks that stages need if they resize or clone packets, emit records, or use flows or routes."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

from gpupkt._engine.clones import Clones
from gpupkt._engine.link_counter import LinkCounter
from gpupkt._engine.numbering import Numbering
from gpupkt._engine.order import in_turn
from gpupkt._packet.view import LAYER_TESTS
from gpupkt._tables.flows.growth import capacity_hook
from gpupkt._tables.grace_period import RcuReader
from gpupkt._tables.records.spill import SpillRing
from gpupkt._tables.records.writer import RecordWriter

if TYPE_CHECKING:
    from gpupkt._engine.hook import BatchHook
    from gpupkt._engine.run_control import RunControl
    from gpupkt._runtime.devices.base import ComputeDevice, Slots


class Hooks:
    def __init__(
        self,
        device: ComputeDevice,
        slots: Slots,
        queue: int,
        control: RunControl,
        stack: contextlib.ExitStack,
    ) -> None:
        program, config, effects, plan = (
            device.program,
            slots.config,
            device.program.effects,
            device.program.plan,
        )
        self.hooks: list[BatchHook] = []
        self.clones = Clones(slots.headroom, config.batch_size, config.outputs) if plan.copies else None
        self.spill: SpillRing | None = None
        self._record_writer = None
        # These are first, since they may hold a batch back. No hook after the gate may do that.
        if plan.sections or any(
            each.array.flags.writeable and not each.takes_updates for each in effects.tables
        ):
            self.hooks.append(device.turnstile(control, config))
        if program.growing:
            growth = capacity_hook(
                program.growing, control, config.slots, config.source.live, device.gpu is not None
            )
            self.hooks.append(stack.enter_context(contextlib.closing(growth)))
        has_state = bool(self.hooks)
        if program.groups:
            self.hooks.append(device.gate.hook(config.slots))
        self.admissions = [*self.hooks]  # those that say when a batch may use the tables
        if slots.numbers:
            self.hooks.append(Numbering(config.source, slots.numbers, device.seed, queue))
        if has_state:  # or a batch that they had admitted could wait for an earlier one that they hold back
            self.hooks = in_turn(config.source, self.hooks, before_launch=True)
        if headroom := device.headroom(slots, stack):
            self.hooks.append(headroom)
        if periods := [table.grace_period for table in effects.tables if table.grace_period]:
            self.hooks.append(stack.enter_context(contextlib.closing(RcuReader(periods, config.slots))))
            self.admissions.append(self.hooks[-1])
        if slots.spill:
            files, marks = config.source.origins()
            records = {effects.names.code(each.tag): each for each in program.records}
            queues = {code: each.queue for code, each in records.items()}
            numbers = {code: each.numbers_of(files) for code, each in records.items()}
            self.spill = SpillRing(
                slots.spill, slots.record_buffers, config.batch_size, queues, program.stages
            )
            self._record_writer = RecordWriter(
                config.source, marks, control, self.spill, numbers, config.input
            )
            self.hooks += in_turn(config.source, [self._record_writer], before_launch=False)
        self.links = LinkCounter() if config.layout is None and effects.names_any(LAYER_TESTS) else None
        if self.links:
            self.hooks.append(self.links)
        if self.clones:
            self.hooks.append(self.clones)

    def clones_to(self, output: int) -> int:
        return int(self.clones.made[output]) if self.clones else 0

    def rows_lost(self, stage: int) -> tuple[int, int]:
        """Those that were past their records' `capacity`, and past their `per_packet`."""
        if not (self._record_writer and self.spill):
            return 0, 0
        surplus = self._record_writer.past_per_packet[stage] + self.spill.lost[stage]
        return int(self._record_writer.past_capacity[stage]), int(surplus)
