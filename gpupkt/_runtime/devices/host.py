"""The devices that run stages on the worker's own core."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from gpupkt._compiler import build
from gpupkt._compiler.program import Program
from gpupkt._compiler.symbols import descriptors
from gpupkt._engine import kept_copies
from gpupkt._engine.executor import CpuExecutor, Executor, Mutex, PythonExecutor
from gpupkt._engine.hook import BatchHook
from gpupkt._engine.memory import Memory, prefault
from gpupkt._engine.order import OrderedSource
from gpupkt._packet.abi import LAUNCH_WORD, SECTION_LOCKS, Launch, MbufLayout
from gpupkt._runtime.devices.base import ComputeDevice, Slots
from gpupkt._tables.pause import moving

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from gpupkt._compiler.cpu.loader import LoadedCode


class CoreCode:
    """Some of a program's stages, compiled for the CPU."""

    def __init__(self, program: Program, stages: range, layouts: Iterable[MbufLayout | None]) -> None:
        from gpupkt._compiler.cpu.loader import LoadedCode, processor

        self._program, self.groups = program, program.apart(stages)
        compiled = [group for group in self.groups if group not in program.calls]
        self._code = {
            (layout, group): code
            for layout in layouts
            for group, code in zip(
                compiled, build.cpu_code(program, compiled, layout, processor()), strict=True
            )
        }
        self._loaded = {key: LoadedCode(code) for key, code in self._code.items()}
        self._copies: list[LoadedCode] = []

    def point_at_tables(self) -> None:
        tables = self._program.effects.tables
        words = descriptors(tables, [table.array.ctypes.data for table in tables])
        for loaded in itertools.chain(self._loaded.values(), self._copies):
            loaded.point_at(words)

    def executors(
        self, slots: list[Slots], counters: NDArray[np.int64], stack: contextlib.ExitStack
    ) -> list[Executor]:
        """Where there are several, they share locks, and each has a copy of the code that keeps state."""
        from gpupkt._compiler.cpu.loader import LoadedCode

        program, several = self._program, len(slots) > 1
        sections = [program.sections_in(group) if several else [] for group in self.groups]
        stateful = [*map(program.has_state, self.groups)]
        shared = Mutex() if program.calls else None  # a batch stage cuts a section in two
        mutexes = [shared or Mutex() if each and each[0].in_order else None for each in sections]
        locks = [Memory(SECTION_LOCKS if each else 1) for each in sections if several]
        stack.callback(locks.clear)
        stack.callback(self._copies.clear)
        for memory in locks:
            prefault(*memory.region)
        executors: list[Executor] = []
        with moving:
            for each, own_counters in zip(slots, counters, strict=True):
                source, keys = each.config.source, [(each.config.layout, group) for group in self.groups]
                loaded = [*map(self._loaded.get, keys)]
                arguments = each.arguments(own_counters.ctypes.data, len(loaded))
                for group, memory in enumerate(locks):
                    if not isinstance(source, OrderedSource) or self._shares_tables(self.groups[group]):
                        arguments[:, group, LAUNCH_WORD.sections] = memory.address
                    if stateful[group]:
                        loaded[group] = copy = LoadedCode(self._code[keys[group]])
                        self._copies.append(copy)
                addresses = [one.address if one else 0 for one in loaded]
                executor = CpuExecutor(each.batches, arguments, mutexes, addresses)
                if isinstance(source, OrderedSource):
                    pairs = zip(locks, self.groups, strict=True)
                    waivable = [memory.address * self._commutes(group) for memory, group in pairs]
                    firsts = [group.start if program.has_state(group) else -1 for group in self.groups]
                    executor.take_turns(source, firsts, waivable)
                executors.append(executor)
            self.point_at_tables()
        return executors

    def span_of(self, stages: range) -> tuple[int, int]:
        """The first and the end of its own groups that these stages are, or zeros."""
        own = [number for number, group in enumerate(self.groups) if group.start in stages]
        return (own[0], own[-1] + 1) if own else (0, 0)

    def _shares_tables(self, group: range) -> bool:
        """Whether another group uses its written tables, so that its own turn does not leave it alone."""
        written = self._program.written_by(group)
        return any(written & self._program.slots_of(other) for other in self.groups if other != group)

    def _commutes(self, group: range) -> bool:
        """Whether its updates give the same result in any order, which the rounding of floats does not."""
        program = self._program
        floats = any(program.effects.tables[slot].dtype.kind == "f" for slot in program.written_by(group))
        return program.plan.stages[group.start].order == "atomic" and not floats


def prefault_tables(program: Program) -> None:
    for table, use in zip(program.effects.tables, program.plan.tables, strict=True):
        if not table.takes_updates:  # stages read only the parts of those that Python has written
            prefault(table.array.ctypes.data, table.array.nbytes, use.written)


class HostDevice(ComputeDevice):
    def load(self, stack: contextlib.ExitStack) -> None:
        prefault_tables(self.program)


class CpuDevice(HostDevice):
    name, fuses, slots, batch_size = "cpu", False, 1, 256
    takes_chunks = True

    def __init__(self, detail: str = "") -> None:
        self.detail = detail

    def compile_for(self, layouts: set[MbufLayout | None]) -> None:
        self._code = CoreCode(self.program, range(self.program.stages), layouts)

    def point_at_tables(self) -> None:
        self._code.point_at_tables()

    @property
    def can_copy(self) -> bool:
        return not (self.program.calls or self.program.plan.copies)

    def headroom(self, slots: Slots, stack: contextlib.ExitStack) -> BatchHook | None:
        headroom = self._headroom(slots, stack)
        if not headroom or self.program.plan.whole_writers:
            return headroom
        return kept_copies.hook_for(headroom, slots.depth)

    def make_executors(self, slots: list[Slots], stack: contextlib.ExitStack) -> list[Executor]:
        return self._code.executors(slots, self.counters, stack)


class PythonDevice(HostDevice):
    name, detail, fuses, slots, batch_size = "python", "uncompiled", False, 1, 64

    def compile_for(self, layouts: set[MbufLayout | None]) -> None:
        def call(burst: Callable[[Launch], None], fields: list[int]) -> None:
            burst(Launch(*fields))

        self._code: dict[MbufLayout | None, list[Callable[[list[int]], None]]] = {
            layout: [functools.partial(call, burst) for burst in build.python_code(self.program, layout)]
            for layout in layouts
        }

    @property
    def writes_packets(self) -> bool:
        return bool(self.program.groups)  # `setattr` and the debugger can write what bytecode does not show

    @property
    def defers(self) -> bool:
        return bool(self.program.groups)

    @property
    def numbers_packets(self) -> bool:
        return bool(self.program.groups)

    def make_executors(self, slots: list[Slots], stack: contextlib.ExitStack) -> list[Executor]:
        """Uncompiled stages take no turns, so only one worker at a time runs any that write."""
        program, mutex = self.program, Mutex()
        mutexes = [mutex if program.has_state(group) else None for group in program.groups]
        return [
            PythonExecutor(
                each.batches,
                each.arguments(counters.ctypes.data, len(mutexes)),
                mutexes,
                self._code[each.config.layout],
                len(slots) > 1,
            )
            for each, counters in zip(slots, self.counters, strict=True)
        ]
