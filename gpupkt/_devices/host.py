"""The devices that run stages on the worker's own core."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gpupkt._compiler.wrapper import Launch
from gpupkt._devices.base import Device, Slots
from gpupkt._engine.executor import CpuExecutor, Executor, PythonExecutor
from gpupkt._ports.base import MbufLayout

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class CpuDevice(Device):
    name, fuses, slots, batch_size = "cpu", False, 1, 256

    def __init__(self, detail: str = "") -> None:
        self.detail = detail

    def code_for(self, layout: MbufLayout | None) -> list[Any]:
        from gpupkt._compiler.loader import LoadedCode, processor

        return [
            LoadedCode(code, self.program.reach.tables) for code in self.program.cpu_code(layout, processor())
        ]

    def load(self, stack: contextlib.ExitStack) -> Callable[[Slots, NDArray[np.int64]], Executor]:
        def make(slots: Slots, counters: NDArray[np.int64]) -> Executor:
            functions = [loaded.address for loaded in self.code[slots.job.layout]]
            return CpuExecutor(slots.batches, slots.arguments(counters.ctypes.data), functions)

        return make


class PythonDevice(Device):
    name, detail, fuses, slots, batch_size = "python", "uncompiled", False, 1, 64

    def code_for(self, layout: MbufLayout | None) -> list[Any]:
        def call(burst: Callable[[Launch], None], fields: list[int]) -> None:
            burst(Launch(*fields))

        return [functools.partial(call, burst) for burst in self.program.python_code(layout)]

    @property
    def writes_packets(self) -> bool:
        return bool(self.program.groups)  # `setattr` and the debugger can write what bytecode does not show

    @property
    def defers(self) -> bool:
        return bool(self.program.groups)

    def load(self, stack: contextlib.ExitStack) -> Callable[[Slots, NDArray[np.int64]], Executor]:
        return lambda slots, counters: PythonExecutor(
            slots.batches, slots.arguments(counters.ctypes.data), self.code[slots.job.layout]
        )
