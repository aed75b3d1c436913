"""Compiles a group of stages to an object file for this processor."""

from __future__ import annotations

import contextlib
import copy
import ctypes
import functools
import importlib
from collections.abc import Iterator
from types import FunctionType
from typing import Any

import llvmlite.binding as llvm
import numba
import numba.extending
from llvmlite import ir
from numba.core import (
    cgutils,
    codegen,
    compiler,
    imputils,
    registry,
    rewrites,
    typed_passes,
    types,
    untyped_passes,
)
from numba.core import ir as numba_ir
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from gpupkt._compiler.cpu import turns
from gpupkt._compiler.cpu.burst import make_compiled_burst, make_look
from gpupkt._compiler.cpu.loader import target_machine
from gpupkt._compiler.dispatch import Group, Step
from gpupkt._compiler.frontend.intrinsics import action
from gpupkt._compiler.frontend.numba_types import I1, I8, I32, I64, INT
from gpupkt._compiler.frontend.passes import Passes, reachable
from gpupkt._compiler.frontend.target import Target
from gpupkt._compiler.symbols import BLOCK_WORDS, DESCRIPTORS, ENTRY
from gpupkt._packet.abi import LAUNCH_WORD, TURN_WORDS, Launch
from gpupkt._packet.layers import layers_of
from gpupkt._packet.state import LAYERS
from gpupkt._packet.verdict_codes import MAX_NAMES
from gpupkt._util.errors import CompileError


class Part(codegen.CodeLibrary):  # type: ignore[misc]
    """A function's LLVM IR, and the parts that it calls.

    Numba's own library would optimise each function twice, with copies of its callees, and make machine code
    for it. `compile_burst` does that once, to the whole.
    """

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.modules: list[Any] = []
        self.callees: dict[Any, None] = {}

    def add_linking_library(self, library: Any) -> None:
        self.callees[library] = None

    def add_ir_module(self, module: Any) -> None:
        self.modules.append(llvm.parse_assembly(cgutils.normalize_ir_text(str(module))))

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    def finalize(self) -> None:
        pass

    get_function = get_llvm_str = get_asm_str = None


class PartCompiler(compiler.Compiler):  # type: ignore[misc]
    def __init__(self, typing: Any, target: Any, library: Any, *rest: Any) -> None:
        if library is None:
            unused = copy.copy(target.codegen())  # nothing is loaded into its engine
            unused.set_env = lambda *_: None
            library = Part(unused, "gpupkt")
        super().__init__(typing, target, library, *rest)

    def define_pipelines(self) -> list[Passes]:
        return [PASSES]


PASSES = Passes(
    "numba.core", untyped_passes.TranslateByteCode, typed_passes.NativeLowering, typed_passes.NoPythonBackend
)


LAUNCH = types.NamedUniTuple(types.int64, len(Launch._fields), Launch)
BLOCK = ir.ArrayType(I64, BLOCK_WORDS)
STEP = ir.FunctionType(ir.VoidType(), [I64.as_pointer()])
STEPS, LOOK, PARSER = "gpupkt_steps", "gpupkt_look", "gpupkt_layers"
PARSER_ARGUMENTS = types.UniTuple(INT, 6), INT, INT, INT


