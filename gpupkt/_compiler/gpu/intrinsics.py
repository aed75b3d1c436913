"""The compiled forms of the functions in `primitives.py`, in PTX and NVVM's intrinsics."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from llvmlite import ir
from numba.core import cgutils, types

from gpupkt._compiler.frontend.intrinsics import action
from gpupkt._compiler.frontend.numba_types import I8, I32, I64, INT

if TYPE_CHECKING:
    from gpupkt._compiler.frontend.target import Target

SHARED = 3  # the address space
WORDS = types.UniTuple(INT, 4)
VOID = ir.VoidType()


def ptx(builder: Any, result: Any, text: str, constraints: str, *args: Any, pure: bool = False) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.asm(kind, text, constraints, args, side_effect=not pure)


def nvvm(builder: Any, name: str, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.nvvm.{name}"), args)


def tile(builder: Any, offset: Any, size: int) -> Any:
    """A pointer into the block's shared memory."""
    memory = builder.module.globals.get("gpupkt_tiles")
    if memory is None:
        memory = ir.GlobalVariable(builder.module, ir.ArrayType(I8, 0), "gpupkt_tiles", SHARED)
        memory.linkage, memory.align = "external", 16
    # The offset stays 64 bits wide. Narrowed, it compiled under CUDA 13.0 to a load that read wrongly.
    byte = builder.gep(memory, [I64(0), offset])
    return builder.bitcast(byte, ir.IntType(8 * size).as_pointer(SHARED))


def anywhere(builder: Any, address: Any, offset: int, kind: Any) -> Any:
    """A pointer into shared memory or the GPU's own, whichever the address lies in."""
    return builder.inttoptr(builder.add(address, I64(offset)), kind.as_pointer())


