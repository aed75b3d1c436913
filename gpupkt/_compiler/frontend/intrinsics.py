"""The compiled forms of the functions in `primitives.py`, and the calls that `rewrite.py` puts in."""

from __future__ import annotations

import functools
import time
from typing import TYPE_CHECKING, Any

from llvmlite import ir
from numba.core import cgutils, types

from gpupkt._compiler.analysis.binding import as_written
from gpupkt._compiler.frontend.diagnostics import Refusal, error_at
from gpupkt._compiler.frontend.numba_types import (
    I32,
    I64,
    INT,
    NAME,
    enter_site,
    fault_if,
    fault_of,
    is_number,
    is_text,
    need_integers,
)
from gpupkt._compiler.frontend.views import word_of
from gpupkt._compiler.symbols import STRINGS
from gpupkt._packet.primitives import RETURN_ADVICE
from gpupkt._packet.state import MAX_VALUES, STATE
from gpupkt._packet.verdict_codes import NO_REASON

if TYPE_CHECKING:
    from gpupkt._compiler.frontend.target import Target

SPINS = 2000  # on a lock, before the thread yields its core


def by_size(builder: Any, size: Any, sizes: tuple[int, ...], emit: Any) -> Any:
    """Emits code for each size that there can be. Inlining leaves only the one that is used."""
    result = cgutils.alloca_once_value(builder, I64(0))
    end = builder.append_basic_block()
    blocks = [builder.append_basic_block() for _ in sizes]
    switch = builder.switch(size, blocks[0])
    for width, block in zip(sizes, blocks, strict=True):
        switch.add_case(I64(width), block)
        builder.position_at_end(block)
        value = emit(width)
        if value.type == I64:
            builder.store(value, result)
        builder.branch(end)
    builder.position_at_end(end)
    return builder.load(result)


