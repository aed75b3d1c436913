"""One run of a pipeline, from opening its ports to its report."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence

from gpupkt import _tally
from gpupkt._devices import Device
from gpupkt._devices.base import Job
from gpupkt._engine.control import DRAIN_SECONDS, Control
from gpupkt._engine.delivery import Delivery
from gpupkt._engine.outlet import Outlet
from gpupkt._engine.port import Sink
from gpupkt._engine.worker import Worker
from gpupkt._errors import InputError
from gpupkt._ports.base import Port, Use
from gpupkt._ports.wiring import Wiring
from gpupkt._report import PortReport, Report


class Run:
    """Starts when it is made. A thread of its own closes everything once the workers have ended."""

    def __init__(
        self, wiring: Wiring, stages: Sequence[str], device: Device, count: int | None, duration: float | None
    ) -> None:
        self._wiring, self._stages, self._device = wiring, stages, device
        self.control = Control(count)
        self.ended = threading.Event()
        self.interrupted = False
        self.report: Report | None = None
        self._sources_open = threading.Lock()
        wiring.check_files()
        with contextlib.ExitStack() as ports, contextlib.ExitStack() as resources:
            for port in wiring.ports:
                self._open(port, ports)
            self._jobs = [
                job for index, port in enumerate(wiring.inputs) for job in self._jobs_of(port, index)
            ]
            self._executors = device.executors(self._jobs, resources)
            self._deliveries = [self._delivery(job, number) for number, job in enumerate(self._jobs)]
            workers = [
                Worker(job.source, executor, delivery, self.control, device.writes_packets)
                for job, executor, delivery in zip(self._jobs, self._executors, self._deliveries, strict=True)
            ]
            for port in wiring.ports:
                port._start()
            self._ports, self._resources = ports.pop_all(), resources.pop_all()
        if duration is not None:
            self.control.stop(duration)
        atexit.register(self._at_exit)
        threading.Thread(target=self._supervise, args=[workers], name="gpupkt", daemon=True).start()

    def progress(self) -> float | None:
        with self._sources_open:
            known = [job.source.progress() for job in self._jobs]
        if not known:
            return 1.0
        if None in known:
            return None
        return sum(done / whole if whole else 1.0 for done, whole in filter(None, known)) / len(known)

    def _open(self, port: Port, stack: contextlib.ExitStack) -> None:
        wiring, device = self._wiring, self._device
        port._warnings = []
        stack.callback(self._guard, port._close)
        gpu = device.gpu.ordinal if device.gpu and self._stages else None
        in_flight = device.slots * device.batch_size
        receive, send = port in wiring.inputs, port in wiring.outputs
        messages = bool(wiring.outputs) and all(output._messages for output in wiring.outputs)
        port._open(Use(receive, send, device.writes_packets, in_flight, gpu, tuple(wiring.inputs), messages))
        if port._cores and len(port._cores) != len(port._sources):
            raise InputError(
                f"{port.name} has {len(port._sources)} receive queues, but `cores` names {len(port._cores)}"
            )

    def _jobs_of(self, port: Port, index: int) -> list[Job]:
        jobs = []
        for source in port._sources:
            slots, size = self._device.slots, self._device.batch_size
            if source.lendable:
                slots = min(slots, source.lendable)
                size = min(size, source.lendable // slots)
            jobs.append(Job(source, port._mbuf_layout, index, len(self._wiring.outputs) or 1, slots, size))
        return jobs

    def _delivery(self, job: Job, number: int) -> Delivery:
        outlets = [
            Outlet(port._sinks[number % len(port._sinks)], self.control, port._when_full, job.source.live)
            for port in self._wiring.outputs
        ]
        nowhere = [Outlet(Sink(), self.control, None, False)]
        return Delivery(job.source, outlets or nowhere, len(self._stages), job.batch_size)

    def _supervise(self, workers: list[Worker]) -> None:
        try:
            cores = [
                core for port in self._wiring.inputs for core in port._cores or [None] * len(port._sources)
            ]
            threads = [
                threading.Thread(
                    target=self._guard, args=[self._work, worker, cores[i]], name=f"gpupkt-{i}", daemon=True
                )
                for i, worker in enumerate(workers)
            ]
            began = time.perf_counter()
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
            self._guard(self._finish, time.perf_counter() - began)
        finally:
            atexit.unregister(self._at_exit)
            self.ended.set()

    def _work(self, worker: Worker, core: int | None) -> None:
        if core is not None:
            os.sched_setaffinity(0, [core])
        with self._device.in_thread():
            worker.run()

    def _finish(self, seconds: float) -> None:
        wiring = self._wiring
        with self._ports:
            self._resources.close()  # the GPU lets go of the ports' memory before they free it
            for port in wiring.ports:
                self._guard(port._stop)
            missed = sum(job.source.missed() for job in self._jobs)
            counters = {port: port._counters() for port in wiring.ports}
            unsent = {port: [sink.unsent() for sink in port._sinks] for port in wiring.outputs}
            with self._sources_open:
                jobs, self._jobs = self._jobs, []
        wiring.fill_lists()
        deliveries, self._deliveries = self._deliveries, []
        executors, self._executors = self._executors, []
        stages = _tally.stage_rows(self._stages, self._device, deliveries, executors)
        inputs, outputs = [], []
        for index, port in enumerate(wiring.inputs):
            received = _tally.total(
                each for each, job in zip(deliveries, jobs, strict=True) if job.input == index
            )
            inputs.append(PortReport(received.packets, received.bytes, port.name, counters[port]))
        for index, port in enumerate(wiring.outputs):
            sent, dropping = _tally.output_rows(port.name, index, deliveries, unsent.pop(port, []))
            outputs.append(
                sent if port in wiring.inputs else dataclasses.replace(sent, counters=counters[port])
            )
            stages += dropping
        ended_here = 0 if outputs else sum(delivery.outlets[0].packets for delivery in deliveries)
        self.report = Report(
            device=self._device.name,
            device_detail=self._device.detail,
            seconds=seconds,
            rx=_tally.total(inputs),
            tx=_tally.total(outputs),
            created=0,
            consumed=ended_here + sum(stage.consumed for stage in stages),
            missed=missed,
            drops=dict(sum((Counter(stage.drops) for stage in stages), Counter[str]())),
            stages=stages,
            inputs=inputs,
            outputs=outputs,
            warnings=[warning for port in wiring.ports for warning in port._warnings],
            interrupted=self.interrupted,
        )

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
            self.ended.wait(DRAIN_SECONDS + 1)