class CpuTarget(Target):
    name = "cpu"
    extending, imputils, ir, rewrites = numba.extending, imputils, numba_ir, rewrites
    turns = turns
    options = {  # noqa: RUF012
        "forceinline": True,
        "no_cpython_wrapper": True,
        "no_cfunc_wrapper": True,
        "error_model": "numpy",
        "_nrt": False,
        "pipeline_class": PartCompiler,
    }

    def jit(self, function: FunctionType) -> Any:
        return numba.njit(**self.options)(function)

    def link(self, value: Any) -> Any:
        return _parser_by_symbol() if value is layers_of else super().link(value)

    def descriptor(self, builder: Any, index: int) -> Any:
        return self._word(builder, I64(index))

    def linked(self, builder: Any, word: Any, value: Any) -> Any:
        number = self._word(builder, word)
        number.set_metadata("range", builder.module.add_metadata([I64(0), I64(MAX_NAMES)]))
        return number

    def _word(self, builder: Any, index: Any) -> Any:
        block = builder.module.globals.get(DESCRIPTORS) or ir.GlobalVariable(
            builder.module, BLOCK, DESCRIPTORS
        )
        word = builder.load(builder.gep(block, [I32(0), index], inbounds=True))
        word.set_metadata("invariant.load", builder.module.add_metadata([]))
        return word

    def multiply(self, builder: Any, a: Any, b: Any) -> Any:
        return builder.fmul(a, b)

    def multiply_wide(self, builder: Any, a: Any, b: Any) -> tuple[Any, Any]:
        wide = ir.IntType(128)
        product = builder.mul(builder.zext(a, wide), builder.zext(b, wide))
        return builder.trunc(builder.lshr(product, wide(64)), I64), builder.trunc(product, I64)

    def load_line(self, builder: Any, address: Any, size: int) -> Any:
        return self.load(builder, address, size)

    def load_head(self, builder: Any, address: Any, size: int) -> Any:
        value = builder.load(self.pointer(builder, address, ir.IntType(8 * size)), align=1)
        return builder.zext(builder.bswap(value) if size > 1 else value, I64)

    def store_head(self, builder: Any, address: Any, size: int, value: Any) -> Any:
        value = builder.trunc(value, ir.IntType(8 * size))
        place = self.pointer(builder, address, value.type)
        return builder.store(builder.bswap(value) if size > 1 else value, place, align=1)

    def load_word(self, builder: Any, address: Any) -> Any:
        return builder.load(self.pointer(builder, address, I64), align=1)

    def store_word(self, builder: Any, address: Any, value: Any) -> None:
        builder.store(value, self.pointer(builder, address, I64), align=1)

    def acquire(self, builder: Any, address: Any, host: bool = False) -> Any:
        return builder.load_atomic(self.pointer(builder, address, I64), "acquire", 8)

    def release(self, builder: Any, address: Any, value: Any, host: bool = False) -> None:
        builder.store_atomic(value, self.pointer(builder, address, I64), "release", 8)

    def fence(self, builder: Any) -> None:
        builder.fence("acq_rel")

    def add_to_counter(self, builder: Any, address: Any, amount: Any) -> Any:
        old = self.load(builder, address, 8)
        self.store(builder, address, 8, builder.add(old, amount))
        return old

    def add_float(self, builder: Any, place: Any, amount: Any) -> None:
        builder.atomic_rmw("fadd", place, amount, "monotonic")

    def turn_word(self, builder: Any, word: Any) -> Any:
        """Workers that take turns each load a copy of the code."""
        block = builder.module.globals.get("gpupkt_turn")
        if block is None:
            block = ir.GlobalVariable(builder.module, ir.ArrayType(I64, TURN_WORDS), "gpupkt_turn")
            block.linkage, block.initializer = "weak", block.value_type(None)
        return builder.gep(block, [I32(0), word])

    def is_shared(self, builder: Any) -> Any:
        return builder.icmp_unsigned("!=", builder.load(self.turn_word(builder, I64(turns.LOCKS))), I64(0))

    def likely(self, builder: Any, condition: Any) -> Any:
        expect = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(I1, [I1, I1]), "llvm.expect.i1"
        )
        return builder.call(expect, [condition, I1(1)])

    def prefetch(self, builder: Any, address: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [I8.as_pointer(), I32, I32, I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [self.pointer(builder, address, I8), I32(0), I32(3), I32(1)])


target = functools.cache(CpuTarget)


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Keeps Numba from loading its code for NumPy and containers, which takes longer than a small stage."""

    def load_what_stages_use() -> None:
        rtsys.initialize(context)
        for name in ["builtins", "enumimpl", "iterators", "numbers", "rangeobj", "slicing", "tupleobj"]:
            importlib.import_module(f"numba.cpython.{name}")
        for name in "core.optional", "misc.literal":
            importlib.import_module(f"numba.{name}")
        # Numba puts an intrinsic's code in the first of these, which depends on who has compiled before.
        for each in list(context._registries):
            context.install_registry(each)

    with global_compiler_lock:
        context = registry.cpu_target.target_context
        context.load_additional_registries = load_what_stages_use
        try:
            yield
        finally:
            del context.load_additional_registries


def compile_burst(steps: Step, group: Group, look_ahead: Step | None) -> bytes:
    """An object file whose entry is the C function `void (Launch*)`.

    The loop knows the stages only by a symbol, so groups with the same settings share its compilation.
    """
    packet = target().packet_type
    loop = make_compiled_burst(_stand_in(STEPS), group, _stand_in(LOOK) if look_ahead else None)
    parts = {STEPS: _compiled(steps, packet), ENTRY: _compiled(loop, LAUNCH)}
    if look_ahead:
        parts[LOOK] = _compiled(make_look(look_ahead), packet)
    module = _linked([part.library for part in parts.values()])
    module.link_in(
        llvm.parse_assembly(
            _wrappers({name: part.fndesc.mangled_name for name, part in parts.items()}, module)
        )
    )
    return _object_file(module, (ENTRY, DESCRIPTORS))


def compile_parser() -> bytes:
    """An object file with `layers_of`, which is the same for all stages and would take long in each."""
    compiled = target().jit(target().relinked(layers_of))
    compiled.compile(PARSER_ARGUMENTS)
    part = compiled.overloads[PARSER_ARGUMENTS]
    module = _linked([part.library])
    module.get_function(part.fndesc.mangled_name).name = PARSER
    return _object_file(module, (PARSER,))


def _object_file(module: Any, exported: tuple[str, ...]) -> bytes:
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration and symbol.name not in exported:
            symbol.linkage = "internal"
    machine = target_machine()
    _simplify(module, machine)
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(module, passes)
    _refuse_runtime_calls(module)
    code: bytes = machine.emit_object(module)
    return code


@functools.cache
def _parser_by_symbol() -> Any:
    """Calls it as Numba does: with (result*, exception*, each word of the arguments). It never faults."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = cgutils.alloca_once(builder, ir.ArrayType(I64, len(LAYERS)))
        words = [result, I8.as_pointer()(None), *cgutils.unpack_tuple(builder, args[0]), *args[1:]]
        kind = ir.FunctionType(I32, [word.type for word in words])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, PARSER), words)
        return builder.load(result)

    signature = types.UniTuple(INT, len(LAYERS))(*PARSER_ARGUMENTS)
    return numba.extending.intrinsic(lambda typing, frame, start, wire_length, link: (signature, generate))