def make_intrinsics(target: Target) -> dict[str, Any]:
    def sized(sizes: tuple[int, ...], emit: Any) -> Any:
        """Code for a function of (address, size, ...)."""

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return by_size(builder, args[1], sizes, lambda size: emit(builder, args[0], size, *args[2:]))

        return generate

    def signed(typing: Any, value: Any) -> Any:
        need_integers(value)
        return INT(INT), lambda context, builder, signature, args: args[0]

    def swap_bytes(typing: Any, value: Any, size: Any) -> Any:
        def emit(builder: Any, value: Any, size: int) -> Any:
            return builder.zext(builder.bswap(builder.trunc(value, ir.IntType(8 * size))), I64)

        need_integers(value)
        return INT(INT, INT), sized((2, 4, 8), emit)

    def load(typing: Any, address: Any, size: Any) -> Any:
        return INT(INT, INT), sized((1, 2, 4, 8), target.load)

    def store(typing: Any, address: Any, size: Any, value: Any) -> Any:
        return INT(INT, INT, INT), sized((1, 2, 4, 8), target.store)

    def load_line(typing: Any, address: Any, size: Any) -> Any:
        return INT(INT, INT), sized((1, 2, 4, 8), target.load_line)

    def load_head(typing: Any, address: Any, size: Any) -> Any:
        need_integers(address)
        return INT(INT, INT), sized((1, 2, 4), target.load_head)

    def store_head(typing: Any, address: Any, size: Any, value: Any) -> Any:
        need_integers(address, value)
        return INT(INT, INT, INT), sized((1, 2, 4), target.store_head)

    def load_word(typing: Any, address: Any) -> Any:
        return INT(INT), lambda context, builder, signature, args: target.load_word(builder, args[0])

    def store_word(typing: Any, address: Any, value: Any) -> Any:
        return types.void(INT, INT), action(target.store_word)

    def fetch_line(typing: Any, address: Any, size: Any) -> Any:
        return INT(INT, INT), lambda context, builder, signature, args: args[0]

    def on_gpu(typing: Any) -> Any:
        return types.boolean(), lambda *_: ir.IntType(1)(target.name == "cuda")

    def copy_packet(typing: Any, head: Any, near: Any, data: Any, size: Any, to: Any) -> Any:
        return types.void(*[INT] * 5), action(lambda *_: None)

    def warp_sum(typing: Any, address: Any, size: Any) -> Any:
        return INT(INT, INT), lambda *_: I64(0)

    def fence(typing: Any) -> Any:
        return types.void(), action(target.fence)

    def double_bits(typing: Any, value: Any) -> Any:
        if not is_number(value):
            need_integers(value)
        return INT(types.float64), lambda context, builder, signature, args: builder.bitcast(args[0], I64)

    def add_to_counter(typing: Any, address: Any, amount: Any) -> Any:
        need_integers(amount)
        return INT(INT, INT), lambda context, builder, signature, args: target.add_to_counter(builder, *args)

    def load_from_host(typing: Any, address: Any) -> Any:
        return INT(INT), lambda context, builder, signature, args: target.acquire(builder, args[0], host=True)

    def store_for_host(typing: Any, address: Any, value: Any) -> Any:
        return types.void(INT, INT), action(functools.partial(target.release, host=True))

    def get_turn(typing: Any, word: Any) -> Any:
        return INT(INT), lambda context, builder, _, args: builder.load(target.turn_word(builder, args[0]))

    def put_turn(typing: Any, word: Any, value: Any) -> Any:
        def emit(builder: Any, word: Any, value: Any) -> None:
            builder.store(value, target.turn_word(builder, word))

        return types.void(INT, INT), action(emit)

    def try_lock(typing: Any, address: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            place = target.pointer(builder, args[0], I64)
            return builder.extract_value(builder.cmpxchg(place, I64(0), args[1], "acquire", "monotonic"), 1)

        return types.boolean(INT, INT), generate

    def back_off(typing: Any, tries: Any) -> Any:
        def emit(builder: Any, tries: Any) -> None:
            with builder.if_then(builder.icmp_signed(">", tries, I64(SPINS)), likely=False):
                kind = ir.FunctionType(I32, [])
                builder.call(cgutils.get_or_insert_function(builder.module, kind, "sched_yield"), [])

        return types.void(INT), action(emit)

    def monotonic_ns(typing: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            now = cgutils.alloca_once(builder, ir.ArrayType(I64, 2))
            kind = ir.FunctionType(I32, [I32, now.type])
            read = cgutils.get_or_insert_function(builder.module, kind, "clock_gettime")
            builder.call(read, [I32(time.CLOCK_MONOTONIC), now])
            seconds, more = cgutils.unpack_tuple(builder, builder.load(now), 2)
            return builder.add(builder.mul(seconds, I64(10**9)), more)

        return INT(), generate

    def prefetch(typing: Any, address: Any) -> Any:
        return types.void(INT), action(target.prefetch)

    def likely(typing: Any, condition: Any) -> Any:
        return types.boolean(types.boolean), lambda context, builder, _, args: target.likely(builder, *args)

    def out_of_line(typing: Any) -> Any:
        def mark(builder: Any) -> None:
            builder.function.attributes.discard("alwaysinline")
            builder.function.attributes.add("noinline")

        return types.void(), action(mark)

    def new_packet(typing: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            fields = len(STATE) + MAX_VALUES
            state = cgutils.alloca_once(builder, I64, size=fields)
            for i in range(fields):
                builder.store(I64(0), builder.gep(state, [I64(i)]))
            return state

        return target.packet_type(), generate

    def name_code(typing: Any, pkt: Any, name: Any) -> Any:
        if not is_text(name):
            raise Refusal(f"a reason or a counter's name must be a string, not {name}")

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return target.linked(builder, builder.add(args[1], I64(STRINGS)), args[1])

        return INT(pkt, NAME), generate

    def linked(typing: Any, word: Any, value: Any) -> Any:
        return INT(INT, INT), lambda context, builder, signature, args: target.linked(builder, *args)

    def get_at(first: int) -> Any:
        def get(typing: Any, pkt: Any, index: Any) -> Any:
            def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
                return builder.load(word_of(builder, args[0], builder.add(args[1], I64(first))))

            return INT(pkt, INT), generate

        return get

    def put_at(first: int) -> Any:
        def put(typing: Any, pkt: Any, index: Any, value: Any) -> Any:
            def emit(builder: Any, state: Any, index: Any, value: Any) -> None:
                builder.store(value, word_of(builder, state, builder.add(index, I64(first))))

            need_integers(value)
            return types.void(pkt, INT, INT), action(emit)

        return put

    def fault(typing: Any, reason: Any) -> Any:
        return types.void(INT), action(lambda builder, reason: fault_if(builder, cgutils.true_bit, reason))

    def at_site(typing: Any, site: Any) -> Any:
        return types.void(INT), action(enter_site)

    def guarded(typing: Any, stage: Any, pkt: Any) -> Any:
        called = typing.resolve_function_type(stage, (pkt,), {})
        if called.return_type != types.none:
            function = as_written(stage.dispatcher.py_func)
            code = function.__code__
            cause = f"it returns {types.unliteral(called.return_type)}. {RETURN_ADVICE}"
            raise error_at(code.co_filename, code.co_firstlineno, function.__name__, cause)

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            compiled = stage.dispatcher.overloads[called.args]
            context.active_code_library.add_linking_library(compiled.library)
            omitted = [context.get_constant_null(kind) for kind in called.args[1:]]
            status, _ = context.call_internal_no_propagate(
                builder, compiled.fndesc, compiled.signature, [args[1], *omitted]
            )
            fault = builder.sext(fault_of(builder, status.code), I64)
            return builder.select(status.is_error, fault, I64(NO_REASON))

        return INT(stage, pkt), generate

    plain = [signed, load, store, load_line, load_head, store_head, add_to_counter, prefetch, out_of_line]
    plain += [load_word, fetch_line, fence, double_bits, load_from_host, store_for_host, at_site]
    plain += [get_turn, put_turn, try_lock, back_off, store_word, swap_bytes, likely, on_gpu]
    plain += [copy_packet, warp_sum]
    plain += [monotonic_ns]
    typers: dict[str, Any] = {
        typer.__name__: typer for typer in [*plain, new_packet, name_code, linked, fault, guarded]
    }
    typers |= {"get_field": get_at(0), "put_field": put_at(0)}
    typers |= {"get_value": get_at(len(STATE)), "put_value": put_at(len(STATE))}
    return {name: target.extending.intrinsic(typer) for name, typer in typers.items()}


@functools.cache
def meta_getter(target: Target, name: str, is_value: bool) -> Any:
    """`x.meta`, where a packet stands for its values, or `x.meta.name`. Types tell if `x` is a packet."""

    def get(typing: Any, owner: Any, slot: Any) -> Any:
        is_packet = target.is_packet(owner)
        kind = (INT if is_value else owner) if is_packet else typing.resolve_getattr(owner, name)
        if kind is None:
            raise Refusal(f"{owner} has no attribute {name!r}")

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            if not is_packet:
                read = context.get_getattr(owner, name)
                return read(context, builder, owner, args[0], name) if read else context.get_dummy_value()
            place = word_of(builder, args[0], builder.add(args[1], I64(len(STATE))))
            return builder.load(place) if is_value else args[0]

        return kind(owner, INT), generate

    return target.extending.intrinsic(get)


def action(emit: Any) -> Any:
    """Code for a function that returns nothing."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        emit(builder, *args)
        return context.get_dummy_value()

    return generate
