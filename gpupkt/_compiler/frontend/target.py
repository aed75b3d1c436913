"""What the CPU and CUDA targets share: the packet view, registered with one of Numba's two front ends."""

from __future__ import annotations

import builtins
import functools
import inspect
import sys
from collections.abc import Sequence
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from gpupkt._compiler.frontend import bits, headers, local_arrays, payloads, rewrite, tables, unions, views
from gpupkt._compiler.frontend.functions import Functions
from gpupkt._compiler.frontend.intrinsics import make_intrinsics
from gpupkt._compiler.frontend.numba_types import I64, NAME, Name
from gpupkt._packet import addresses, local_array, primitives, turns
from gpupkt._packet import bits as python_bits
from gpupkt._packet.view import FIELDS, METHODS


def clone(
    function: FunctionType, variables: dict[str, Any], cells: Sequence[Any], rules: rewrite.RewriteRules
) -> FunctionType:
    """The same code with other globals and closure, marked for the rewriting pass."""
    scope = {"__name__": __name__, "__builtins__": builtins, **variables}
    closure = tuple(map(CellType, cells))
    copy = FunctionType(function.__code__, scope, function.__name__, function.__defaults__, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    vars(copy)["gpupkt_rules"] = rules
    return copy


def once_for_each_type(dispatcher: Any) -> Any:
    """Numba would compile a function again for each constant that it is called with."""
    typer = dispatcher.get_call_template

    def plain(args: Sequence[Any], keywords: dict[str, Any]) -> Any:
        return typer(tuple(map(types.unliteral, args)), keywords)

    dispatcher.get_call_template = plain
    return dispatcher


class Target:
    """A subclass names its front end's modules and says how its memory is accessed."""

    name: str
    extending: Any
    imputils: Any
    ir: Any
    rewrites: Any
    options: dict[str, Any]  # for every function compiled
    address_space = 0
    math_prefix = ""  # of the names of the C library's functions
    narrowest_atomic = 8  # in bits
    turns: ModuleType  # what stands in for _packet/turns.py
    # Their functions become intrinsics.
    primitives: tuple[ModuleType, ...] = primitives, addresses, python_bits, local_array, turns

    def __init__(self) -> None:
        self.extending.typeof_impl.register(Name)(lambda *_: NAME)  # Numba would look at every member
        self.intrinsics = make_intrinsics(self)
        self.packet_type, self.inner_type = views.install(self)
        self.number_type, self.address_type = unions.install(self)
        self.functions = Functions(self)
        self.table_constant = tables.install(self)
        self.local_maker = local_arrays.install(self)
        self.header_maker = headers.install(self)
        bits.install(self)
        self._library: dict[tuple[str, CodeType], Any] = {}
        self._closure = functools.lru_cache(256)(self._link_closure)
        rewrite.install(self)
        payload = payloads.declare(self)
        self.add_own_intrinsics()
        for name, function in vars(turns).items():
            if isinstance(function, FunctionType):
                self.intrinsics[name] = self.link(getattr(self.turns, name))
        payloads.install(self, *payload)
        packet = type(self.packet_type)
        for name, field in FIELDS.items():
            if name != "meta":
                self.overload(self.extending.overload_attribute, (packet, name), self.relinked(field.fget))
        for name, method in METHODS.items():
            self.overload(self.extending.overload_method, (packet, name), self.relinked(method))

    def is_packet(self, kind: Any) -> bool:
        return kind in (self.packet_type, self.inner_type)

    def link(self, value: Any) -> Any:
        """One of gpupkt's own functions as compiled code calls it. Anything else is left as it is."""
        if not isinstance(value, FunctionType):
            return value
        if any(value.__module__ == module.__name__ for module in self.primitives):
            return self.intrinsics[value.__name__]
        if value.__closure__:
            cells = (self.link(cell.cell_contents) for cell in value.__closure__)
            return self._closure(value.__module__, value.__code__, *cells)
        key = value.__module__, value.__code__  # an inner function is a new object each time
        if key not in self._library:
            self._library[key] = once_for_each_type(self.jit(self.relinked(value)))
        return self._library[key]

    def _link_closure(self, module: str, code: CodeType, *cells: Any) -> Any:
        function = FunctionType(code, vars(sys.modules[module]), closure=tuple(map(CellType, cells)))
        return once_for_each_type(self.jit(self.relinked(function)))

    def relinked(self, function: Any) -> FunctionType:
        used = [name for name in function.__code__.co_names if name in function.__globals__]
        variables = {name: self.link(function.__globals__[name]) for name in used}
        cells = [self.link(cell.cell_contents) for cell in function.__closure__ or ()]
        return clone(function, variables, cells, rewrite.RewriteRules({}, {}, {}, internal=True))

    def overload(self, register: Any, what: tuple[Any, ...], function: Any, owner: Any = types.Type) -> None:
        """Registers `function` as the code for `what`, where its first argument is an `owner`."""

        @functools.wraps(function, updated=())
        def choose(first: Any, *args: Any, **kwargs: Any) -> Any:
            return function if isinstance(first, owner) else None

        vars(choose)["__signature__"] = inspect.signature(function)
        register(*what, jit_options=self.options, strict=False)(choose)

    def represent(self, numba_type: Any, llvm_type: Any) -> None:
        """`llvm_type` may be a function of the Numba type."""

        class Model(self.extending.models.PrimitiveModel):  # type: ignore[misc,name-defined]
            def __init__(self, manager: Any, kind: Any) -> None:
                super().__init__(
                    manager, kind, llvm_type if isinstance(llvm_type, ir.Type) else llvm_type(kind)
                )

        self.extending.register_model(numba_type)(Model)

    def make_iterable(
        self, numba_type: Any, cursor_type: Any, llvm_type: Any, length: Any, item: Any
    ) -> None:
        """Lets `for` run over a type. A cursor is the value, and a pointer to the next item's index.

        `llvm_type(cursor_type)` is the value's. `length(context, builder, cursor_type, value)` emits code,
        and so does `item`, with an index too.
        """

        def start(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return cgutils.pack_struct(builder, [args[0], cgutils.alloca_once_value(builder, I64(0))])

        def advance(context: Any, builder: Any, signature: Any, args: Any, result: Any) -> None:
            value, position = cgutils.unpack_tuple(builder, args[0], 2)
            index = builder.load(position)
            more = builder.icmp_signed("<", index, length(context, builder, signature.args[0], value))
            result.set_valid(more)
            with builder.if_then(more):
                result.yield_(item(context, builder, signature.args[0], value, index))
                builder.store(builder.add(index, I64(1)), position)

        self.represent(cursor_type, lambda kind: ir.LiteralStructType([llvm_type(kind), I64.as_pointer()]))
        self.imputils.lower_builtin("getiter", numba_type)(start)
        advancing = self.imputils.iternext_impl(self.imputils.RefType.UNTRACKED)(advance)
        self.imputils.lower_builtin("iternext", cursor_type)(advancing)

    def call(self, context: Any, builder: Any, function: Any, *args: Any) -> Any:
        """Emits a call of a linked function of integers."""
        callee = context.typing_context.resolve_value_type(function)
        signature = callee.get_call_type(context.typing_context, (types.int64,) * len(args), {})
        return context.get_function(callee, signature)(builder, args)

    def pointer(self, builder: Any, address: Any, kind: Any) -> Any:
        return builder.inttoptr(address, kind.as_pointer(self.address_space))

    def load(self, builder: Any, address: Any, size: int) -> Any:
        return builder.zext(builder.load(self.pointer(builder, address, ir.IntType(8 * size))), I64)

    def store(self, builder: Any, address: Any, size: int, value: Any) -> Any:
        kind = ir.IntType(8 * size)
        return builder.store(builder.trunc(value, kind), self.pointer(builder, address, kind))

    def prefetch(self, builder: Any, address: Any) -> None:
        """Does nothing, unless the target has a use for it."""

    def likely(self, builder: Any, condition: Any) -> Any:
        return condition

    def linked(self, builder: Any, word: Any, value: Any) -> Any:
        """See `primitives.linked`."""
        return value

    def add_own_intrinsics(self) -> None:
        """Called before any of gpupkt's functions is linked."""

    def jit(self, function: FunctionType) -> Any:
        raise NotImplementedError

    def descriptor(self, builder: Any, index: int) -> Any:
        """One number from the block of table descriptors."""
        raise NotImplementedError

    def multiply(self, builder: Any, a: Any, b: Any) -> Any:
        """A product that is rounded by itself, and never fused with a sum."""
        raise NotImplementedError

    def multiply_wide(self, builder: Any, a: Any, b: Any) -> tuple[Any, Any]:
        """The high and low words of an unsigned product."""
        raise NotImplementedError

    def load_line(self, builder: Any, address: Any, size: int) -> Any:
        raise NotImplementedError

    def load_head(self, builder: Any, address: Any, size: int) -> Any:
        raise NotImplementedError

    def store_head(self, builder: Any, address: Any, size: int, value: Any) -> Any:
        raise NotImplementedError

    def load_word(self, builder: Any, address: Any) -> Any:
        raise NotImplementedError

    def store_word(self, builder: Any, address: Any, value: Any) -> None:
        raise NotImplementedError

    def acquire(self, builder: Any, address: Any, host: bool = False) -> Any:
        """Reads a word afresh, and with it all that was written before its `release`.

        Without `host`, the two pair only within the device.
        """
        raise NotImplementedError

    def release(self, builder: Any, address: Any, value: Any, host: bool = False) -> None:
        raise NotImplementedError

    def fence(self, builder: Any) -> None:
        raise NotImplementedError

    def add_to_counter(self, builder: Any, address: Any, amount: Any) -> Any:
        raise NotImplementedError

    def add_float(self, builder: Any, place: Any, amount: Any) -> None:
        """Atomically."""
        raise NotImplementedError

    def turn_word(self, builder: Any, word: Any) -> Any:
        """A pointer to one of the thread's own words."""
        raise NotImplementedError

    def is_shared(self, builder: Any) -> Any:
        """Whether another thread may be updating the same tables."""
        return cgutils.true_bit
