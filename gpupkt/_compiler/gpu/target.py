"""Compiles kernels to cubins. This needs no GPU, and no other part of the framework imports `numba.cuda`."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Iterator
from types import FunctionType, SimpleNamespace
from typing import Any

import gpupkt._cuda.compat  # noqa: F401  # isort: skip

from cuda.bindings import nvjitlink
from numba import cuda
from numba.core import types
from numba.cuda import codegen, compiler, dispatcher, extending
from numba.cuda.core import imputils, rewrites
from numba.cuda.core import ir as numba_ir
from numba.cuda.core.compiler_lock import global_compiler_lock

from gpupkt._compiler.frontend.numba_types import I8, I32, I64, INT
from gpupkt._compiler.frontend.passes import Passes, reachable
from gpupkt._compiler.frontend.target import Target
from gpupkt._compiler.gpu import coalesced_reads, primitives, staging, turns
from gpupkt._compiler.gpu.intrinsics import VOID, anywhere, make_gpu_intrinsics, nvvm, ptx, tile
from gpupkt._compiler.symbols import DESCRIPTOR_WORDS, DESCRIPTORS, ENTRY
from gpupkt._packet.abi import BLOCK, SHARED_BYTES

GLOBAL = 1  # the address space
SCOPES = "gpu", "sys"


class CudaTarget(Target):
    name = "cuda"
    extending, imputils, ir, rewrites = extending, imputils, numba_ir, rewrites
    options = {"forceinline": True}  # noqa: RUF012
    address_space, narrowest_atomic, turns = GLOBAL, 32, turns
    math_prefix = "__nv_"
    primitives = (*Target.primitives, primitives)

    def add_own_intrinsics(self) -> None:
        self.intrinsics |= make_gpu_intrinsics(self)
        self.intrinsics["fetch_line"] = self.link(coalesced_reads.fetch_line)
        self.intrinsics["copy_packet"] = self.link(staging.copy_packet)
        self.intrinsics["warp_sum"] = self.link(staging.warp_sum)

    def jit(self, function: FunctionType) -> Any:
        return cuda.jit(device=True, **self.options)(function)

    def descriptor(self, builder: Any, index: int) -> Any:
        return ptx(builder, I64, f"ld.const.u64 $0, [{DESCRIPTORS}+{8 * index}];", "=l", pure=True)

    def multiply(self, builder: Any, a: Any, b: Any) -> Any:
        return ptx(builder, a.type, "mul.rn.f64 $0, $1, $2;", "=d,d,d", a, b, pure=True)

    def multiply_wide(self, builder: Any, a: Any, b: Any) -> tuple[Any, Any]:
        return ptx(builder, I64, "mul.hi.u64 $0, $1, $2;", "=l,l,l", a, b, pure=True), builder.mul(a, b)

    def load_line(self, builder: Any, address: Any, size: int) -> Any:
        if size == 8:  # tiles are aligned to four bytes only
            high = self.load_line(builder, builder.add(address, I64(4)), 4)
            return builder.or_(self.load_line(builder, address, 4), builder.shl(high, I64(32)))
        return builder.zext(builder.load(tile(builder, address, size)), I64)

    def load_head(self, builder: Any, address: Any, size: int) -> Any:
        value = I32(0)
        for i in range(size):
            byte = builder.load(anywhere(builder, address, i, I8))
            value = builder.or_(builder.shl(value, I32(8)), builder.zext(byte, I32))
        return builder.zext(value, I64)

    def store_head(self, builder: Any, address: Any, size: int, value: Any) -> Any:
        for i in range(size):
            byte = builder.trunc(builder.lshr(value, I64(8 * (size - 1 - i))), I8)
            stored = builder.store(byte, anywhere(builder, address, i, I8))
        return stored

    def load_word(self, builder: Any, address: Any) -> Any:
        """It reads the three aligned words around it, which every copy of a packet has room for."""
        start = builder.and_(address, I64(-4))
        words = [builder.load(anywhere(builder, start, 4 * i, I32)) for i in range(3)]
        bits = builder.shl(builder.trunc(address, I32), I32(3))
        low, high = (
            ptx(builder, I32, "shf.r.wrap.b32 $0, $1, $2, $3;", "=r,r,r,r", *pair, bits, pure=True)
            for pair in itertools.pairwise(words)
        )
        return builder.or_(builder.zext(low, I64), builder.shl(builder.zext(high, I64), I64(32)))

    def store_word(self, builder: Any, address: Any, value: Any) -> None:
        for i in range(8):
            byte = builder.trunc(builder.lshr(value, I64(8 * i)), I8)
            builder.store(byte, anywhere(builder, address, i, I8))

    def acquire(self, builder: Any, address: Any, host: bool = False) -> Any:
        return ptx(builder, I64, f"ld.acquire.{SCOPES[host]}.global.u64 $0, [$1];", "=l,l,~{memory}", address)

    def release(self, builder: Any, address: Any, value: Any, host: bool = False) -> None:
        ptx(builder, VOID, f"st.release.{SCOPES[host]}.global.u64 [$0], $1;", "l,l,~{memory}", address, value)

    def fence(self, builder: Any) -> None:
        ptx(builder, VOID, "fence.acq_rel.gpu;", "~{memory}")

    def add_to_counter(self, builder: Any, address: Any, amount: Any) -> Any:
        return builder.atomic_rmw("add", self.pointer(builder, address, I64), amount, "monotonic")

    def add_float(self, builder: Any, place: Any, amount: Any) -> None:
        bits, register = (32, "f") if str(amount.type) == "float" else (64, "d")
        text, address = f"red.global.add.f{bits} [$0], $1;", builder.ptrtoint(place, I64)
        ptx(builder, VOID, text, f"l,{register},~{{memory}}", address, amount)

    def turn_word(self, builder: Any, word: Any) -> Any:
        thread = builder.zext(nvvm(builder, "read.ptx.sreg.tid.x", I32), I64)
        place = builder.mul(builder.add(builder.mul(word, I64(BLOCK)), thread), I64(8))
        return tile(builder, builder.add(place, I64(2 * SHARED_BYTES)), 8)


target = functools.cache(CudaTarget)


PASSES = Passes(
    "numba.cuda.core",
    compiler.CUDATranslateBytecode,
    compiler.CreateLibrary,
    compiler.CUDANativeLowering,
    compiler.CUDABackend,
)


@contextlib.contextmanager
def compiling_for(capability: tuple[int, int]) -> Iterator[None]:
    """Replaces the parts of numba-cuda that it takes no argument for."""
    usual = compiler.CUDACompiler.define_pipelines

    def device() -> Any:
        """It would open the GPU to ask what to compile a callee for."""
        return SimpleNamespace(compute_capability=capability)

    def pipelines(self: Any) -> Any:
        is_linked = str(self.state.func_id.func.__module__).startswith("gpupkt._")
        return [PASSES] if is_linked else usual(self)

    def modules(self: Any) -> list[Any]:
        """It would give NVVM a function again for each way that leads to it."""
        return [each._module for each in reachable([self], lambda each: each._linking_libraries)]

    with global_compiler_lock, contextlib.ExitStack() as stack:
        for owner, name, value in (
            (dispatcher, "get_current_device", device),
            (compiler.CUDACompiler, "define_pipelines", pipelines),
            (codegen.CUDACodeLibrary, "modules", property(modules)),
        ):
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


def kernel_ptx(function: Callable[[Any], None], arguments: Any, capability: tuple[int, int]) -> str:
    """`function` takes one named tuple of numbers, of the class `arguments`."""
    launch = types.NamedUniTuple(INT, len(arguments._fields), arguments)
    kernel = target().relinked(function)
    text: str = cuda.compile(
        kernel, types.void(launch), device=False, abi="numba", cc=capability, launch_bounds=BLOCK
    )[0]
    entry = re.search(r"\.entry (\S+?)\(", text)
    assert entry
    declaration = f"\n.visible .const .align 8 .u64 {DESCRIPTORS}[{DESCRIPTOR_WORDS}];"
    return text.replace(entry[1], ENTRY).replace(".address_size 64", ".address_size 64" + declaration, 1)


def compile_kernel(function: Callable[[Any], None], arguments: Any, capability: tuple[int, int]) -> bytes:
    return link(kernel_ptx(function, arguments, capability), capability)


def link(code: str, capability: tuple[int, int]) -> bytes:
    """The cubin of some PTX."""
    text = code.encode()
    linker = nvjitlink.create(1, [f"-arch=sm_{capability[0]}{capability[1]}"])
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, text, len(text), ENTRY)
        nvjitlink.complete(linker)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
    finally:
        nvjitlink.destroy(linker)
    return bytes(cubin)
