"""The device that runs stages as CUDA kernels, straight on the ports' buffers."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from gpupkt._compiler import build
from gpupkt._compiler.gpu.payload_copy import copy_shape
from gpupkt._compiler.symbols import DESCRIPTORS, ENTRY, descriptors
from gpupkt._cuda import table_updates
from gpupkt._cuda.batch_order import BatchOrder
from gpupkt._cuda.core_runner import CoreRunner
from gpupkt._cuda.counters import Counters
from gpupkt._cuda.driver import Gpu
from gpupkt._cuda.executor import CudaExecutor
from gpupkt._cuda.launcher import Launcher
from gpupkt._cuda.mbuf_prefetcher import MbufPrefetcher
from gpupkt._cuda.mirror import Mirror
from gpupkt._cuda.pinning import Pins, RegionList
from gpupkt._cuda.table_updates import TableUpdates, applied_by
from gpupkt._engine.executor import Executor
from gpupkt._engine.headroom import Headroom
from gpupkt._engine.mbuf_reader import MbufReader
from gpupkt._engine.memory import Memory
from gpupkt._engine.order import OrderedSource
from gpupkt._engine.run_control import RunControl
from gpupkt._engine.turnstile import Claim, Turnstile
from gpupkt._packet.abi import (
    BLOCK,
    LAUNCH_WORD,
    SHARED_BYTES,
    TALLIES,
    TALLY_BYTES,
    TURN_WORDS,
    WARP,
    MbufLayout,
)
from gpupkt._packet.access import LINE
from gpupkt._runtime.devices import sections
from gpupkt._runtime.devices.base import ComputeDevice, Slots, WorkerConfig
from gpupkt._runtime.devices.host import CoreCode, prefault_tables
from gpupkt._stream.payload_copier import CudaPayloadCopier, PayloadCopier
from gpupkt._stream.slot_assigner import SlotAssigner
from gpupkt._tables.pause import moving
from gpupkt._tables.table import Table
from gpupkt._util.errors import InputError, RunError

if TYPE_CHECKING:
    from numpy.typing import NDArray

# A batch's memory for copies of whole packets holds jumbo frames, or in a small batch any IP packet.
JUMBO_BYTES, LONGEST_BYTES, SMALL_BATCH = 10 << 10, 80 << 10, 512
STAGING_SHARE = 512  # it is at most one part in so many of the GPU's


class CudaDevice(ComputeDevice):
    fuses, slots, batch_size = True, 8, 4096
    takes_chunks = True
    gpu: Gpu
    uses_core = True  # for `Program.core`, unless the packets are in the GPU's memory
    spares_launches = True  # the core runs a live input's small batches, if the stages have no state

    def __init__(self, name: str, gpu: Gpu, why: str = "") -> None:
        self.name, self.detail, self.gpu = name, ", ".join(filter(None, [gpu.name, why])), gpu
        self._copy_code: dict[MbufLayout | None, bytes] = {}
        self._cubins: dict[tuple[MbufLayout | None, range], bytes] = {}
        self._executors: dict[Slots, CudaExecutor] = {}
        self._core: CoreCode | None = None
        self._runners: list[CoreRunner] = []
        self._counters: Counters | None = None

    def compile_for(self, layouts: set[MbufLayout | None]) -> None:
        program = self.program
        if program.plan.sections:
            self.batch_size = min(self.batch_size, sections.largest_batch(self.gpu))
            self.chunk_batch_size = min(self.chunk_batch_size, sections.largest_batch(self.gpu))
        if program.core and self.uses_core:
            self._core = CoreCode(program, program.core, layouts)
        elif self.live and program.is_stateless and self.spares_launches:
            self._core = CoreCode(program, range(program.stages), layouts)
        for layout in layouts:
            if program.copying:
                self._copy_code[layout] = build.payload_copy_code(program, layout, self.gpu.capability)
            on_core = self._core_groups if self._stays else []
            self._compile([each for each in program.compiled_groups if each not in on_core], layout)

    def _compile(self, groups: list[range], layout: MbufLayout | None) -> None:
        cubins = build.cuda_code(self.program, groups, layout, self.gpu.capability)
        self._cubins |= {(layout, group): cubin for group, cubin in zip(groups, cubins, strict=True)}

    @property
    def _core_groups(self) -> list[range]:
        """There are several if batch stages stand between them."""
        return [group for group in self.program.compiled_groups if group.start in self.program.core]

    @property
    def _stays(self) -> bool:
        """Whether the core's stages stay there."""
        return self._core is not None and self.program.is_in_order

    @property
    def _shared_bytes(self) -> int:
        if self.program.plan.sections:
            return 2 * SHARED_BYTES + 8 * TURN_WORDS * BLOCK
        return SHARED_BYTES * (1 + self.program.plan.coalesced_reads)

    def chunk_bytes(self) -> int:
        """A worker reads one chunk while the GPU has another. Two fit its cache, unless the GPU is slower."""
        plan = self.program.plan
        return (
            2 << 20 if plan.coalesced_reads else 1 << 20 if plan.sections or plan.walks_packets else 512 << 10
        )

    @property
    def can_copy(self) -> bool:
        """A copy lasts for one kernel, so that must be the last, and the only one that writes."""
        plan, last = self.program.plan, self.program.groups[-1:]
        is_on_gpu = any(
            plan.first_writer in group and not (self._stays and group in self._core_groups) for group in last
        )
        return is_on_gpu and not (plan.copies or self.program.calls)

    def headroom(self, slots: Slots, stack: contextlib.ExitStack) -> Headroom | None:
        config = slots.config
        if not (config.discards and self.can_copy) or config.source.on_gpu:
            return self._headroom(slots, stack)
        executor = self._executors[slots]
        executor.headroom = self._headroom(slots, stack, executor.staging_bytes)
        return executor.headroom

    def new_claim(self) -> Claim:
        return Claim(self._settle, self._stays)

    def _settle(self, on_core: bool) -> None:
        program = self.program
        on_host = program.slots_of(program.core) if on_core else set()
        for slot in on_host | program.slots_of(range(program.stages)):
            table = program.effects.tables[slot]
            with table.lock:
                self._mirrors[slot].settle(table.array, slot in on_host, program.plan.tables[slot].written)
        if self._counters and on_core != self.claim.on_core:
            self._counters.hand_over_spill(on_core)

    def load(self, stack: contextlib.ExitStack) -> None:
        stack.callback(self._executors.clear)
        if self._core:
            prefault_tables(self.program)
        self._mirrors = [
            stack.enter_context(mirrored(table, self.gpu)) for table in self.program.effects.tables
        ]
        self._kernels: dict[tuple[MbufLayout | None, range], int] = {}
        self._descriptors: list[int] = []
        self._updates: TableUpdates | None = None
        self._load_kernels(stack)

    def _load_kernels(self, stack: contextlib.ExitStack) -> None:
        for key in self._cubins.keys() - self._kernels.keys():
            module = self._module(self._cubins[key], stack)
            self._descriptors.append(
                self.gpu.create("cuModuleGetGlobal_v2", None, module, DESCRIPTORS.encode())
            )
            self._kernels[key] = self._kernel(module)
            if self.program.updated and not self._updates:
                self._updates = stack.enter_context(applied_by(self.gpu, self._kernels[key]))
        self.point_at_tables()

    def point_at_tables(self) -> None:
        words = descriptors(self.program.effects.tables, [mirror.address for mirror in self._mirrors])
        self.gpu.upload_in_order([(block, words.ctypes.data, words.nbytes) for block in self._descriptors])
        if self._core:
            self._core.point_at_tables()

    def copiers(
        self, slots: list[Slots], assigner: SlotAssigner, stack: contextlib.ExitStack
    ) -> list[PayloadCopier]:
        assert self.program.copying
        shape, table = copy_shape(self.program.copying), 0
        if (levels := np.frombuffer(self.program.copying.table, np.uint8)).size:
            table = self.gpu.allocate(levels.size)
            stack.callback(self.gpu.free, table)
            self.gpu.upload(table, levels.ctypes.data, levels.size)
        kernels = {
            layout: self._kernel(self._module(cubin, stack)) for layout, cubin in self._copy_code.items()
        }
        return [
            CudaPayloadCopier(
                assigner, number, each.reorder_keys, each.config.batch_size,
                self._executors[each].launcher, kernels[each.config.layout], shape, table, each.sources,
                self._clocks((each.config.slots,), shape.threads, stack),
            )
            for number, each in enumerate(slots)
        ]  # fmt: skip

    def memory_registrar(self, stack: contextlib.ExitStack) -> Callable[[Memory], None]:
        blocks: list[Memory] = []
        stack.callback(blocks.clear)  # keeps them mapped until they are no longer registered
        pins = stack.enter_context(contextlib.closing(Pins(self.gpu)))

        def register_memory(memory: Memory) -> None:
            blocks.append(memory)
            pins.add(*memory.region)

        return register_memory

    def _clocks(
        self, launches: tuple[int, ...], threads: int, stack: contextlib.ExitStack
    ) -> NDArray[np.int64]:
        """Room for the two times that each warp of each launch writes."""
        shape = *launches, -(-threads // BLOCK) * BLOCK // WARP, 2
        memory = Memory(8 * int(np.prod(shape)))
        self._pin([memory], stack)
        return np.ndarray(shape, np.int64, memoryview(memory))

    def _pin(self, blocks: list[Memory], stack: contextlib.ExitStack) -> None:
        register_memory = self.memory_registrar(stack)
        for memory in blocks:
            register_memory(memory)

    def _module(self, cubin: bytes, stack: contextlib.ExitStack) -> int:
        module = self.gpu.create("cuModuleLoadData", cubin)
        stack.callback(self.gpu.destroy, "cuModuleUnload", module)
        return module

    def _kernel(self, module: int) -> int:
        return self.gpu.create("cuModuleGetFunction", module, ENTRY.encode())

    def make_executors(self, slots: list[Slots], stack: contextlib.ExitStack) -> list[Executor]:
        program = self.program
        core = None if any(each.config.source.on_gpu for each in slots) else self._core
        if self._stays and not core:
            if len(self._core_groups) > 1 and len(slots) > 1:
                raise InputError(
                    "with packets in the GPU's memory and several RX queues, stages that run in order must "
                    "all be on one side of a batch stage"
                )
            self.claim.start_on_gpu()
            for layout in {each.config.layout for each in slots}:
                self._compile(self._core_groups, layout)
            with moving:
                self._load_kernels(stack)
        self._counters = counters = stack.enter_context(contextlib.closing(Counters(self.gpu, self.counters)))
        launches = [self._launches(*each, stack) for each in zip(slots, counters.addresses, strict=True)]
        needs_core = bool(core and program.core)
        executors = [self._executor(*each, needs_core, stack) for each in zip(slots, launches, strict=True)]
        self._runners = self._core_runners(core, slots, counters, stack) if core else []
        for executor, runner in zip(executors, self._runners, strict=False):
            executor.core = runner
        if program.plan.sections:
            sections.give_memory(self.gpu, program, launches, stack)
            self._keep_order(executors, [each.config for each in slots], bool(core))
        return [*executors]

    def _core_runners(
        self, core: CoreCode, slots: list[Slots], counters: Counters, stack: contextlib.ExitStack
    ) -> list[CoreRunner]:
        spans = [*map(core.span_of, self.program.groups)]
        return [
            CoreRunner(executor, spans, each.config.source, self.claim)
            for executor, each in zip(core.executors(slots, counters.on_core, stack), slots, strict=True)
        ]

    def _keep_order(self, executors: list[CudaExecutor], configs: list[WorkerConfig], has_core: bool) -> None:
        program, shared = self.program, isinstance(configs[0].source, OrderedSource)
        movable = has_core and not self._stays
        placement = sections.placement_for(program, 1 if shared else len(configs)) if movable else None
        group = program.groups.index(self._core_groups[0]) if has_core else -1
        order = BatchOrder(len(configs), self.slots, len(program.groups), self.claim, group, placement)
        for worker, (executor, config) in enumerate(zip(executors, configs, strict=True)):
            executor.keep_order(order, config.source, worker, config.batch_size)
            if isinstance(config.source, OrderedSource):
                executor.take_turns(config.source, sections.turns_of(program))

    def turnstile(self, control: RunControl, config: WorkerConfig) -> Turnstile:
        shares = [
            sections.share_of(self.gpu, kernel, self._shared_bytes, config.batch_size)
            for kernel in self._kernels.values()
            if self.program.plan.sections
        ]
        whole = config.batch_size if isinstance(config.source, OrderedSource) else 0
        return Turnstile(self.claim, control, config.slots, self.gpu.ordinal, max(shares, default=0), whole)

    def packets_on_core(self, stage: int) -> int:
        is_cores = self._core and any(stage in group for group in self._core.groups)
        return sum(each.packets for each in self._runners) if is_cores else 0

    def seconds_on_core(self) -> dict[range, float]:
        seconds = map(sum, zip(*(each.executor.seconds() for each in self._runners), strict=True))
        return dict(zip(self._core.groups if self._core else [], seconds, strict=False))

    def _launches(self, slots: Slots, counters: int, stack: contextlib.ExitStack) -> NDArray[np.int64]:
        config = slots.config
        self._pin(slots.blocks, stack)
        if self.program.copying:
            sources = self.gpu.allocate(8 * config.batch_size * config.slots)
            stack.callback(self.gpu.free, sources)
            slots.sources = [sources + 8 * config.batch_size * slot for slot in range(config.slots)]
        arguments = slots.arguments(counters, len(self.program.groups))
        arguments[:, :, LAUNCH_WORD.updates] = self._updates.address if self._updates else 0
        arguments[:, -1, LAUNCH_WORD.discards] = config.discards
        for own, storage in zip(arguments[:, -1], slots.batches, strict=True):
            own[LAUNCH_WORD.new_length] = storage.addresses()["length"]
            own[LAUNCH_WORD.new_link_type] = storage.addresses()["link_type"]
        if config.source.descriptors and not (
            self.defers or any(self.slow_paths) or self.program.plan.copies
        ):
            self._give_tallies(arguments[:, -1], stack)
        return arguments

    def _give_tallies(self, launches: NDArray[np.int64], stack: contextlib.ExitStack) -> None:
        """Has these count their verdicts, which nothing may change afterwards."""
        places = (TALLIES * TALLY_BYTES + LINE) * np.arange(len(launches) + 1)
        on_host = Memory(int(places[-1]))
        self._pin([on_host], stack)
        tables = self.gpu.allocate(on_host.size)
        stack.callback(self.gpu.free, tables)
        self.gpu.upload(tables, *on_host.region)
        launches[:, LAUNCH_WORD.tallies] = tables + places[:-1]
        launches[:, LAUNCH_WORD.host_tallies] = on_host.address + places[:-1]

    def _give_staging(
        self, config: WorkerConfig, arguments: NDArray[np.int64], stack: contextlib.ExitStack
    ) -> int:
        """Returns how many bytes each slot has for copies of whole packets."""
        wanted = max(config.batch_size * JUMBO_BYTES, min(config.batch_size, SMALL_BATCH) * LONGEST_BYTES)
        size = min(wanted, self.gpu.total_bytes() // STAGING_SHARE & -LINE)
        staging = self.gpu.allocate(size * config.slots)
        stack.callback(self.gpu.free, staging)
        arguments[:, :, LAUNCH_WORD.staging] = staging + size * np.arange(config.slots)[:, None]
        return size

    def _executor(
        self, slots: Slots, arguments: NDArray[np.int64], has_core: bool, stack: contextlib.ExitStack
    ) -> CudaExecutor:
        gpu, config, plan, groups = self.gpu, slots.config, self.program.plan, self.program.groups
        clocks = self._clocks(
            (config.slots, len(groups)), config.batch_size + BLOCK, stack
        )  # with a spare warp
        for slot, group in np.ndindex(config.slots, len(groups)):
            arguments[slot, group, LAUNCH_WORD.clocks] = clocks[slot, group].ctypes.data
        regions = stack.enter_context(contextlib.closing(RegionList(gpu)))
        has_calls = bool(self.program.calls)
        reader = MbufReader(config.layout) if config.layout and (plan.sections or has_calls) else None

        def grow() -> bool:
            on_gpu = config.source.gpu_regions()
            if on_gpu and has_core:
                raise RunError(
                    "a pool in the GPU's memory must be made before a pipeline with ordered stages starts"
                )
            grown = regions.update(config.source.regions(), on_gpu)
            arguments[:, :, LAUNCH_WORD.regions] = regions.address
            if reader:
                reader.ranges, reader.follows = (
                    np.array(regions.ranges, np.uint64).reshape(-1, 2),
                    plan.resizes or has_calls,
                )
            return grown

        grow()
        streams = []
        for _ in range(config.slots):
            streams.append(gpu.create_stream())
            stack.callback(gpu.destroy, "cuStreamDestroy_v2", streams[-1])
        launcher = Launcher(gpu, streams, self._shared_bytes)
        prefetcher = (
            MbufPrefetcher(config.layout, config.source.fills_mbufs)
            if config.layout and not plan.resizes
            else None
        )
        kernels = [self._kernels.get((config.layout, group), 0) for group in groups]
        ring = self._updates.ring if self._updates else None
        staging = self._give_staging(config, arguments, stack)
        executor = CudaExecutor(
            slots.batches, arguments, launcher, kernels, clocks, grow, prefetcher, ring, staging
        )
        executor.reader, self._executors[slots] = reader, executor
        return executor

    def refresh_counters(self) -> None:
        if self._counters:
            self._counters.refresh()


@contextlib.contextmanager
def mirrored(table: Table, gpu: Gpu) -> Iterator[Mirror]:
    """Keeps a table on a GPU."""

    def leave() -> None:
        with table.lock:
            mirror.users -= 1
            with contextlib.suppress(RunError):  # the GPU has failed, which the run reports
                mirror.pull(table.array)
            if not mirror.users:
                del table.mirrors[gpu.ordinal]
                table_updates.flush_updates(gpu)
                gpu.free(mirror.address)

    with contextlib.ExitStack() as stack:
        with table.lock:
            mirror = table.mirrors.get(gpu.ordinal) or Mirror(gpu, table.array)
            table.mirrors[gpu.ordinal] = mirror
            mirror.users += 1
            stack.callback(leave)
            if mirror.users == 1:
                mirror.settle(table.array, on_core=False, writes=False)
        yield mirror
