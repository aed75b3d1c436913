"""Packets' way from some sources, through packet stages, to the outputs: a worker for each source."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import numpy as np

from gpupkt import _tally
from gpupkt._devices import Device
from gpupkt._devices.base import Job, Slots
from gpupkt._engine.control import Control
from gpupkt._engine.delivery import Delivery
from gpupkt._engine.intake import Intake
from gpupkt._engine.outlet import Outlet
from gpupkt._engine.port import Sink, Source
from gpupkt._engine.worker import Worker
from gpupkt._ports.base import MbufLayout, Port
from gpupkt._report import StageReport, Traffic


class Leg:
    """`sources` come with their mbufs' layout and their input's number. With no outputs, packets end here."""

    def __init__(
        self,
        device: Device,
        sources: Sequence[tuple[Source, MbufLayout | None, int]],
        outputs: Sequence[Port],
        control: Control,
        stack: contextlib.ExitStack,
    ) -> None:
        self.device, self.outputs = device, outputs
        self.jobs = [self._job(*each) for each in sources]
        self.slots = [Slots(job, device.program) for job in self.jobs]
        self._executors = device.executors(self.slots, stack)
        self.deliveries = [self._delivery(job, number, control) for number, job in enumerate(self.jobs)]

    def workers(self, control: Control, intakes: Sequence[Intake] = ()) -> list[Worker]:
        parts = zip(
            self.jobs, self._executors, self.deliveries, intakes or [None] * len(self.jobs), strict=True
        )
        return [
            Worker(job.source, executor, intake, delivery, control, self.device.writes_packets)
            for job, executor, delivery, intake in parts
        ]

    def stage_rows(self) -> list[StageReport]:
        return _tally.stage_rows(self.device, self.deliveries, self._executors)

    def received(self, input: int) -> Traffic:
        return _tally.total(
            delivery for delivery, job in zip(self.deliveries, self.jobs, strict=True) if job.input == input
        )

    def passed(self) -> Traffic:
        """What got through every stage."""
        received = _tally.total(self.deliveries)
        packets, size = np.sum([np.asarray(each.stopped) for each in self.deliveries], axis=(0, 1)).tolist()
        return Traffic(received.packets - packets, received.bytes - size)

    def ended_here(self) -> Traffic:
        return _tally.total([] if self.outputs else (delivery.outlets[0] for delivery in self.deliveries))

    def _job(self, source: Source, layout: MbufLayout | None, input: int) -> Job:
        slots, size = self.device.slots, self.device.batch_size
        if source.lendable:
            slots = min(slots, source.lendable)
            size = min(size, source.lendable // slots)
        return Job(source, layout, input, len(self.outputs) or 1, slots, size)

    def _delivery(self, job: Job, number: int, control: Control) -> Delivery:
        outlets = [
            Outlet(port._sinks[number % len(port._sinks)], control, port._when_full, job.source.live)
            for port in self.outputs
        ]
        nowhere = [Outlet(Sink(), control, None, False)]
        return Delivery(job.source, outlets or nowhere, self.device.program.stages, job.batch_size)
