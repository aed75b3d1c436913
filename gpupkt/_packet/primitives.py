"""The few operations that packet code is built on, as the `python` device performs them.

When code is compiled, each is replaced by the intrinsic of the same name in `intrinsics.py`.
"""

from __future__ import annotations

import ctypes
import operator
import struct
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gpupkt._packet.faults import cause_of, is_fault
from gpupkt._packet.verdict_codes import NO_REASON, reason_for
from gpupkt._util.errors import CompileError

if TYPE_CHECKING:
    from gpupkt._packet import Packet
    from gpupkt._packet.header_view import HeaderView
    from gpupkt._packet.payload import Payload


def signed(value: int) -> int:
    """The low 64 bits of an integer, read as a signed number."""
    return (operator.index(value) + (1 << 63)) % (1 << 64) - (1 << 63)


class Unsigned(int):
    """An IPv6 half. In a stage it wraps to 64 bits without a sign, and compares and shifts so."""

    __slots__ = ()

    def __pos__(self) -> Unsigned:
        return self


def unsigned(value: int) -> int:
    """The low 64 bits of an integer, as an IPv6 half."""
    return Unsigned(value % (1 << 64))


def swap_bytes(value: int, size: int) -> int:
    """The low bytes of an integer in the other order. `size` is a constant: 2, 4 or 8."""
    return signed(int.from_bytes((signed(value) % (1 << 8 * size)).to_bytes(size, "little"), "big"))


def load(address: int, size: int) -> int:
    """An aligned number in the machine's byte order. `size` is a constant: 1, 2, 4 or 8."""
    return signed(int.from_bytes(ctypes.string_at(address, size), "little"))


def store(address: int, size: int, value: int) -> None:
    ctypes.memmove(address, (value % (1 << 8 * size)).to_bytes(size, "little"), size)


def load_head(address: int, size: int) -> int:
    """A big-endian number of 1, 2 or 4 bytes from a packet's head: on a GPU, from its copy."""
    return int.from_bytes(ctypes.string_at(address, size), "big")


def store_head(address: int, size: int, value: int) -> None:
    ctypes.memmove(address, (value % (1 << 8 * size)).to_bytes(size, "big"), size)


def load_line(address: int, size: int) -> int:
    """As `load`, from an mbuf's first cache line: on a GPU, from this offset in shared memory."""
    return load(address, size)


def load_word(address: int) -> int:
    """As `load_head`, of eight bytes in the machine's order."""
    return load(address, 8)


def store_word(address: int, value: int) -> None:
    """Writes eight bytes at any alignment, in the machine's order."""
    store(address, 8, value)


def fetch_line(address: int, size: int) -> int:
    """A place for `load_head` that has some bytes of one aligned line: on a GPU, a copy in shared memory."""
    return address


def on_gpu() -> bool:
    """A constant, so that what only a GPU needs costs a core nothing."""
    return False


def copy_packet(head: int, near: int, data: int, size: int, target: int) -> None:
    """On a GPU, copies `size` bytes at `data` to its own memory, taking the first `near` from `head`."""


def warp_sum(address: int, size: int) -> int:
    """On a GPU, the one's-complement sum of the big-endian words at an address outside shared memory."""
    return 0


def fence() -> None:
    """Keeps every device's view of the accesses before it ahead of those after it."""


def double_bits(value: float) -> int:
    word: int = struct.unpack("q", struct.pack("d", value))[0]
    return word


def payload_of(pkt: Packet) -> Payload:
    from gpupkt._packet.payload import Payload

    return Payload(pkt)


def packet_of(view: Payload | HeaderView) -> Packet:
    return view._pkt


def inner_of(pkt: Packet, place: tuple[int, ...], layers: tuple[int, ...]) -> Packet:
    from gpupkt._packet.inner import Inner

    return Inner(outermost(pkt), place + layers)


def outermost(pkt: Packet) -> Packet:
    return getattr(pkt, "_outermost") if pkt._is_inner else pkt  # noqa: B009


def offset_of(view: HeaderView) -> int:
    return view._offset


def add_to_counter(address: int, amount: int) -> int:
    """Returns the old value. A counter belongs to one worker, and on a GPU to all its threads."""
    old = load(address, 8)
    store(address, 8, old + amount)
    return old


def load_from_host(address: int) -> int:
    """Reads afresh a word that another of the host's threads writes, and sees all that it wrote before."""
    return load(address, 8)


def store_for_host(address: int, value: int) -> None:
    """Writes a word that the host sees whole, and only after all that was written before it."""
    ctypes.c_int64.from_address(address).value = value


def get_turn(word: int) -> int:
    """One of the words that compiled code keeps for each thread; see turns.py."""
    raise NotImplementedError


def put_turn(word: int, value: int) -> None:
    raise NotImplementedError


def try_lock(address: int, value: int) -> bool:
    """Writes a word if it is 0. On the CPU, that acquires what was written before it became so."""
    raise NotImplementedError


def back_off(tries: int) -> None:
    """On the CPU, waits a little for a lock, and after many tries lets its holder have the core."""


def monotonic_ns() -> int:
    """The host's clock, for a core's code alone."""
    return time.monotonic_ns()


def prefetch(address: int) -> None:
    """Asks for a cache line that will be needed soon."""


def unchecked(row: Any) -> Any:
    """A table's row, whose indexes compiled code then trusts."""
    return row


def likely(condition: bool) -> bool:
    """As the whole test of an `if`, has the CPU's code laid out for when it is true."""
    return condition


def out_of_line() -> None:
    """Keeps the calling function from being inlined, so that its callers stay small and compile quickly."""


def new_packet() -> Packet:
    """A packet view with every field zero. Uncompiled stages get theirs from their program instead."""
    from gpupkt._packet import Packet
    from gpupkt._packet.names import Names

    return Packet(Names())


def name_code(pkt: Packet, name: str) -> int:
    """The index of a drop reason or a counter's name."""
    if not isinstance(name, str):
        raise TypeError(f"a reason or a counter's name must be a string, not {type(name).__name__}")
    return pkt._names.code(name)


def linked(word: int, value: int) -> int:
    """A number below MAX_NAMES that the pipeline decides. CPU code reads it from its block of words."""
    return value


def get_value(pkt: Packet, slot: int) -> int:
    return pkt._values[slot]


def put_value(pkt: Packet, slot: int, value: int) -> None:
    pkt._values[slot] = signed(value)


def guarded(stage: Callable[[Packet], Any], pkt: Packet) -> int:
    """Calls a stage. Returns NO_REASON, or the drop reason for what it raised; compiled, with its site."""
    try:
        result = stage(pkt)
    except Exception as error:
        if not is_fault(error):
            raise
        reason = reason_for(type(error))
        pkt._cause = pkt._names.causes[pkt._stage, reason] = cause_of(error, pkt)
        return reason
    if result is not None:
        raise CompileError(f"stage {stage.__name__} returned {result!r}. {RETURN_ADVICE}")
    return NO_REASON


RETURN_ADVICE = 'A stage returns nothing: to discard a packet, write `return pkt.drop("reason")`.'
