"""What a pipeline asks of a device."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gpupkt._compiler.program import Program
from gpupkt._compiler.reorder_keys import VALUES
from gpupkt._engine.batch import BatchStorage
from gpupkt._engine.executor import Executor
from gpupkt._engine.headroom import ROW_COUNT, Headroom
from gpupkt._engine.hook import BatchHook
from gpupkt._engine.mbuf_reader import MbufReader
from gpupkt._engine.memory import Memory, prefault
from gpupkt._engine.port import Source
from gpupkt._engine.run_control import RunControl
from gpupkt._engine.turnstile import Claim, Turnstile
from gpupkt._packet.abi import KEPT_ROW, LAUNCH_WORD, LONGEST_UNTRUNCATED, NOTE_WORDS, Launch, MbufLayout
from gpupkt._packet.extras import RING_START, RING_WORDS
from gpupkt._packet.verdict_codes import COUNTER_WORDS
from gpupkt._stages.stage import Stage
from gpupkt._stream.payload_copier import CpuPayloadCopier, PayloadCopier
from gpupkt._stream.slot_assigner import SlotAssigner
from gpupkt._tables.pause import guarding, moving
from gpupkt._tables.table import Table
from gpupkt._util.checks import whole
from gpupkt._util.errors import InputError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from gpupkt._cuda.driver import Gpu


@dataclass(frozen=True)
class WorkerConfig:
    """One worker's RX queue, batches and outputs."""

    source: Source
    layout: MbufLayout | None
    input: int
    outputs: int
    slots: int
    batch_size: int
    exits: int  # the outputs that stages can send to at once
    back: int  # the one that replies go to, or -1
    discards: bool  # nothing reads what the stages write to packets


class Slots:
    """A worker's batches, and the other host memory that its stages write."""

    def __init__(self, config: WorkerConfig, program: Program, numbered: bool) -> None:
        self.config = config
        self.batches = [BatchStorage(config.batch_size) for _ in range(config.slots)]
        self.values = [Memory(8 * config.batch_size * program.value_rows) for _ in self.batches]
        # See KEPT_ROW. A GPU keeps the sources in its own memory.
        key_rows = KEPT_ROW + len(program.reorder_keys[len(VALUES) :])
        self.reorder_keys = [Memory(8 * config.batch_size * key_rows) for _ in self.batches]
        self.sources = [block.address + 8 * config.batch_size * 3 for block in self.reorder_keys]
        row, self._record_words = 8 * config.batch_size, program.record_words
        has_headroom = program.plan.resizes or program.plan.copies or config.source.read_only
        self.headroom = [Memory(row * ROW_COUNT) for _ in self.batches if has_headroom]
        self.untruncated = LONGEST_UNTRUNCATED * program.plan.untruncates
        self.depth = np.zeros(1, np.int64)
        self.record_buffers = [
            Memory(row * (1 + program.record_words)) for _ in self.batches if program.records
        ]
        self.spill = Memory(RING_START + 8 * RING_WORDS) if program.records else None
        self.notes = Memory(row * NOTE_WORDS) if program.has_headers else None  # of the one traced batch
        self._arguments: list[NDArray[np.int64]] = []
        self.numbers = [Memory(2 * row) for _ in self.batches if numbered]
        for block in self.blocks:
            prefault(*block.region)

    @property
    def blocks(self) -> list[Memory]:
        return [
            *self.values,
            *self.reorder_keys,
            *self.numbers,
            *self.headroom,
            *self.record_buffers,
            *filter(None, [self.spill, self.notes]),
            *(each.memory for each in self.batches),
        ]

    def arguments(self, counters: int, groups: int) -> NDArray[np.int64]:
        """A `Launch` for each slot and group."""
        config = self.config
        launches = [
            Launch(
                values=self.values[slot].address,
                reorder_keys=self.reorder_keys[slot].address,
                sources=self.sources[slot],
                capacity=config.batch_size,
                input=config.input,
                outputs=config.outputs,
                counters=counters,
                exits=config.exits,
                back=config.back,
                numbers=self.numbers[slot].address if self.numbers else 0,
                headroom=self.headroom[slot].address if self.headroom else 0,
                untruncated=self.untruncated,
                depth=self.depth.ctypes.data if self.headroom and config.source.descriptors else 0,
                records=self.record_buffers[slot].address if self.record_buffers else 0,
                record_words=self._record_words,
                spill=self.spill.address if self.spill else 0,
            )
            for slot in range(config.slots)
        ]
        self._arguments.append(np.array(launches, np.int64)[:, None].repeat(groups, axis=1))
        return self._arguments[-1]

    def keep_notes(self, wanted: bool) -> None:
        """Whether stages note the headers that they open, from the next launch on."""
        for arguments in self._arguments:
            arguments[:, :, LAUNCH_WORD.notes] = self.notes.address if self.notes and wanted else 0

    def take_notes(self, index: int) -> list[int]:
        """Those of one packet, which it clears."""
        if not self.notes:
            return []
        words = np.ndarray(NOTE_WORDS, np.int64, memoryview(self.notes), 8 * NOTE_WORDS * index)
        notes: list[int] = words[1 : 1 + words[0]].tolist()
        words[0] = 0
        return notes


