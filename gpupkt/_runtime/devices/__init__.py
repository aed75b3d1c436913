"""The devices that stages run on."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Callable, Sequence

from gpupkt._compiler.analysis.plan import Plan
from gpupkt._ports.base import Port
from gpupkt._runtime.devices.auto import faster_device
from gpupkt._runtime.devices.base import ComputeDevice
from gpupkt._runtime.devices.host import CpuDevice, PythonDevice
from gpupkt._util.errors import InputError, suggest

__all__ = ["ComputeDevice", "choose_device"]


def choose_device(
    name: str,
    has_stages: bool,
    has_arrays: bool = False,
    inputs: Sequence[Port] = (),
    plan: Callable[[], Plan] = Plan,
) -> ComputeDevice:
    if name == "cpu":
        return CpuDevice()
    if name == "python":
        return PythonDevice()
    if name == "auto":
        if not has_stages:
            return CpuDevice("chosen because there is no stage to run")
        wants_gpu, cause = faster_device(has_arrays, inputs, plan)
        why = f"chosen because {cause}"
        try:
            return _cuda("cuda", 0, has_arrays, why) if wants_gpu else CpuDevice(why)
        except InputError as problem:
            return CpuDevice(f"chosen because {problem}")
    if match := re.fullmatch(r"cuda(?::(\d{1,4}))?", str(name)):
        try:
            return _cuda(name, int(match[1] or 0), has_arrays)
        except InputError as problem:
            raise InputError(f"device {name!r} cannot be used: {problem}") from None
    hint = suggest(str(name), ["auto", "cpu", "cuda", "python"])
    raise InputError(f"unknown device {name!r}{hint}: it must be auto, cpu, cuda, cuda:N or python")


def _cuda(name: str, ordinal: int, has_arrays: bool, why: str = "") -> ComputeDevice:
    from gpupkt._cuda.driver import open_gpu
    from gpupkt._runtime.devices.cuda import CudaDevice

    gpu = open_gpu(ordinal)
    for module in ("numba_cuda", "cupy")[: 1 + has_arrays]:
        if importlib.util.find_spec(module) is None:
            raise InputError(f"{module} is not installed: it comes with gpupkt's cuda13 and cuda12 extras")
    return CudaDevice(name, gpu, why)
