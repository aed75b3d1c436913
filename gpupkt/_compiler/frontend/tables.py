"""Tables in compiled code.

A table is three numbers: its address, its rows and its columns. Code reads them from a block of
descriptors that is filled in when it is loaded, so the same code serves tables of any size and place.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.np import numpy_support

from gpupkt._compiler.analysis.plan import TableUse
from gpupkt._compiler.frontend import updates
from gpupkt._compiler.frontend.diagnostics import Refusal
from gpupkt._compiler.frontend.numba_types import I64, INT, fault_if, is_integer, is_number, need_integers
from gpupkt._compiler.frontend.updates import Updates
from gpupkt._packet.verdict_codes import OUT_OF_BOUNDS
from gpupkt._tables.table import not_atomic

if TYPE_CHECKING:
    from gpupkt._compiler.frontend.target import Target

DESCRIPTOR = ir.ArrayType(I64, 3)
LLVM_ATOMICS = {
    "add": "add",
    "minimum": "min",
    "maximum": "max",
    "bitwise_or": "or",
    "bitwise_and": "and",
    "exchange": "xchg",
}


class TableConstant:
    def __init__(self, numba_type: Any, slot: int) -> None:
        self._numba_type_, self.slot = numba_type, slot


def value_type(dtype: Any) -> Any:
    """What an entry reads as."""
    return {"b": types.boolean, "f": types.float64}.get(dtype.kind, INT)


def contains(array: Any, value: Any) -> Any:
    for entry in array:  # noqa: SIM110
        if entry == value:
            return True
    return False


def install(target: Target) -> Callable[[Any, int, TableUse], TableConstant]:
    """Teaches a target about tables. Returns a function that gives the constant for an array in a slot."""
    extending, imputils = target.extending, target.imputils

    # The classes are the target's own, because numba-cuda also adopts what is registered for the CPU.
    class TableIterator(types.SimpleIteratorType):  # type: ignore[misc]
        def __init__(self, table: Any) -> None:
            self.table = table
            super().__init__(f"iter({table}) on {target.name}", table.item)

        @property
        def key(self) -> Any:
            return self.table

    class TableType(types.IterableType):  # type: ignore[misc]
        def __init__(
            self, entry: Any, ndim: int, writable: bool, keyed: bool, updates: Updates, checked: bool = True
        ) -> None:
            self.entry, self.ndim, self.writable = entry, ndim, writable
            self.keyed, self.updates, self.checked = keyed, updates, checked
            super().__init__(f"{'' if writable else 'read-only '}{ndim}-D table of {entry}")

        @property
        def key(self) -> Any:
            return self.name, self.keyed, self.updates, self.checked

        @property
        def mangling_args(self) -> Any:
            return "Table", (repr(self.key),)

        @property
        def item(self) -> Any:
            return row_of(self) if self.ndim == 2 else value_type(self.entry)

        @property
        def iterator_type(self) -> Any:
            return TableIterator(self)

    def row_of(table: Any) -> Any:
        return TableType(table.entry, 1, table.writable, False, table.updates)

    target.represent(TableType, DESCRIPTOR)

    def constant(context: Any, builder: Any, kind: Any, table: TableConstant) -> Any:
        return cgutils.pack_array(builder, [target.descriptor(builder, 3 * table.slot + i) for i in range(3)])

    imputils.lower_constant(TableType)(constant)

    def index_type(table: Any, index: Any, whole: bool) -> Any:
        parts = list(index) if isinstance(index, types.BaseTuple) else [index]
        if not all(map(is_integer, parts)):
            raise Refusal(f"a table's index must be an integer, not {index}")
        if len(parts) > table.ndim or (whole and len(parts) < table.ndim):
            raise Refusal(f"a {table} takes {table.ndim} index(es) here, not {len(parts)}")
        return types.UniTuple(INT, len(parts)) if isinstance(index, types.BaseTuple) else INT

    def address(builder: Any, kind: Any, table: Any, index: Any, checked: bool = True) -> Any:
        """Where an entry or a row starts."""
        start, *shape = cgutils.unpack_tuple(builder, table, 3)
        parts = [index] if index.type == I64 else cgutils.unpack_tuple(builder, index)
        for part, size in zip(parts, shape if checked and kind.checked else (), strict=False):
            fault_if(builder, builder.icmp_unsigned(">=", part, size), OUT_OF_BOUNDS)
        flat = builder.mul(parts[0], shape[1]) if kind.ndim == 2 else parts[0]
        flat = builder.add(flat, parts[1]) if len(parts) == 2 else flat
        return builder.add(start, builder.mul(flat, I64(kind.entry.itemsize)))

    def entry_at(context: Any, builder: Any, kind: Any, table: Any, index: Any) -> Any:
        """As `address`, once it is the packet's turn there."""
        at = address(builder, kind, table, index)
        if kind.keyed:
            first = index if index.type == I64 else builder.extract_value(index, 0)
            target.call(context, builder, target.intrinsics["take_turn"], first)
        return at

    def pointer(context: Any, builder: Any, kind: Any, at: Any) -> Any:
        return target.pointer(builder, at, context.get_data_type(numpy_support.from_dtype(kind.entry)))

    def read(context: Any, builder: Any, kind: Any, table: Any, index: Any) -> Any:
        at = entry_at(context, builder, kind, table, index)
        if kind.ndim == 2 and index.type == I64:
            return cgutils.pack_array(builder, [at, builder.extract_value(table, 2), I64(1)])
        entry = builder.load(pointer(context, builder, kind, at))
        if kind.entry.kind == "b":
            value = builder.icmp_unsigned("!=", entry, entry.type(0))
        else:
            value = context.cast(builder, entry, numpy_support.from_dtype(kind.entry), value_type(kind.entry))
        return updates.loaded(builder, kind.updates, index, value)

    def narrow(context: Any, builder: Any, kind: Any, value: Any) -> Any:
        stored = numpy_support.from_dtype(kind.entry)
        value = context.cast(builder, value, value_type(kind.entry), stored)
        return context.get_value_as_data(builder, stored, value)

    def get(typing: Any, table: Any, index: Any) -> Any:
        index = index_type(table, index, False)
        result = table.item if index == INT else value_type(table.entry)
        return result(table, index), lambda context, builder, _, args: read(context, builder, table, *args)

    def put(typing: Any, table: Any, index: Any, value: Any) -> Any:
        if not table.writable:
            raise Refusal("this table is read-only: its array is not writable, or is not contiguous")
        if table.entry.kind != "f" or not is_number(value):
            need_integers(value)

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            place = pointer(context, builder, table, entry_at(context, builder, table, *args[:2]))
            updates.store(
                target, builder, table.updates, args[1], place, narrow(context, builder, table, args[2])
            )
            return context.get_dummy_value()

        return types.void(table, index_type(table, index, True), value_type(table.entry)), generate

    def make_atomic(name: str) -> Any:
        def atomic(typing: Any, table: Any, index: Any, values: Any) -> Any:
            if problem := not_atomic(table.entry, table.writable):
                raise Refusal(problem)
            need_integers(*values)

            def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
                place = pointer(context, builder, table, entry_at(context, builder, table, *args[:2]))
                given = [narrow(context, builder, table, v) for v in cgutils.unpack_tuple(builder, args[2])]
                if name == "compare_exchange":
                    old = builder.extract_value(builder.cmpxchg(place, *given, "monotonic", "monotonic"), 0)
                else:  # entries compare as they read: 32-bit unsigned ones are never negative
                    unsigned = name in ("minimum", "maximum") and table.entry == "uint32"
                    operation = ("u" if unsigned else "") + LLVM_ATOMICS[name]
                    old = builder.atomic_rmw(operation, place, given[0], "monotonic")
                return context.cast(builder, old, numpy_support.from_dtype(table.entry), INT)

            return INT(table, index_type(table, index, True), types.UniTuple(INT, len(values))), generate

        return extending.intrinsic(atomic)

    def dimensions(typing: Any, table: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return cgutils.pack_array(builder, cgutils.unpack_tuple(builder, args[0], 3)[1 : 1 + table.ndim])

        return types.UniTuple(INT, table.ndim)(table), generate

    def ask_for(typing: Any, table: Any, index: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            target.prefetch(builder, address(builder, table, args[0], args[1], checked=False))
            return context.get_dummy_value()

        return types.void(table, index_type(table, index, False)), generate

    def read_afresh(typing: Any, table: Any, index: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return target.acquire(builder, entry_at(context, builder, table, *args))

        return INT(table, index_type(table, index, True)), generate

    def write_last(typing: Any, table: Any, index: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            target.release(builder, entry_at(context, builder, table, *args[:2]), args[2])
            return context.get_dummy_value()

        return types.void(table, index_type(table, index, True), INT), generate

    def read_word(typing: Any, table: Any, index: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return target.load(builder, address(builder, table, *args), 8)

        return INT(table, index_type(table, index, True)), generate

    def write_word(typing: Any, table: Any, index: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            target.store(builder, address(builder, table, *args[:2]), 8, args[2])
            return context.get_dummy_value()

        return types.void(table, index_type(table, index, True), INT), generate

    def unchecked(typing: Any, row: Any) -> Any:
        result = TableType(row.entry, 1, row.writable, row.keyed, row.updates, checked=False)
        return result(row), lambda context, builder, signature, args: args[0]

    target.intrinsics["unchecked"] = extending.intrinsic(unchecked)
    acquire, release, load, store = map(extending.intrinsic, (read_afresh, write_last, read_word, write_word))
    get_item, put_item, shape, prefetch = map(extending.intrinsic, (get, put, dimensions, ask_for))

    def size(table: Any) -> Any:
        total = 1
        for extent in shape(table):
            total *= extent
        return total

    for function, implementation in (
        (operator.getitem, lambda table, index: get_item(table, index)),
        (operator.setitem, lambda table, index, value: put_item(table, index, value)),
        (operator.contains, contains),
        (len, lambda table: shape(table)[0]),
    ):
        target.overload(extending.overload, (function,), implementation, TableType)
    target.overload(extending.overload_attribute, (TableType, "shape"), lambda table: shape(table))
    target.overload(extending.overload_attribute, (TableType, "size"), size)
    for name, implementation in (
        ("prefetch", lambda table, index: prefetch(table, index)),
        ("load_acquire", lambda table, index: acquire(table, index)),
        ("store_release", lambda table, index, value: release(table, index, value)),
        ("load_relaxed", lambda table, index: load(table, index)),
        ("store_relaxed", lambda table, index, value: store(table, index, value)),
    ):
        target.overload(extending.overload_method, (TableType, name), implementation)

    def add_atomic(name: str) -> None:
        atomic = make_atomic(name)
        if name == "compare_exchange":
            method: Any = lambda table, index, expected, value: atomic(table, index, (expected, value))  # noqa: E731
        else:
            method = lambda table, index, value: atomic(table, index, (value,))  # noqa: E731
        target.overload(extending.overload_method, (TableType, name), method)

    for name in (*LLVM_ATOMICS, "compare_exchange"):
        add_atomic(name)

    def rows(context: Any, builder: Any, cursor: Any, table: Any) -> Any:
        return builder.extract_value(table, 1)

    def next_item(context: Any, builder: Any, cursor: Any, table: Any, index: Any) -> Any:
        return read(context, builder, cursor.table, table, index)

    target.make_iterable(TableType, TableIterator, lambda cursor: DESCRIPTOR, rows, next_item)
    return lambda array, slot, use: TableConstant(
        TableType(array.dtype, array.ndim, array.flags.writeable, use.keyed, use.updates), slot
    )