class ComputeDevice:
    """Compiles a pipeline's stages once, and gives each run's workers their executors."""

    name: str
    detail: str
    fuses: bool  # neighbouring stages run as one, unless they are being profiled
    slots: int  # batches in flight
    batch_size: int
    takes_chunks = False  # its workers can share an input, and keep its order
    chunk_batch_size = 4096  # for those workers
    # The most behind a driver. So many mbufs stay in the core's cache, and the RX ring is soon polled again.
    driver_batch_size = 1024
    gpu: Gpu | None = None
    seed = 0

    def compile(
        self, program: Program, stages: list[Stage], layouts: set[MbufLayout | None], outputs: int, live: bool
    ) -> None:
        self.program, self.stages, self.live = program, stages, live
        self.outputs = outputs  # that `pkt.output` may name
        self.slow_paths = [stage.slow_path for stage in stages]  # a stage may get another when built again
        self.upkeeps = [stage.upkeep for stage in stages]
        self.stage_names = [stage.name for stage in stages]
        self.fragment_orders = sorted({each for stage in stages for each in stage.first_fragment_first})
        longest = [whole("longest_packet", stage.longest_packet, 0, 1 << 20) for stage in stages]
        self.longest = max(longest, default=0) if program.plan.resizes else 0
        if program.groups:
            self.compile_for({*map(self.layout_for, layouts)})

    def layout_for(self, layout: MbufLayout | None) -> MbufLayout | None:
        """How stages get the packets of a port with some layout. Those that may outgrow mbufs are copied."""
        return None if self.longest else layout

    def names_of(self, steps: range) -> list[str]:
        """Of the stages that those are, or are steps of."""
        return [
            self.stage_names[n] for n in steps if n == steps.start or not self.program.positions[n].continues
        ]

    def compile_for(self, layouts: set[MbufLayout | None]) -> None:
        raise NotImplementedError

    @property
    def writes_packets(self) -> bool:
        return self.program.plan.writes_packets

    def chunk_bytes(self) -> int:
        """Of a shared input. So many stay in a core's cache, and are one batch even if they are all ARP."""
        return 224 << 10

    @property
    def can_copy(self) -> bool:
        """Whether it can give the stages their own copies of packets that nothing reads after them."""
        return False

    @property
    def defers(self) -> bool:
        return self.program.plan.defers

    @property
    def numbers_packets(self) -> bool:
        return self.program.numbers_packets

    def prepare(self, live: bool, stack: contextlib.ExitStack) -> None:
        """Makes the tables and the code ready, before a run's ports open and until `stack` closes."""
        if not self.program.groups:
            return
        for growth in self.program.growing:
            growth.prepare(live, self.gpu is not None)
        with moving:
            effects = self.program.effects
            self.gate = stack.enter_context(
                guarding([*effects.tables, *effects.objects(object), *self.stages])
            )
            for scanner in self.program.scanners:
                scanner.prepare(live)
            self.claim = self.new_claim()
            stack.callback(self._give_up_claim)
            for table, use in zip(self.program.effects.tables, self.program.plan.tables, strict=True):
                stack.enter_context(self._claim(table, use.written))
            self.load(stack)
            for table in self.program.effects.tables:
                stack.enter_context(self._following(table))

    def executors(self, slots: list[Slots], stack: contextlib.ExitStack) -> list[Executor]:
        """Makes the executors, whose resources last until `stack` closes. `counters` is filled in then."""
        self.counters = np.zeros((len(slots), self.program.stages, COUNTER_WORDS), np.int64)
        if not self.program.groups:
            return [Executor(each.batches, each.arguments(0, 0)) for each in slots]
        executors = self.make_executors(slots, stack)
        for executor, each in zip(executors, slots, strict=True):
            in_order = self.program.calls or (self.program.plan.sections and self.writes_packets)
            if in_order and each.config.layout and not executor.reader:
                executor.reader = MbufReader(each.config.layout)
        return executors

    def new_claim(self) -> Claim:
        return Claim()

    def turnstile(self, control: RunControl, config: WorkerConfig) -> Turnstile:
        return Turnstile(self.claim, control, config.slots)

    def packets_on_core(self, stage: int) -> int:
        """How many packets were in the batches for which a GPU left a stage to the workers' cores."""
        return 0

    def seconds_on_core(self) -> dict[range, float]:
        """How long the cores took for those, by the groups that they ran them in."""
        return {}

    def load(self, stack: contextlib.ExitStack) -> None:
        """Loads the code and its tables, and points it at them."""
        raise NotImplementedError

    def point_at_tables(self) -> None:
        """Tells the loaded code where its tables are now."""

    def make_executors(self, slots: list[Slots], stack: contextlib.ExitStack) -> list[Executor]:
        raise NotImplementedError

    def copiers(
        self, slots: list[Slots], assigner: SlotAssigner, stack: contextlib.ExitStack
    ) -> list[PayloadCopier]:
        """Each worker's payload copier. It is called after `executors`."""
        copying = self.program.copying
        assert copying
        return [
            CpuPayloadCopier(
                assigner, number, each.reorder_keys, each.config.batch_size, copying, each.config.layout
            )
            for number, each in enumerate(slots)
        ]

    def headroom(self, slots: Slots, stack: contextlib.ExitStack) -> BatchHook | None:
        """A worker's hook, if its packets need room or copies. It is called after `executors`."""
        return self._headroom(slots, stack)

    def _headroom(self, slots: Slots, stack: contextlib.ExitStack, staging_bytes: int = 0) -> Headroom | None:
        config, plan = slots.config, self.program.plan
        if not slots.headroom or (config.layout and not plan.copies):
            return None
        clones = config.outputs + 1 if plan.copies else 0
        return Headroom(
            config.source, slots.batches, slots.headroom, plan.resizes, slots.untruncated, clones,
            self.longest, self.memory_registrar(stack), staging_bytes,
        )  # fmt: skip

    def memory_registrar(self, stack: contextlib.ExitStack) -> Callable[[Memory], None]:
        """A function that lets stages use more host memory, until `stack` closes."""
        return lambda memory: None

    def refresh_counters(self) -> None:
        """Brings `counters` up to date during a run."""

    def in_thread(self) -> contextlib.AbstractContextManager[None]:
        """What a worker's thread runs inside."""
        return self.gpu.current() if self.gpu else contextlib.nullcontext()

    def _give_up_claim(self) -> None:
        with moving:
            self.claim.close()

    @contextlib.contextmanager
    def _claim(self, table: Table, writes: bool) -> Iterator[None]:
        """Refuses a table that is written in one memory while it is in use in another."""
        claim = (self.gpu.ordinal if self.gpu else None, writes, self.claim)
        for place, written, other in table.claims:
            if writes or written:
                if place != claim[0]:
                    raise InputError(
                        f"{table!r} is in use by a running pipeline on another device, and may be written"
                    )
                self.claim.add_rival(other)
        table.claims.append(claim)
        try:
            yield
        finally:
            with moving:
                table.claims.remove(claim)

    @contextlib.contextmanager
    def _following(self, table: Table) -> Iterator[None]:
        table.on_move.append(self.point_at_tables)
        try:
            yield
        finally:
            with moving:
                table.on_move.remove(self.point_at_tables)