def make_gpu_intrinsics(target: Target) -> dict[str, Any]:
    def value(emit: Any) -> Any:
        return lambda context, builder, signature, args: emit(builder, *args)

    def words(builder: Any, chunk: Any) -> list[Any]:
        return [builder.trunc(word, I32) for word in cgutils.unpack_tuple(builder, chunk)]

    def thread_index(typing: Any) -> Any:
        return INT(), value(lambda builder: builder.zext(nvvm(builder, "read.ptx.sreg.tid.x", I32), I64))

    def block_index(typing: Any) -> Any:
        return INT(), value(lambda builder: builder.zext(nvvm(builder, "read.ptx.sreg.ctaid.x", I32), I64))

    def clock_ns(typing: Any) -> Any:
        return INT(), value(lambda builder: ptx(builder, I64, "mov.u64 $0, %globaltimer;", "=l"))

    def cycles(typing: Any) -> Any:
        return INT(), value(lambda builder: ptx(builder, I64, "mov.u64 $0, %clock64;", "=l"))

    def tile_address(typing: Any, offset: Any) -> Any:
        def emit(builder: Any, offset: Any) -> Any:
            start = builder.addrspacecast(tile(builder, I64(0), 1), I8.as_pointer())
            return builder.add(builder.ptrtoint(start, I64), offset)

        return INT(INT), value(emit)

    def sync_warp(typing: Any) -> Any:
        return types.void(), action(lambda builder: nvvm(builder, "bar.warp.sync", VOID, I32(-1)))

    def sync_lanes(typing: Any, lanes: Any) -> Any:
        def emit(builder: Any, lanes: Any) -> None:
            nvvm(builder, "bar.warp.sync", VOID, builder.trunc(lanes, I32))

        return types.void(INT), action(emit)

    def instruction(text: str, pure: bool = True) -> Any:
        """Code for one instruction on 32-bit numbers."""

        def emit(builder: Any, *args: Any) -> Any:
            narrow = [builder.trunc(arg, I32) for arg in args]
            return builder.zext(ptx(builder, I32, text, "=r" + ",r" * len(args), *narrow, pure=pure), I64)

        return value(emit)

    def active_lanes(typing: Any) -> Any:
        return INT(), instruction("activemask.b32 $0;", pure=False)

    def lanes_with(typing: Any, number: Any) -> Any:
        def emit(builder: Any, number: Any) -> Any:
            text = "{ .reg .b32 active; activemask.b32 active; match.any.sync.b64 $0, $1, active; }"
            return builder.zext(ptx(builder, I32, text, "=r,l", number), I64)

        return INT(INT), value(emit)

    def bit_count(typing: Any, lanes: Any) -> Any:
        return INT(INT), instruction("popc.b32 $0, $1;")

    def ballot(typing: Any, lanes: Any, vote: Any) -> Any:
        text = "{ .reg .pred p; setp.ne.u32 p, $2, 0; vote.sync.ballot.b32 $0, p, $1; }"
        return INT(INT, INT), instruction(text, pure=False)

    def sleep(typing: Any, nanoseconds: Any) -> Any:
        def emit(builder: Any, nanoseconds: Any) -> None:
            ptx(builder, VOID, "nanosleep.u32 $0;", "r", builder.trunc(nanoseconds, I32))

        return types.void(INT), action(emit)

    def load_relaxed(typing: Any, address: Any) -> Any:
        text = "ld.relaxed.gpu.global.u64 $0, [$1];"
        return INT(INT), value(lambda builder, address: ptx(builder, I64, text, "=l,l,~{memory}", address))

    def swap(typing: Any, address: Any, number: Any) -> Any:
        text = "atom.relaxed.gpu.global.exch.b64 $0, [$1], $2;"
        return INT(INT, INT), value(lambda builder, *args: ptx(builder, I64, text, "=l,l,l,~{memory}", *args))

    def set_if_zero(typing: Any, address: Any, number: Any) -> Any:
        text = "atom.relaxed.gpu.global.cas.b64 $0, [$1], 0, $2;"
        return INT(INT, INT), value(lambda builder, *args: ptx(builder, I64, text, "=l,l,l,~{memory}", *args))

    def nth_lane(typing: Any, lanes: Any, rank: Any) -> Any:
        return INT(INT, INT), instruction("{ .reg .s32 n; add.s32 n, $2, 1; fns.b32 $0, $1, 0, n; }")

    def shuffled(builder: Any, lanes: Any, number: Any, lane: Any) -> Any:
        result = ir.LiteralStructType([I32, ir.IntType(1)])
        halves = []
        for half in number, builder.lshr(number, I64(32)):
            mask, word, source = (builder.trunc(each, I32) for each in (lanes, half, lane))
            moved = nvvm(builder, "shfl.sync.i32", result, mask, I32(0), word, source, I32(31))
            halves.append(builder.zext(builder.extract_value(moved, 0), I64))
        return builder.or_(halves[0], builder.shl(halves[1], I64(32)))

    def shuffle(typing: Any, number: Any, lane: Any) -> Any:
        return INT(INT, INT), value(lambda builder, *args: shuffled(builder, I64(-1), *args))

    def shuffle_among(typing: Any, lanes: Any, number: Any, lane: Any) -> Any:
        return INT(INT, INT, INT), value(shuffled)

    def acquire(typing: Any, address: Any) -> Any:
        return INT(INT), value(target.acquire)

    def read_host(typing: Any, address: Any) -> Any:
        text = "ld.relaxed.sys.global.u64 $0, [$1];"
        return INT(INT), value(lambda builder, address: ptx(builder, I64, text, "=l,l,~{memory}", address))

    def publish(typing: Any, address: Any, number: Any) -> Any:
        text = "st.relaxed.gpu.global.u64 [$0], $1;"
        return types.void(INT, INT), action(
            lambda builder, *args: ptx(builder, VOID, text, "l,l,~{memory}", *args)
        )

    def exchange(typing: Any, address: Any, number: Any) -> Any:
        def emit(builder: Any, address: Any, number: Any) -> None:
            # The store never happens, since an address is not 1, but it makes the thread wait for the answer.
            text = "{ .reg .b32 old; .reg .pred p; atom.relaxed.gpu.global.exch.b32 old, [$0], $1; "
            text += "setp.eq.u32 p, old, $1; setp.eq.and.u64 p, $0, 1, p; @p st.global.u32 [$0], old; }"
            ptx(builder, VOID, text, "l,r,~{memory}", address, builder.trunc(number, I32))

        return types.void(INT, INT), action(emit)

    def set_low_bit(typing: Any, address: Any) -> Any:
        text = "atom.acquire.gpu.global.or.b64 $0, [$1], 1;"
        return INT(INT), value(lambda builder, address: ptx(builder, I64, text, "=l,l,~{memory}", address))

    def load_chunk(typing: Any, address: Any, wanted: Any) -> Any:
        def emit(builder: Any, address: Any, wanted: Any) -> Any:
            text = "{ .reg .pred p; setp.ne.u32 p, $5, 0; mov.u32 $0, 0; mov.u32 $1, 0; mov.u32 $2, 0; "
            text += "mov.u32 $3, 0; @p ld.global.v4.u32 {$0, $1, $2, $3}, [$4]; }"
            result = ir.LiteralStructType([I32] * 4)
            chunk = ptx(builder, result, text, "=r,=r,=r,=r,l,r", address, builder.zext(wanted, I32))
            return cgutils.pack_array(
                builder, [builder.zext(w, I64) for w in cgutils.unpack_tuple(builder, chunk, 4)]
            )

        return WORDS(INT, types.boolean), value(emit)

    def store_chunk(typing: Any, address: Any, chunk: Any) -> Any:
        def emit(builder: Any, address: Any, chunk: Any) -> None:
            text = "st.global.v4.u32 [$0], {$1, $2, $3, $4};"
            ptx(builder, VOID, text, "l,r,r,r,r,~{memory}", address, *words(builder, chunk))

        return types.void(INT, WORDS), action(emit)

    def store_tile(typing: Any, offset: Any, chunk: Any) -> Any:
        def emit(builder: Any, offset: Any, chunk: Any) -> None:
            for i, word in enumerate(words(builder, chunk)):
                builder.store(word, tile(builder, builder.add(offset, I64(4 * i)), 4))

        return types.void(INT, WORDS), action(emit)

    def float_bits(typing: Any, number: Any) -> Any:
        def emit(builder: Any, number: Any) -> Any:
            return builder.zext(builder.bitcast(builder.sitofp(number, ir.FloatType()), I32), I64)

        return INT(INT), value(emit)

    def multiply_bits(typing: Any, single: Any, other: Any) -> Any:
        return INT(INT, INT), instruction("mul.rn.f32 $0, $1, $2;")

    def half_bits(typing: Any, single: Any) -> Any:
        def emit(builder: Any, single: Any) -> Any:
            single = builder.bitcast(builder.trunc(single, I32), ir.FloatType())
            half = ptx(builder, ir.IntType(16), "cvt.rn.f16.f32 $0, $1;", "=h,f", single, pure=True)
            return builder.zext(half, I64)

        return INT(INT), value(emit)

    typers: list[Any] = [thread_index, block_index, clock_ns, float_bits, multiply_bits, half_bits]
    typers += [sync_warp, sync_lanes, active_lanes, bit_count, nth_lane, shuffle, shuffle_among]
    typers += [load_chunk, store_chunk, store_tile, acquire, read_host, publish, exchange, set_low_bit]
    typers += [ballot, sleep, load_relaxed, swap, set_if_zero, lanes_with, cycles, tile_address]
    return {typer.__name__: target.extending.intrinsic(typer) for typer in typers}
