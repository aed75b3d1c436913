"""One run of a pipeline, from opening its ports to its report."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import os
import threading
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpupkt import _tally
from gpupkt._devices import Device
from gpupkt._engine.control import DRAIN_SECONDS, Control
from gpupkt._engine.droplog import DropLog
from gpupkt._engine.worker import Worker
from gpupkt._errors import InputError
from gpupkt._leg import Inlet, Leg
from gpupkt._plan import Plan
from gpupkt._ports.base import Port, Use
from gpupkt._ports.feed import FeedSource
from gpupkt._ports.wiring import Wiring
from gpupkt._records import Records
from gpupkt._report import PortReport, Report, StageReport
from gpupkt._slow.service import Service
from gpupkt._stream.outflow import Handover, Outflow
from gpupkt._stream.stream import Stream
from gpupkt._trace import Recorder

if TYPE_CHECKING:
    from gpupkt._engine.port import Source

Task = Callable[[], None]


@dataclasses.dataclass(frozen=True)
class Compiled:
    """What a pipeline keeps between runs."""

    wiring: Wiring
    plan: Plan
    head: Device
    tail: Device | None  # for the packets that a stream makes
    trace: int
    dropped: Path | None

    @property
    def records(self) -> list[Records]:
        devices = filter(None, [self.head, self.tail])
        return list(dict.fromkeys(each for device in devices for each in device.program.records))


class Run:
    """Starts when it is made. A thread of its own closes everything once the others have ended."""

    def __init__(
        self, compiled: Compiled, count: int | None, duration: float | None, results: Handover[Any] | None
    ) -> None:
        self._compiled, self._wiring, self._results = compiled, compiled.wiring, results
        self.control = Control(count)
        self.ended = threading.Event()
        self.interrupted = False
        self.report: Report | None = None
        self._sources: list[Source] = []
        self._sources_open = threading.Lock()
        self._legs: list[Leg] = []
        self._stream: Stream | None = None
        self._recorder = Recorder(compiled.trace) if compiled.trace else None
        self._log = DropLog(compiled.dropped) if compiled.dropped else None
        self._wiring.check_files()
        with contextlib.ExitStack() as ports, contextlib.ExitStack() as resources:
            for port in self._wiring.ports:
                self._open(port, ports)
            tasks = self._assemble(resources)
            for service in self._services:
                service.start()
            for records in compiled.records:
                ports.enter_context(records._running(self.control.fail))
            if self._log:
                self._log.open()
                resources.callback(self._guard, self._log.close)
            for port in self._wiring.ports:
                port._start()
            self._ports, self._resources = ports.pop_all(), resources.pop_all()
        if duration is not None:
            self.control.stop(duration)
        atexit.register(self._at_exit)
        threading.Thread(target=self._supervise, args=[tasks], name="gpupkt", daemon=True).start()

    def progress(self) -> float | None:
        with self._sources_open:
            known = [source.progress() for source in self._sources]
        if not known:
            return 1.0
        if None in known:
            return None
        return sum(done / whole if whole else 1.0 for done, whole in filter(None, known)) / len(known)

    @property
    def _services(self) -> list[Service]:
        return [leg.service for leg in self._legs if leg.service]

    def _open(self, port: Port, stack: contextlib.ExitStack) -> None:
        wiring, device = self._wiring, self._compiled.head
        port._warnings = []
        stack.callback(self._guard, port._close)
        gpu = device.gpu.ordinal if device.gpu and device.program.stages else None
        in_flight = device.slots * device.batch_size
        receive, send = port in wiring.inputs, port in wiring.outputs
        messages = wiring.bare and not self._compiled.plan.diverts
        use = Use(receive, send, device.writes_packets, in_flight, gpu, tuple(wiring.inputs), messages)
        port._open(dataclasses.replace(use, reads=bool(device.program.stages)))
        if port._pace:
            port._pace.apply(port, send, self.control)
        if port._cores and len(port._cores) != len(port._sources):
            raise InputError(
                f"{port.name} has {len(port._sources)} receive queues, but `cores` names {len(port._cores)}"
            )

    def _assemble(self, stack: contextlib.ExitStack) -> list[Task]:
        """Makes the legs and the stream between them. Returns the work of each thread."""
        wiring, plan, control = self._wiring, self._compiled.plan, self.control
        inlets = [Inlet(each, port, n) for n, port in enumerate(wiring.inputs) for each in port._sources]
        self._sources = [inlet.source for inlet in inlets]
        head = Leg(
            self._compiled.head, inlets, [] if plan.diverts else wiring.outputs, control, self._log, stack
        )
        self._legs.append(head)
        tasks: list[Task] = []
        outflow = None
        if device := self._compiled.tail:
            outflow = Outflow(plan.packetize, wiring.bare)
            made = Inlet(FeedSource(outflow.rows.polled()))
            tail = Leg(device, [made], wiring.outputs, control, self._log, stack)
            self._legs.append(tail)
            tasks.append(partial(self._drain, tail, outflow))
        if plan.gathering:
            self._stream = Stream(head, plan.gathering, plan.batch, outflow, self._results, control, stack)
            stack.callback(self._guard, self._stream.consumer.close)
            self._stream.consumer.start()
            tasks.append(self._stream.run)
        workers = head.workers(control, self._stream.gatherers if self._stream else (), self._recorder)
        cores = [core for port in wiring.inputs for core in port._cores or [-1] * len(port._sources)]
        return tasks + [partial(_work, head.device, *each) for each in zip(workers, cores, strict=True)]

    def _drain(self, tail: Leg, outflow: Outflow) -> None:
        """Sends what the stream makes. It has its own control, since it ends only when the stream does."""
        own = Control(None)
        try:
            _work(tail.device, tail.workers(own)[0], -1)
        finally:
            outflow.rows.desert()
            for error in own.errors:
                self.control.fail(error)

    def _supervise(self, tasks: list[Task]) -> None:
        try:
            began = time.perf_counter()
            serving = [self._thread(service.run) for service in self._services]
            for thread in list(map(self._thread, tasks)):
                thread.join()
            for service, thread in zip(self._services, serving, strict=True):
                service.workers_ended.set()
                thread.join()
            self._guard(self._finish, time.perf_counter() - began)
        finally:
            self._legs, self._stream = [], None
            atexit.unregister(self._at_exit)
            self.ended.set()

    def _thread(self, task: Task) -> threading.Thread:
        thread = threading.Thread(target=self._guard, args=[task], name="gpupkt-work", daemon=True)
        thread.start()
        return thread

    def _finish(self, seconds: float) -> None:
        wiring, head, last = self._wiring, self._legs[0], self._legs[-1]
        with self._ports:
            self._resources.close()  # the GPU lets go of the ports' memory before they free it
            for leg in self._legs:
                leg.device.count_lost_rows()
            for port in wiring.ports:
                self._guard(port._stop)
            missed = sum(source.missed() for source in self._sources)
            counters = {port: port._counters() for port in wiring.ports}
            unsent = {port: [sink.unsent() for sink in port._sinks] for port in wiring.outputs}
            with self._sources_open:
                self._sources = []
        wiring.fill_lists()
        stages, ended_here = self._stage_rows()
        inputs, outputs = [], []
        for index, port in enumerate(wiring.inputs):
            received = head.received(index)
            inputs.append(PortReport(received.packets, received.bytes, port.name, counters[port]))
        for index, port in enumerate(wiring.outputs):
            sent, dropping = _tally.output_rows(port.name, index, last.deliveries, unsent.pop(port, []))
            if port._pace:
                sent = dataclasses.replace(sent, pacing=port._pace.result())
            own = {} if port in wiring.inputs else counters[port]
            outputs.append(dataclasses.replace(sent, counters=own | +Counter(copies=last.copies_to(index))))
            stages += dropping
        created = sum(service.delivery.packets for service in self._services)
        created += sum(map(last.copies_to, range(len(wiring.outputs))))
        warnings = [warning for port in wiring.ports for warning in port._warnings]
        warnings += _tally.rows_lost(stages)
        names = [port.name for port in wiring.inputs], [port.name for port in head.outputs]
        self.report = Report(
            device=head.device.name,
            device_detail=head.device.detail,
            seconds=seconds,
            rx=_tally.total(inputs),
            tx=_tally.total(outputs),
            created=created + (0 if last is head else last.received(0).packets),
            consumed=ended_here + sum(stage.consumed for stage in stages),
            missed=missed,
            drops=dict(sum((Counter(stage.drops) for stage in stages), Counter[str]())),
            stages=stages,
            inputs=inputs,
            outputs=outputs,
            warnings=warnings,
            interrupted=self.interrupted,
            trace=self._recorder.traces(head.device, *names) if self._recorder else [],
        )

    def _stage_rows(self) -> tuple[list[StageReport], int]:
        """The rows, and how many packets passed every stage and had no output to go to."""
        head, *rest = self._legs
        rows, ended = head.stage_rows(), head.ended_here()
        if self._stream is None:
            return rows, ended.packets
        last = head.device.program.stages - 1
        rows[last : last + 1] = self._stream.rows(rows[last], head.passed())
        for tail in rest:
            first = len(head.device.program.groups) + 1  # the batch stages may be one too
            rows += [
                row if row.group is None else dataclasses.replace(row, group=first + row.group)
                for row in tail.stage_rows()
            ]
        return rows, sum(tail.ended_here().packets for tail in rest)

    def _guard(self, function: Callable[..., object], *args: object) -> None:
        """Calls a function, keeping any failure for whoever waits for the run."""
        try:
            function(*args)
        except Exception as error:
            self.control.fail(error)

    def _at_exit(self) -> None:
        """Closes files whole when a program ends without waiting."""
        if not self.interrupted:
            self.control.stop()
            if self._results:
                self._results.desert()
            self.ended.wait(DRAIN_SECONDS + 1)


def _work(device: Device, worker: Worker, core: int) -> None:
    if core >= 0:
        os.sched_setaffinity(0, [core])
    with device.in_thread():
        worker.run()