@functools.cache
def _stand_in(symbol: str) -> Any:
    """A step that calls a symbol."""

    def call(builder: Any, pkt: Any) -> None:
        builder.call(cgutils.get_or_insert_function(builder.module, STEP, symbol), [pkt])

    return numba.extending.intrinsic(lambda typing, pkt: (types.void(pkt), action(call)))


def _compiled(function: Any, argument: Any) -> Any:
    linked = target().link(function)
    linked.compile((argument,))
    return linked.overloads[(argument,)]


def _linked(roots: list[Part]) -> Any:
    def joined(modules: list[Any]) -> Any:
        """By halves, since a link takes time for all that is already there."""
        if len(modules) == 1:
            return modules[0].clone()
        whole = joined(modules[: len(modules) // 2])
        whole.link_in(joined(modules[len(modules) // 2 :]))
        return whole

    libraries = reachable(roots, lambda each: getattr(each, "callees", ()))
    module = joined([part for each in libraries if isinstance(each, Part) for part in each.modules])
    for each in libraries:  # Numba's own come last, since a link drops those of them that nothing calls yet
        if not isinstance(each, Part):
            module.link_in(each._get_module_for_linking(), preserve=True)
    return module


def _simplify(module: Any, machine: Any) -> None:
    """Makes each function small before it is copied into its callers."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))


def _wrappers(functions: dict[str, str], beside: Any) -> str:
    """The block of words, and C functions that call Numba's as (result*, exception*, arguments...)."""
    module = ir.Module()
    module.triple, module.data_layout = beside.triple, beside.data_layout
    ir.GlobalVariable(module, BLOCK, DESCRIPTORS).initializer = BLOCK(None)
    for symbol, callee in functions.items():
        wrapper = ir.Function(module, STEP, symbol)
        builder, given = ir.IRBuilder(wrapper.append_basic_block()), [*wrapper.args]
        if symbol == ENTRY:
            given = [builder.load(builder.gep(given[0], [I32(i)])) for i in range(len(Launch._fields))]
            given[LAUNCH_WORD.regions] = I64(0)  # a core can access all memory, so those checks go
        else:
            wrapper.attributes.add("alwaysinline")
        arguments = [builder.alloca(I64), builder.alloca(I64), *given]
        kind = ir.FunctionType(I32, [value.type for value in arguments])
        builder.call(ir.Function(module, kind, callee), arguments)
        builder.ret_void()
    return str(module)


def _refuse_runtime_calls(module: Any) -> None:
    """Workers have no GIL, and cached code runs without Numba, so it may call only the C library."""
    library = ctypes.CDLL("libm.so.6")
    for symbol in (*module.functions, *module.global_variables):
        if (
            symbol.is_declaration
            and not symbol.name.startswith(("llvm.", PARSER))
            and not hasattr(library, symbol.name)
        ):
            raise CompileError(f'a stage needs {symbol.name}, which runs only with device="python"')
