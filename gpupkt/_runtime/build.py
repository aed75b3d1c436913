"""What a pipeline keeps between runs, and the compiling of its packet stages."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from gpupkt._compiler.analysis.plan import Plan, strictest
from gpupkt._compiler.program import Program
from gpupkt._engine.run_control import RunControl
from gpupkt._ports.base import Port
from gpupkt._ports.wiring import Wiring
from gpupkt._runtime.devices import ComputeDevice, choose_device
from gpupkt._runtime.files import files_of, holding, parts_of
from gpupkt._runtime.graph import Graph, StageList
from gpupkt._stages.stage import Named, Setup
from gpupkt._stream.reorder import ToArrays
from gpupkt._tables.records import Records
from gpupkt._tables.tabular import Tabular
from gpupkt._util.files.guard import Loadable, check_apart
from gpupkt._util.files.output import OutputFile
from gpupkt._util.report import Report

STREAM_BATCH_BYTES = 4 << 20
CALLED_BATCH = 4096  # packets, to pay for a call of Python
T = TypeVar("T")


@dataclass(frozen=True)
class Compiled:
    wiring: Wiring
    graph: Graph
    ingress: ComputeDevice
    egress: ComputeDevice | None  # for the packets that a stream makes
    trace: int
    dropped: OutputFile | None
    idle_sleep: float
    metrics: tuple[str, int] | None
    reads: list[Path] = field(default_factory=list)  # the files that it was made from
    checks: list[Callable[[Report], None]] = field(default_factory=list)  # each may fail a run by its report

    @property
    def records(self) -> list[Records]:
        devices = filter(None, [self.ingress, self.egress])
        return list(dict.fromkeys(each for device in devices for each in device.program.records))

    @property
    def _stages(self) -> list[Named]:
        return [*self.graph.ingress, *self.graph.batch, *self.graph.egress]

    def reached(self, kind: type[T]) -> list[T]:
        """The objects of a class that its packet stages use."""
        devices = filter(None, [self.ingress, self.egress])
        return [each for device in devices for each in device.program.effects.objects(kind)]

    def plans(self) -> list[tuple[str, str, str]]:
        """Each packet stage's name, its plan and, if that is slow, the cause."""
        plans: list[tuple[str, str, str]] = []
        for device in filter(None, [self.ingress, self.egress]):
            program = device.program
            for index, position in enumerate(program.positions):
                name = "  " * len(position.within) + device.stage_names[index]
                _, order, cause = plans.pop() if position.continues else (name, "parallel", "")
                order = strictest([order, program.plan.stages[index].order])
                if not position.is_called:
                    plans.append((name, order, cause or program.slow_line(index)))
        return plans

    def loadables(self) -> list[Loadable]:
        parts = [each for each in parts_of(self._stages) if isinstance(each, Loadable)]
        return [*{id(each): each for each in parts + self.reached(Loadable)}.values()]

    def files_read(self) -> list[Path]:
        loaded = filter(None, (each.loaded_from for each in self.loadables()))
        return [*self.wiring.files_read(), *self.reads, *loaded]

    def side_files(self) -> list[OutputFile]:
        """What it writes besides its ports' files."""
        files = files_of(self._stages)
        files += filter(None, [self.dropped, *(each.file for each in self.records)])
        return list(dict.fromkeys(files))

    def files_written(self) -> list[OutputFile]:
        return [*self.wiring.files_written(), *self.side_files()]

    def check_files(self) -> None:
        check_apart(self.files_read(), self.files_written())

    def holding_files(self, control: RunControl) -> AbstractContextManager[None]:
        """Around a run."""
        self.check_files()
        from_files = all(port.is_reproducible() for port in self.wiring.inputs)
        for rows in self.reached(Tabular):
            rows.input_files, rows.from_files = self.files_read(), from_files and rows.from_files is not False
        return holding(self.files_written(), from_files, control)


def compile_segments(
    graph: Graph, wiring: Wiring, device: str, profile: bool, batch_size: int | None
) -> tuple[ComputeDevice, ComputeDevice | None]:
    """`Compiled.ingress` and `Compiled.egress`."""
    setup = Setup(tuple(port.name for port in wiring.inputs), tuple(port.name for port in wiring.outputs))
    inner = Setup(setup.inputs, ()) if graph.ends_in_arrays and not graph.carried else setup
    stages = _Built(graph.ingress, inner, bool(wiring.outputs) and not graph.ends_in_arrays)
    ingress = choose_device(device, bool(graph.ingress), graph.makes_arrays, wiring.inputs, stages.plan)
    _compile(ingress, stages, wiring.inputs, profile, batch_size)
    if not (graph.ends_in_arrays and (graph.packetize or graph.has_egress_stages or wiring.outputs)):
        return ingress, None
    if graph.packetize:
        graph.packetize.check_fit(wiring.bare)
    egress = choose_device(ingress.name if graph.has_egress_stages else "cpu", True)
    _compile(egress, _Built(graph.egress, setup, bool(wiring.outputs)), [], profile, batch_size)
    return ingress, egress


class _Built:
    """A segment's packet stages, each built once, for any device."""

    def __init__(self, stages: StageList, setup: Setup, sends: bool) -> None:
        self.stages, self.setup = stages, setup
        copying = stages[-1].copying if stages and isinstance(stages[-1], ToArrays) else None
        functions = stages.build(setup)
        firsts = {index: each for index, each in enumerate(stages) if not stages.positions[index].continues}
        ahead = {index: found for index, each in firsts.items() if (found := each.look_ahead(setup))}
        ordered = [bool(each.ordered) for each in stages]

        @functools.cache
        def program(fused: bool, on_gpu: bool) -> Program:
            return Program(functions, fused, ahead, copying, ordered, on_gpu, stages.positions, sends)

        self.program = program

    def plan(self) -> Plan:
        return self.program(False, False).plan


def _compile(
    device: ComputeDevice, built: _Built, inputs: Sequence[Port], profile: bool, batch_size: int | None
) -> None:
    fused, live = device.fuses and not profile, any(port.live for port in inputs)
    program = built.program(fused, bool(device.gpu))
    if device.gpu and not batch_size:
        _size_gpu_batches(device, program, live)
    if program.calls and device.name != "python":
        device.batch_size = device.driver_batch_size = max(device.batch_size, CALLED_BATCH)
    if batch_size:
        device.batch_size = device.chunk_batch_size = device.driver_batch_size = batch_size
    if profile or program.calls:
        device.slots = 1
    layouts = {port.mbuf_layout for port in inputs} or {None}
    device.compile(program, built.stages, layouts, len(built.setup.outputs), fused and live)


def _size_gpu_batches(device: ComputeDevice, program: Program, live: bool) -> None:
    plan = program.plan
    is_light = not (plan.resizes or plan.copies)  # those need memory for each packet
    device.chunk_batch_size *= 1 + is_light
    if program.copying:
        # Enough work to pay for two launches, in batches small enough that several overlap.
        device.batch_size = min(max(STREAM_BATCH_BYTES // program.copying.size, 1024), 8192)
    elif program.orders_keys or (is_light and not (live or plan.walks_packets or program.calls)):
        # Launches, or batches' turns, go one after another, and a large batch's takes little longer.
        device.batch_size, device.slots = 2 * device.batch_size, device.slots // 2
    if program.copying or program.orders_keys:
        device.driver_batch_size = device.batch_size
