"""What the packet's fields and methods, and the functions behind them, do.

The one argument of a packet's or a payload's value says which view it is: ZERO for the outermost.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from types import FunctionType

from gpupkt._compiler.planner import tables
from gpupkt._compiler.planner.state import BODY, BYTES, META, ONWARD, OUTPUT
from gpupkt._compiler.planner.trace import Trace
from gpupkt._compiler.planner.values import ZERO, Value, signed, symbol, term, tuple_of
from gpupkt._packet import access, checksums, layers, payload, primitives, resize, view
from gpupkt._packet.view import FIELDS, METHODS, RESIZING, WRITING_METHODS

PACKET = term("packet", None, ZERO)
ADDRESS_PAIRS = {"src6", "dst6", "src_ip", "dst_ip"}
READERS = {"u8", "u16", "u32", "u64", "u16le", "u32le", "u64le", "checksum"}
IN_PAYLOAD = {"l4_checksum", "has_inner", "has_bad_tunnel"}  # a write there can change them
STOPS = {"drop", "consume", "defer", "send", "reply"}
FLAGS = {
    **{name: {"writes_packets"} for name in WRITING_METHODS},
    **{name: {"writes_packets", "moves_addresses"} for name in WRITING_METHODS if name.startswith("set_u")},
    **{name: {"writes_packets", "resizes"} for name in RESIZING},
    "untruncate": {"writes_packets", "resizes", "untruncates"},
    "copy_to": {"copies", "coalesced_reads"},
    "defer": {"defers"},
    "payload": {"coalesced_reads", "walks_packets"},
    "update_checksums": {"writes_packets", "walks_packets"},
}
MOVES = {
    **{name: {"moves_addresses"} for name in ("src", "dst", *ADDRESS_PAIRS)},
    **{name: {"moves_macs"} for name in ("eth_src", "eth_dst")},
}
CHANGING_MODULES = {module.__name__ for module in (checksums, layers, resize, view)}


def get(trace: Trace, pkt: Value, name: str) -> Value:
    if name in METHODS:
        return term("method", name, pkt)
    if name not in FIELDS:
        return trace.unknown(f"a packet has no field {name!r}", *[PACKET] * name.startswith("_"))
    trace.flags |= FLAGS.get(name, set())
    if name == "meta":
        return term(name)
    if name == "payload":
        return term(name, None, *pkt.args)
    if name == "inner":
        return term("packet", None, read_anywhere(trace, name, *pkt.args))
    if name == "output":
        return trace.state.places[OUTPUT]
    if name == "is_stopped":
        return symbol()
    if name in ADDRESS_PAIRS:
        return tuple_of(term("unsigned", None, read(trace, pkt, f"{name}[{half}]")) for half in (0, 1))
    if name in IN_PAYLOAD:
        return read_anywhere(trace, name, *pkt.args)
    return term("op", name) if name in ("time", "input") else read(trace, pkt, name)


def read(trace: Trace, view: Value, what: str, *args: Value) -> Value:
    """Something that is the same until more than the payload is changed. An inner view lies in that."""
    if view.args[0] is not ZERO:
        return read_anywhere(trace, what, *view.args, *args)
    return term("op", what, trace.state.places[BYTES], *args)


def read_anywhere(trace: Trace, what: str, *args: Value) -> Value:
    """Something that is the same until any byte is changed."""
    return term("op", what, trace.state.places[BYTES], trace.state.places.get(BODY, ZERO), *args)


def put(trace: Trace, name: str, value: Value) -> None:
    tables.consume(trace, value)
    if name == "output":
        trace.state.places[OUTPUT] = signed(value) if value.plain else symbol()
    elif name in FIELDS:
        trace.flags |= {"writes_packets", *MOVES.get(name, ())}
        trace.state.places[BYTES] = symbol()
    else:
        trace.unknown(f"a packet has no field {name!r}", *[PACKET] * name.startswith("_"))


def get_meta(trace: Trace, name: str) -> Value:
    trace.meta_read.setdefault(name, trace.line)
    return symbol() if trace.escaped else trace.state.places.get((META, name), ZERO)


def put_meta(trace: Trace, name: str, value: Value) -> None:
    tables.consume(trace, value)
    trace.meta_set.add(name)
    trace.state.places[META, name] = trace.state.places[ONWARD, name] = (
        signed(value) if value.plain else symbol()
    )


def hand_to_python(trace: Trace, names: Iterable[str]) -> None:
    """A batch stage may change the packet's bytes, its output and all of `pkt.meta`."""
    trace.state.places |= {BYTES: symbol(), BODY: symbol(), OUTPUT: symbol()}
    for name in names:
        put_meta(trace, name, symbol())


def call_method(trace: Trace, pkt: Value, name: str, args: Sequence[Value]) -> Value:
    tables.consume(trace, *args)
    trace.flags |= FLAGS.get(name, set())
    if trace.loops and (name in READERS or name.startswith("set_u")):
        trace.flags.add("walks_packets")
    if name in READERS:
        return read_anywhere(trace, name, *pkt.args, *args)
    if name == "inner_at":
        return term("packet", None, read_anywhere(trace, name, *pkt.args, *args))
    if name == "vlan_at":
        return read(trace, pkt, name, *args)
    if name in WRITING_METHODS or name == "find_layers":
        trace.state.places[BYTES] = symbol()
    trace.state.stopped |= name in STOPS
    is_void = METHODS[name].__annotations__.get("return") == "None"
    return term("nothing", f"pkt.{name}") if is_void else symbol()


def call_payload(trace: Trace, view: Value, name: str, *args: Value) -> Value:
    tables.consume(trace, *args)
    if name == "__setitem__" or name.startswith("set_"):
        trace.flags |= {"writes_packets", "moves_addresses"}
        trace.state.places[BODY if view.args[0] is ZERO else BYTES] = symbol()  # `inner_at` can be anywhere
        return term("nothing", f"pkt.payload.{name}")
    if name == "__len__":
        return read(trace, view, "len(payload)")
    if not all(arg.plain for arg in args):
        return symbol()
    return read_anywhere(trace, f"payload.{name}", *view.args, *args)


def call_built_in(trace: Trace, function: FunctionType, args: Sequence[Value]) -> Value:
    name, first = function.__name__, args[0].kind if args else ""
    if METHODS.get(name) is function and first == "packet":
        return call_method(trace, args[0], name, args[1:])
    if vars(payload.Payload).get(name) is function and first == "payload":
        return call_payload(trace, args[0], name, *args[1:])
    if function in (resize.push_header, resize.pop_header) and first == "packet":
        return call_method(trace, args[0], "grow", args[1:])
    others = [arg for arg in args if arg.kind != "packet"]
    tables.consume(trace, *others)
    if function is primitives.signed and len(args) == 1 and args[0].plain:
        return signed(args[0])
    if function is primitives.double_bits:
        return term("op", name, *args)
    if function is access.span or function.__module__ == payload.__name__:
        trace.flags |= FLAGS["payload"]
    if function in (access.poke, payload.put) or (
        function.__module__ in CHANGING_MODULES and len(others) < len(args)
    ):
        trace.escape()
    return symbol()
