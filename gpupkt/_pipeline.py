"""`Pipeline`: inputs, stages and outputs, checked and compiled."""

from __future__ import annotations

import inspect
import math
import numbers
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

from gpupkt._compiler.program import Program
from gpupkt._devices import choose_device
from gpupkt._errors import Error, InputError, PipelineWarning
from gpupkt._ports.wiring import PortName, Wiring
from gpupkt._report import Report
from gpupkt._run import Run
from gpupkt._stage import Setup, Stage, stage

MAX_BATCH_SIZE = 65536


class Pipeline:
    """Takes packets from its inputs through its stages to its outputs, and accounts for every one.

    Args:
        inputs: A port string or path, or a list of bytes or scapy packets; or a list of several such.
        stages: What each packet goes through, in order.
        outputs: A port string or path, a `Collector` or an empty list to fill; or a list of several such.
            With none, packets that pass every stage count as consumed.
        device: "auto", "cpu", "cuda", "cuda:N" or "python".
        profile: Run the stages apart, one batch at a time, so that each has a time of its own.
        batch_size: The most packets in a batch. The default suits the device.

    Making a pipeline opens no port. It can run any number of times.
    """

    def __init__(
        self,
        inputs: PortName | Iterable[Any],
        stages: Iterable[Stage | Callable[..., None]] = (),
        outputs: PortName | Sequence[Any] | None = None,
        *,
        device: str = "auto",
        profile: bool = False,
        batch_size: int | None = None,
    ) -> None:
        _check_whole("batch_size", batch_size, 1, MAX_BATCH_SIZE)
        if not isinstance(stages, Iterable) or isinstance(stages, str):
            raise InputError(f"the second argument must be a list of stages, not {stages!r}")
        given = [_as_stage(each) for each in stages]
        self._stages = [each.name for each in given]
        self._wiring = wiring = Wiring(inputs, outputs)
        self._device = choose_device(device, bool(given))
        self._device.batch_size = int(batch_size or self._device.batch_size)
        if profile:
            self._device.slots = 1
        setup = Setup(tuple(port.name for port in wiring.inputs), tuple(port.name for port in wiring.outputs))
        functions = [each.build(setup) for each in given]
        ahead = {index: found for index, each in enumerate(given) if (found := each.look_ahead(setup))}
        program = Program(functions, self._device.fuses and not profile, ahead)
        self._device.compile(program, {port._mbuf_layout for port in wiring.inputs})
        self._run: Run | None = None
        self._warned = False

    @property
    def device(self) -> str:
        """The device that was given, or that "auto" chose."""
        return self._device.name

    @property
    def progress(self) -> float | None:
        """How much of the inputs the current run has read, from 0 to 1, if they have a known end."""
        return self._run.progress() if self._run else None

    def run(self, *, count: int | None = None, duration: float | None = None) -> Report:
        """Runs until the inputs end, `count` packets have been received, or `duration` seconds pass."""
        self.start(count=count, duration=duration)
        report = self.wait()
        assert report is not None
        return report

    def start(self, *, count: int | None = None, duration: float | None = None) -> Self:
        """As `run`, but returns once the ports are open."""
        _check_whole("count", count, 0, 2**63 - 1)
        if duration is not None and not (isinstance(duration, numbers.Real) and 0 <= duration < math.inf):
            raise InputError(f"duration must be a number of seconds, 0 or more, not {duration!r}")
        if self._run and not self._run.ended.is_set():
            raise InputError("the pipeline is already running")
        self._run = Run(self._wiring, self._stages, self._device, count, duration)
        self._warned = False
        return self

    def stop(self) -> None:
        """Ends receiving, from any thread. What is in flight still drains; `wait` gives the report."""
        if self._run:
            self._run.control.stop()

    def wait(self, timeout: float | None = None) -> Report | None:
        """The report once the run has ended, or None if `timeout` seconds pass first.

        Ctrl-C stops the run, and the report says `interrupted`. A second one is raised at once.
        """
        run = self._run
        if run is None:
            raise InputError("the pipeline has not been started")
        try:
            if not run.ended.wait(timeout):
                return None
        except KeyboardInterrupt:
            run.interrupted = True
            run.control.stop()
            run.ended.wait()
        if run.report and not self._warned:
            self._warned = True
            for warning in run.report.warnings:
                warnings.warn(warning, PipelineWarning, stacklevel=2)
        for error in run.control.errors:
            if isinstance(error, Error):
                error.report = run.report
            raise error
        return run.report

    def __enter__(self) -> Self:
        """Starts the pipeline, unless it has been started. Leaving the block stops it and waits."""
        return self if self._run and not self._run.ended.is_set() else self.start()

    def __exit__(self, *error: object) -> None:
        self.stop()
        self.wait()


def _as_stage(given: object) -> Stage:
    if isinstance(given, Stage):
        return given
    if inspect.isfunction(given) or inspect.ismethod(given):
        return stage(given)
    if isinstance(given, type) and issubclass(given, Stage):
        raise InputError(f"{given.__name__} is a class: write {given.__name__}(...) to make the stage")
    raise InputError(f"{given!r} is not a stage: write a function of one packet, under @gpupkt.stage")


def _check_whole(name: str, value: object, low: int, high: int) -> None:
    if value is not None and not (isinstance(value, numbers.Integral) and low <= int(value) <= high):
        raise InputError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}")
