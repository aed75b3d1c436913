"""Packets' way from some sources, through packet stages, to the outputs: a worker for each source."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from functools import partial

import numpy as np

from gpupkt import _tally
from gpupkt._devices import Device
from gpupkt._devices.base import Job, Slots
from gpupkt._engine.control import Control
from gpupkt._engine.delivery import Delivery
from gpupkt._engine.droplog import DropLog, Notes
from gpupkt._engine.intake import Intake
from gpupkt._engine.outlet import Outlet
from gpupkt._engine.port import Sink, Source
from gpupkt._engine.tracer import Tracer
from gpupkt._engine.worker import Worker
from gpupkt._ports.base import MbufLayout, Port
from gpupkt._report import StageReport, Traffic
from gpupkt._slow.service import Service
from gpupkt._trace import Recorder
from gpupkt._verdict import CONSUMED, MAX_NAMES


class Leg:
    """`sources` come with their mbufs' layout and their input's number. With no outputs, packets end here."""

    def __init__(
        self,
        device: Device,
        sources: Sequence[tuple[Source, MbufLayout | None, int]],
        outputs: Sequence[Port],
        control: Control,
        log: DropLog | None,
        stack: contextlib.ExitStack,
    ) -> None:
        self.device, self.outputs, self.log = device, outputs, log
        self.jobs = [self._job(*each) for each in sources]
        self.slots = [Slots(job, device.program) for job in self.jobs]
        self._executors = device.executors(self.slots, stack)
        self._deliveries = [
            self._delivery(job.source, job.batch_size, number, control)
            for number, job in enumerate(self.jobs)
        ]
        paths = device.slow_paths
        self.service = Service(self, paths, control) if any(paths) or device.defers else None

    @property
    def deliveries(self) -> list[Delivery]:
        """All that send to the outputs."""
        return self._deliveries + ([self.service.delivery] if self.service else [])

    def extra_delivery(self, control: Control) -> Delivery:
        return self._delivery(Source(), 1, 0, control)

    def workers(
        self, control: Control, intakes: Sequence[Intake] = (), recorder: Recorder | None = None
    ) -> list[Worker]:
        return [
            Worker(
                job.source,
                self._executors[number],
                intakes[number] if intakes else None,
                self._deliveries[number],
                control,
                self.device.writes_packets,
                Tracer(job.source, recorder, job.input) if recorder else None,
                self.service.diverters[number] if self.service else None,
            )
            for number, job in enumerate(self.jobs)
        ]

    def stage_rows(self) -> list[StageReport]:
        rows = _tally.stage_rows(self.device, self._deliveries, self._executors)
        return self.service.amended(rows) if self.service else rows

    def received(self, input: int) -> Traffic:
        return _tally.total(
            delivery for delivery, job in zip(self._deliveries, self.jobs, strict=True) if job.input == input
        )

    def passed(self) -> Traffic:
        """What got through every stage."""
        received = _tally.total(self._deliveries)
        packets, size = np.sum([np.asarray(each.stopped) for each in self._deliveries], axis=(0, 1)).tolist()
        return Traffic(received.packets - packets, received.bytes - size)

    def ended_here(self) -> Traffic:
        return _tally.total([] if self.outputs else (delivery.outlets[0] for delivery in self._deliveries))

    def _job(self, source: Source, layout: MbufLayout | None, input: int) -> Job:
        slots, size = self.device.slots, self.device.batch_size
        if source.lendable:
            slots = min(slots, source.lendable)
            size = min(size, source.lendable // slots)
        return Job(source, layout, input, len(self.outputs) or 1, slots, size)

    def _delivery(self, source: Source, batch_size: int, number: int, control: Control) -> Delivery:
        outlets = []
        for port in self.outputs:
            outlets.append(
                Outlet(port._sinks[number % len(port._sinks)], control, port._when_full, source.live)
            )
            if self.log:
                comments = [f"out {port.name}: {reason}" for reason in outlets[-1].reasons]
                outlets[-1].notes = Notes(self.log, len(comments), comments.__getitem__)
        nowhere = [Outlet(Sink(), control, None, False)]
        delivery = Delivery(source, outlets or nowhere, self.device.program.stages, batch_size)
        if self.log:
            delivery.notes = Notes(self.log, len(delivery.stopped), partial(_comment, self.device))
        return delivery


def _comment(device: Device, code: int) -> str | None:
    stage, reason = divmod(code, MAX_NAMES)
    if reason == CONSUMED:
        return None
    return f"{(device.stage_names or ['in'])[stage]}: {device.program.reach.names.string(reason)}"
