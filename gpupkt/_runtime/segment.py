"""One pipeline segment: RX queues, stages and outputs, with a worker for each queue."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from gpupkt._cuda.nvtx import range_functions
from gpupkt._engine.drop_log import DropLog, DropLogger
from gpupkt._engine.hook import BatchHook
from gpupkt._engine.memory import prefault
from gpupkt._engine.order import OrderedSource
from gpupkt._engine.port import Sink, Source
from gpupkt._engine.run_control import RunControl
from gpupkt._engine.tracer import Tracer
from gpupkt._engine.tx_dispatch import TxDispatch
from gpupkt._engine.tx_queue import TxQueue
from gpupkt._engine.worker import Worker
from gpupkt._engine.worker_clock import WorkerClock
from gpupkt._packet.verdict_codes import CONSUMED, DIVERTED, MAX_EXITS, MAX_NAMES
from gpupkt._ports.base import Port
from gpupkt._runtime.devices import ComputeDevice
from gpupkt._runtime.devices.base import Slots, WorkerConfig
from gpupkt._runtime.hooks import Hooks
from gpupkt._runtime.packet_batches.calls import BatchCalls
from gpupkt._runtime.slow_path.thread import SlowPathThread
from gpupkt._runtime.trace import TraceRecorder
from gpupkt._tables.records.spill import SpillThread

RECORD_BUFFER_BYTES = 16 << 20  # for one batch
LONG_PACKET_BYTES = 32 << 20  # likewise


class RxQueue(NamedTuple):
    source: Source
    port: Port | None = None
    input: int = 0


class Segment:
    """With no outputs, packets end here."""

    def __init__(
        self,
        device: ComputeDevice,
        rx_queues: Sequence[RxQueue],
        outputs: Sequence[Port],
        control: RunControl,
        log: DropLog | None,
        stack: contextlib.ExitStack,
        discards: bool = False,
    ) -> None:
        self.device, self.outputs, self.log, self._discards = device, outputs, log, discards
        self.batch_calls: BatchCalls | None = None  # set before `create_workers`
        self.configs = [self._config(*each) for each in rx_queues]
        for source in (
            config.source for config in self.configs if config.source.live and not config.source.mbufs
        ):
            for region in source.regions():
                prefault(*region)
        self.slots = [Slots(config, device.program, device.numbers_packets) for config in self.configs]
        self.tx_dispatches = [
            self._tx_dispatch(config.source, config.batch_size, number, control)
            for number, config in enumerate(self.configs)
        ]
        if discards and not device.program.calls:
            for config, tx_dispatch in zip(self.configs, self.tx_dispatches, strict=True):
                if not tx_dispatch.shows_order():
                    config.source.lend_descriptors(config.batch_size)
        self.executors = device.executors(self.slots, stack)
        self.hooks = [Hooks(device, slots, queue, control, stack) for queue, slots in enumerate(self.slots)]
        if spills := [each.spill for each in self.hooks if each.spill]:
            stack.callback(SpillThread(spills).close)
        paths = device.slow_paths
        self.slow_path = SlowPathThread(self, paths, control) if any(paths) or device.defers else None

    def live_tx_queues(self) -> Iterator[tuple[TxQueue, str]]:
        """Each with its port's name."""
        for tx_dispatch in self.tx_dispatches:
            for tx_queue, port in zip(tx_dispatch.tx_queues, self.outputs, strict=False):
                if port.sinks[0].live:
                    yield tx_queue, port.name

    def extra_tx_dispatch(self, control: RunControl) -> TxDispatch:
        return self._tx_dispatch(Source(), 1, 0, control)

    def create_workers(
        self,
        control: RunControl,
        idle_sleep: float,
        copiers: Sequence[BatchHook] = (),
        recorder: TraceRecorder | None = None,
        new_clock: Callable[[], BatchHook | None] = lambda: None,
    ) -> None:
        self.workers: list[Worker] = []
        for number, config in enumerate(self.configs):
            hooks = [copiers[number]] if copiers else []  # first, since it may drop packets
            if recorder:
                hooks.append(Tracer(config.source, recorder, config.input, self.slots[number]))
            hooks += self.hooks[number].hooks
            if self.slow_path:
                hooks.append(self.slow_path.punt_queues[number])
            if self.batch_calls:
                hooks.append(self.batch_calls)
            hooks += filter(None, [new_clock()])
            names = self.device.names_of(range(self.device.program.stages))
            clock = WorkerClock(" + ".join(names) or "no stages", range_functions())
            executor, tx_dispatch = self.executors[number], self.tx_dispatches[number]
            writes = self.device.writes_packets
            self.workers.append(
                Worker(config.source, executor, tx_dispatch, control, writes, hooks, clock, idle_sleep)
            )
            if self.batch_calls:
                self.workers[-1].call_between(
                    self.batch_calls.for_worker(number), self.hooks[number].admissions
                )

    def _config(self, source: Source, port: Port | None, input: int) -> WorkerConfig:
        slots, size = self.device.slots, self.device.batch_size
        if isinstance(source, OrderedSource):
            slots, size = 1, self.device.chunk_batch_size
        elif source.fills_mbufs:
            size = min(size, self.device.driver_batch_size)
        size = max(min(size, RECORD_BUFFER_BYTES // (8 + 8 * self.device.program.record_words)), 1)
        if self.device.longest:
            buffers = 1 + self.device.program.plan.copies * (self.device.outputs + 2)
            size = max(min(size, LONG_PACKET_BYTES // (buffers * self.device.longest)), 1)
        if source.lendable:
            slots = min(slots, source.lendable)
            size = min(size, source.lendable // slots)
        back = self.outputs.index(port) if port in self.outputs else -1 if source.live else input
        layout, outputs = self.device.layout_for(port.mbuf_layout) if port else None, len(self.outputs)
        named, exits = self.device.outputs or 1, min(outputs, MAX_EXITS)
        return WorkerConfig(source, layout, input, named, slots, size, exits, back, self._discards)

    def _tx_dispatch(self, source: Source, batch_size: int, number: int, control: RunControl) -> TxDispatch:
        tx_queues = []
        for port in self.outputs:
            tx_queues.append(
                TxQueue(port.sinks[number % len(port.sinks)], control, port.when_full, source.live)
            )
            if self.log:
                comments = [f"out {port.name}: {reason}" for reason in tx_queues[-1].reasons]
                tx_queues[-1].drop_logger = DropLogger(self.log, len(comments), comments.__getitem__)
        nowhere = [TxQueue(Sink(), control, None, False)]
        tx_dispatch = TxDispatch(source, tx_queues or nowhere, self.device.program.stages, batch_size)
        tx_dispatch.in_step = sum(port.in_step for port in self.outputs) > 1
        if self.log:
            tx_dispatch.drop_logger = DropLogger(
                self.log, len(tx_dispatch.verdict_counts), partial(_comment, self.device)
            )
        return tx_dispatch


def _comment(device: ComputeDevice, code: int) -> str | None:
    stage, reason = divmod(code, MAX_NAMES)
    if reason in (CONSUMED, DIVERTED):
        return None
    return f"{(device.stage_names or ['in'])[stage]}: {device.program.effects.names.string(reason)}"
