"""One run of a pipeline, from opening its ports to its report."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import dataclasses
import os
import secrets
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from gpupkt._engine.drop_log import DropLog
from gpupkt._engine.mbuf_copier import MbufCopier
from gpupkt._engine.order import Order
from gpupkt._engine.run_control import DRAIN_SECONDS, RunControl
from gpupkt._engine.worker import Worker
from gpupkt._ports.base import Edits, Port, Use
from gpupkt._ports.fragment_order import MOST_WAITING, FragmentOrder
from gpupkt._ports.memory.feed import FeedSource
from gpupkt._ports.memory.packets import NullPort
from gpupkt._runtime.build import Compiled
from gpupkt._runtime.devices import ComputeDevice
from gpupkt._runtime.graph import StageList
from gpupkt._runtime.packet_batches.calls import BatchCalls
from gpupkt._runtime.segment import RxQueue, Segment
from gpupkt._runtime.slow_path.thread import SlowPathThread
from gpupkt._runtime.stats import metrics
from gpupkt._runtime.stats.reporting import PortCounts, report_of
from gpupkt._runtime.stats.snapshot import Stats, stats_of
from gpupkt._runtime.stats.tables import TableStats
from gpupkt._runtime.stream import Stream, reserve_arrays
from gpupkt._runtime.trace import TraceRecorder
from gpupkt._runtime.upkeep import UpkeepThread
from gpupkt._runtime.watchdog import TICK, Watchdog
from gpupkt._stages.pcap_filter import fit
from gpupkt._stages.stage import Stage
from gpupkt._stream.packetize import ResultQueue, StreamOutput
from gpupkt._util.errors import InputError, PipelineWarning
from gpupkt._util.report import Report
from gpupkt._util.user_code import Calls

if TYPE_CHECKING:
    from gpupkt._engine.port import Source
    from gpupkt._stream.backend import HostArrays

Task = Callable[[], None]


class Run:
    """Starts when it is made. A thread of its own closes everything once the others have ended."""

    def __init__(
        self, compiled: Compiled, count: int | None, duration: float | None, results: ResultQueue[Any] | None
    ) -> None:
        self._compiled, self._wiring, self._results = compiled, compiled.wiring, results
        self.control = RunControl(count)
        self.ended = threading.Event()
        self.interrupted = False
        self.report: Report | None = None
        self._sources: list[Source] = []
        self._stats_lock = threading.Lock()  # held to read the sources and the segments from outside
        self._last_stats: Stats | None = None
        self._began = 0.0
        self._missed: list[int] = []  # by source
        self._kept_open: set[Port] = set()
        self._stream_output: StreamOutput | None = None
        self._segments: list[Segment] = []
        self._stream: Stream | None = None
        self._calls = [Calls() for _ in compiled.records]
        self._calls_to_watch = [*self._calls, *(each for port in self._wiring.ports for each in port.calls)]
        self._recorder = TraceRecorder(compiled.trace) if compiled.trace else None
        self._log = DropLog(compiled.dropped) if compiled.dropped else None
        with (
            contextlib.ExitStack() as files,
            contextlib.ExitStack() as ports,
            contextlib.ExitStack() as resources,
        ):
            files.enter_context(compiled.holding_files(self.control))
            if compiled.metrics:
                tables = TableStats(filter(None, [compiled.ingress, compiled.egress]))
                ports.enter_context(metrics.serving(compiled.metrics, self.stats, tables))
            live = any(port.live for port in self._wiring.inputs)
            if to_arrays := compiled.graph.to_arrays:
                to_arrays.start()
            compiled.ingress.prepare(live, resources)
            if compiled.egress:
                compiled.egress.prepare(False, resources)
            arrays = reserve_arrays(compiled.ingress, to_arrays, live, resources) if to_arrays else None
            for port in self._wiring.ports:
                self._open(port, ports)
            fit.check_inputs(compiled.graph.ingress, self._wiring.inputs)
            for file in compiled.side_files():  # only now, or an input's pattern might match one
                file.open()
            self._upkeep = UpkeepThread(
                [*filter(None, [compiled.ingress, compiled.egress])], self._wiring.inputs
            )
            tasks = self._assemble(arrays, resources)
            for slow_path in self._slow_paths:
                slow_path.start()
            for records, calls in zip(compiled.records, self._calls, strict=True):
                ports.enter_context(records.running(self.control.fail, calls))
            resources.enter_context(self._upkeep.running(self.control))
            if self._log:
                ports.callback(self._guard, self._log.close)
            for port in self._wiring.ports:
                port.start()
            self._files, self._ports, self._resources = files.pop_all(), ports.pop_all(), resources.pop_all()
        self._began = time.perf_counter()
        if duration is not None:
            self.control.stop(duration)
        atexit.register(self._at_exit)
        threading.Thread(target=self._supervise, args=[tasks], name="gpupkt", daemon=True).start()

    def stats(self) -> Stats | None:
        """None before the workers start, and after a run that failed to give a report."""
        with self._stats_lock:
            if self._last_stats or not (self._began and self._segments):
                return self._last_stats
            if self._sources:
                self._missed = [source.missed() for source in self._sources]
                for segment in self._segments:
                    segment.device.refresh_counters()
            seconds, counts = time.perf_counter() - self._began, PortCounts(self._missed)
            report = report_of(self._wiring, self._segments, self._stream, counts, seconds, running=True)
            return stats_of(report, running=True)

    def progress(self) -> float | None:
        with self._stats_lock:
            known = [source.progress() for source in self._sources]
        if not known:
            return 1.0
        if None in known:
            return None
        return sum(done / whole if whole else 1.0 for done, whole in filter(None, known)) / len(known)

    @property
    def _slow_paths(self) -> list[SlowPathThread]:
        return [segment.slow_path for segment in self._segments if segment.slow_path]

    def _open(self, port: Port, stack: contextlib.ExitStack) -> None:
        wiring, device = self._wiring, self._compiled.ingress
        port.warnings, port.sent_is_exact = [], True
        stack.callback(self._close, port)
        gpu = device.gpu.ordinal if device.gpu and device.program.stages else None
        in_flight = device.slots * device.batch_size + MOST_WAITING * len(device.fragment_orders)
        receive, send = port in wiring.inputs, port in wiring.outputs
        messages = wiring.bare and not self._compiled.graph.ends_in_arrays
        moved = device.program.plan.resizes and not device.layout_for(port.mbuf_layout)  # by `Headroom`
        writes, reads = device.writes_packets and not moved, bool(device.program.stages)
        inputs, outbound = tuple(wiring.inputs), fit.asks_for_outbound(self._compiled.graph.ingress)
        outputs = tuple(wiring.outputs)
        order = Order(self.control) if receive and self._may_share_input() else None
        use = Use(receive, send, writes, in_flight, gpu, inputs, messages, reads, outbound, outputs)
        use = dataclasses.replace(use, order=order, chunk_bytes=device.chunk_bytes())
        wants_fcs = any(getattr(each, "wants_fcs", False) for each in self._compiled.graph.ingress)
        with_fcs = wants_fcs and all(isinstance(each, NullPort) for each in outputs)
        edits = self._edits()
        use = dataclasses.replace(use, edits=edits, with_fcs=with_fcs or bool(edits and edits.strips_fcs))
        port.open(dataclasses.replace(use, may_lend_read_only=device.can_copy and self._discards()))
        if port.fit:
            port.fit.apply(port, send)
        if port.pace:
            port.pace.apply(port, use, self.control)
        if port.cores and len(port.cores) != len(port.sources):
            raise InputError(
                f"{port.name} has {len(port.sources)} receive queues, but `cores` names {len(port.cores)}"
            )

    def _edits(self) -> Edits | None:
        plan, has_stages = self._compiled.ingress.program.plan, bool(self._compiled.ingress.program.stages)
        edits = Edits(has_stages, plan.writes_packets, plan.resizes, plan.moves_addresses, plan.moves_macs)
        strips_fcs = any(each.strips_fcs for each in self._compiled.graph.ingress if isinstance(each, Stage))
        return None if self._compiled.egress else edits._replace(strips_fcs=strips_fcs)

    def _discards(self) -> bool:
        """Whether nothing reads what the stages write to packets."""
        device, outputs = self._compiled.ingress, self._wiring.outputs
        defers = any(device.slow_paths[device.program.plan.first_writer :])
        kept = self._log or self._recorder or self._compiled.graph.makes_arrays or defers
        return not kept and all(isinstance(port, NullPort) and not port.fit for port in outputs)

    def _may_share_input(self) -> bool:
        """Batch stages, slow paths and timed outputs are serial, so more workers would only wait."""
        device, wiring = self._compiled.ingress, self._wiring
        serial = self._compiled.graph.makes_arrays or any(device.slow_paths) or device.fragment_orders
        timed = any(port.live or port.pace for port in wiring.outputs)
        return device.takes_chunks and len(wiring.inputs) == 1 and not (serial or timed)

    def _assemble(self, arrays: HostArrays | None, stack: contextlib.ExitStack) -> dict[Task, Worker | None]:
        """Makes the segments and the stream between them. Returns each thread's work, and its worker."""
        wiring, graph, control = self._wiring, self._compiled.graph, self.control
        rx_queues = [
            RxQueue(self._relayed(each, n, stack), port, n)
            for n, port in enumerate(wiring.inputs)
            for each in port.sources
        ]
        self._sources = [rx_queue.source for rx_queue in rx_queues]
        ingress = Segment(
            self._compiled.ingress,
            rx_queues,
            [] if graph.ends_in_arrays else wiring.outputs,
            control,
            self._log,
            stack,
            self._discards(),
        )
        self._segments.append(ingress)
        tasks: dict[Task, Worker | None] = {}
        if device := self._compiled.egress:
            self._stream_output = stream_output = StreamOutput(graph.packetize, graph.carried, wiring.bare)
            made = RxQueue(FeedSource(stream_output.rows.polled()))
            egress = Segment(device, [made], wiring.outputs, control, self._log, stack)
            self._segments.append(egress)
            self._add_calls(egress, graph.egress, False, stack)
            egress.create_workers(own := RunControl(None), self._compiled.idle_sleep)
            tasks[partial(self._drain, egress, own, stream_output)] = egress.workers[0]
        self._add_calls(ingress, graph.ingress, not graph.to_arrays, stack)
        if graph.to_arrays and arrays:
            self._stream = Stream(
                ingress,
                graph.to_arrays,
                arrays,
                graph.batch,
                self._stream_output,
                self._results,
                control,
                stack,
            )
            stack.callback(self._guard, self._stream.consumer.close)
            self._stream.consumer.start()
            tasks[self._stream.run] = None
        copiers = self._stream.copiers if self._stream else ()
        ingress.create_workers(
            control, self._compiled.idle_sleep, copiers, self._recorder, self._upkeep.new_clock
        )
        cores = [core for port in wiring.inputs for core in port.cores or [-1] * len(port.sources)]
        for worker, core in zip(ingress.workers, cores, strict=True):
            tasks[partial(_work, ingress.device, worker, core)] = worker
        return tasks

    def _relayed(self, source: Source, input: int, stack: contextlib.ExitStack) -> Source:
        """An RX queue as the stages need it."""
        device = self._compiled.ingress
        if source.mbufs and device.longest:
            source = MbufCopier(source)
        for number, address in device.fragment_orders:
            if number == input and not source.on_gpu:  # the core cannot read those
                source = order = FragmentOrder(source, address, secrets.randbits(64) * source.live)
                stack.callback(self._guard, order.close)
        return source

    def _add_calls(
        self, segment: Segment, stages: StageList, gives_results: bool, stack: contextlib.ExitStack
    ) -> None:
        if stages.called:
            ends = (self._stream_output, self._results) if gives_results else (None, None)
            segment.batch_calls = calls = BatchCalls(
                segment.device, segment.slots, stages.called, *ends, self.control, stack
            )
            stack.callback(self._guard, calls.close)
            self._calls_to_watch += calls.calls
            calls.start()

    def _drain(self, egress: Segment, own: RunControl, stream_output: StreamOutput) -> None:
        """Sends what the stream makes. It has its own control, since it ends only when the stream does."""
        try:
            _work(egress.device, egress.workers[0], -1)
        finally:
            stream_output.rows.close_reader()
            for error in own.errors:
                self.control.fail(error)

    def _supervise(self, tasks: dict[Task, Worker | None]) -> None:
        try:
            watchdog = Watchdog(
                [(segment.device, worker) for segment in self._segments for worker in segment.workers],
                self._calls_to_watch + [each.calls for each in (self._stream, *self._slow_paths) if each],
                {tx_queue: name for segment in self._segments for tx_queue, name in segment.live_tx_queues()},
            )
            with self._files, self._warning(watchdog):
                serving = [self._thread(slow_path.run) for slow_path in self._slow_paths]
                stuck = self._await({self._thread(task): worker for task, worker in tasks.items()}, watchdog)
                for slow_path, thread in zip(self._slow_paths, serving, strict=True):
                    slow_path.workers_ended.set()
                    thread.join()
                self._guard(self._finish, time.perf_counter() - self._began, stuck)
        finally:
            with self._stats_lock:
                self._segments, self._stream, self._sources = [], None, []
            atexit.unregister(self._at_exit)
            self.ended.set()

    @contextlib.contextmanager
    def _warning(self, watchdog: Watchdog) -> Iterator[None]:
        """Warns from a thread of its own, since closing the run calls users' code too."""

        def poll() -> None:
            while not over.wait(TICK):
                for message in watchdog.warnings(self.interrupted):
                    self._guard(warnings.warn, message, PipelineWarning)
                for message in [] if self.control.stopped else watchdog.stalls():
                    self._guard(warnings.warn, message, PipelineWarning)

        over = threading.Event()
        thread = self._thread(poll)
        try:
            yield
        finally:
            over.set()
            thread.join()

    def _await(self, threads: dict[threading.Thread, Worker | None], watchdog: Watchdog) -> bool:
        """Waits for them all, or gives up on those whose stages do not return. Returns whether it did."""
        lost: list[Worker | None] = []
        while left := [each for each, worker in threads.items() if each.is_alive() and worker not in lost]:
            left[0].join(TICK)
            if left[0].is_alive():
                for worker, error in watchdog.stuck(self.control.stopped).items():
                    self.control.fail(error)
                    self._give_up(worker, next(each for each in threads if threads[each] is worker))
                    lost.append(worker)
        return bool(lost)

    def _give_up(self, worker: Worker, thread: threading.Thread) -> None:
        tables = [table for segment in self._segments for table in segment.device.program.effects.tables]
        ctypes.pythonapi.Py_IncRef(ctypes.py_object([each.array for each in tables]))  # a pause may swap them
        worker.detach()
        thread.join(TICK)
        self._guard(worker.count_inflight_as_aborted)
        if (
            self._stream_output and worker in self._segments[-1].workers
        ):  # nothing will take the stream's packets now
            self._stream_output.rows.close_reader()

    def _thread(self, task: Task) -> threading.Thread:
        thread = threading.Thread(target=self._guard, args=[task], name="gpupkt-work", daemon=True)
        thread.start()
        return thread

    def _finish(self, seconds: float, stuck: bool) -> None:
        wiring, ingress = self._wiring, self._segments[0]
        with self._stats_lock:
            sources, self._sources = self._sources, []
        if stuck:  # a stage may yet touch its code, its tables and the inputs' buffers, even as Python exits
            self._kept_open.update(wiring.inputs)
            ctypes.pythonapi.Py_IncRef(
                ctypes.py_object((self._compiled, self._segments, self._resources.pop_all()))
            )
        with self._ports:
            self._resources.close()  # the GPU lets go of the ports' memory before they free it
            if not stuck:
                self._guard(self._upkeep.finish)
            for port in wiring.ports:
                self._guard(port.stop)
            counts = PortCounts(
                [source.missed() for source in sources],
                {port: port.counters() for port in wiring.ports},
                {port: [sink.unsent() for sink in port.sinks] for port in wiring.outputs},
            )
        wiring.fill_lists()
        names = [port.name for port in wiring.inputs], [port.name for port in ingress.outputs]
        self.report = dataclasses.replace(
            report_of(
                wiring, self._segments, self._stream, counts, seconds, failed=bool(self.control.errors)
            ),
            interrupted=self.interrupted,
            trace=self._recorder.traces(ingress.device, *names) if self._recorder else [],
        )
        self._last_stats = stats_of(self.report, running=False)
        for growth in (each for segment in self._segments for each in segment.device.program.growing):
            self._guard(growth.check)
        if self._stream:
            self._guard(self._stream.check, self.report)
        for check in self._compiled.checks:  # while a failure can still spare the outputs
            self._guard(check, self.report)

    def _close(self, port: Port) -> None:
        if port not in self._kept_open:
            self._guard(port.close)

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
                self._results.close_reader()
            self.ended.wait(DRAIN_SECONDS + 1)


def _work(device: ComputeDevice, worker: Worker, core: int) -> None:
    if core >= 0:
        os.sched_setaffinity(0, [core])
    with device.in_thread():
        worker.run()
