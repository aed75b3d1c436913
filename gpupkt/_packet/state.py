"""What a packet view holds."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpupkt._packet.hints import suggest_field
from gpupkt._packet.primitives import signed

if TYPE_CHECKING:
    from gpupkt._packet.names import Names

MAX_VALUES = 16  # names under `pkt.meta` in one pipeline

# A packet's direction, as in pcapng's flags, is the top two bits of its handle: 0 if its source knows none.
INBOUND, OUTBOUND, DIRECTION_SHIFT = 1, 2, 62


class Fields:
    """Compiled, these are a block of 64-bit integers that the optimiser turns into registers."""

    # The bytes: see access.py
    _data: int
    _head: int
    _near: int
    _chain: int  # the first mbuf, if there is more than one
    _layout: int
    _dirty_start: int  # on a GPU, the places in its copy between which stages wrote
    _dirty_end: int
    _depth: int  # on a core, an offset that no write has gone past
    _tile: int  # the size of that copy while it is in shared memory, or 0
    _staging: int  # the GPU's memory for a copy of the whole packet, while that can still be made; or 0
    _staging_size: int
    _line: int  # as `_head`, for the bytes from `_line_start` to `_line_end`
    _line_start: int
    _line_end: int
    # The payload: see payload_fast_path.py
    _body: int
    _body_size: int
    _sum_at: int  # the address of the transport checksum, or 0
    _sum: int  # what that is the complement of, not yet folded
    # The headroom and tailroom: see resize.py
    _mbuf: int
    _first: int  # bytes in the first mbuf
    _floor: int
    _ceiling: int
    _resizes: int  # an inner view lasts while this stays the same
    # Of an inner view, and 0 in the outermost: see tunnels.py
    _is_inner: int
    _base: int  # where it starts in the outermost
    _outer_sum: int  # where there the nearest checksum is that covers it, or 0
    _outer_zero: int  # what that checksum has in place of 0
    # From the port
    _length: int
    _wire_length: int
    _time: int
    _link_type: int
    _direction: int
    _input: int
    # The packet's way through the stages
    _stage: int
    _skips: int  # how many of the next stages are in arms that it did not take
    _output: int
    _outputs: int
    _reason: int
    _note: int  # for the slow path
    _counters: int
    _sampled: int  # its stages are being timed; see each device's stage_times.py
    _exits: int  # as `_outputs`, but 0 if packets end here
    _back: int  # the output that leads back to the input, or -1
    # See extras.py
    _spare: int
    _spare_end: int
    _snapshot: int  # a copy of the bytes as they are now, or 0
    _records: int
    _stride: int
    _record_words: int
    _written: int
    _spill: int
    _horizon: int
    _scratch: int
    _notes: int
    _numbers: int
    # The layers: see layers.py
    _stale: int  # they must be found again before the next stage
    _ethertype: int
    _tags: int
    _vlans: int
    _l3: int
    _l3_type: int
    _length_at: int  # of a shim's length field: see links.py
    _version: int
    _end: int  # of the IP packet, which may be beyond what was captured
    _fragment: int
    _l4: int
    _proto: int
    _transport: int

    __slots__ = ()


STATE = tuple(Fields.__annotations__)
LAYERS = STATE[STATE.index("_ethertype") : STATE.index("_transport") + 1]
NESTING = "_is_inner", "_base", "_outer_sum", "_outer_zero"
OWN = (*NESTING, "_length", "_wire_length", "_link_type", *LAYERS)
"""What an inner view does not share with the outermost, in the order that `inner_of` takes."""


def direction_of(pkt: Fields) -> int:
    return pkt._direction


class State(Fields):
    """The fields on the `python` device. Having slots makes a misspelt name an error."""

    __slots__ = (*STATE, "_names", "_values", "_cause")

    def __init__(self, names: Names) -> None:
        for field in STATE:
            setattr(self, field, 0)
        self._names = names
        self._values = [0] * MAX_VALUES
        self._cause = ""  # of its fault

    if not TYPE_CHECKING:  # or mypy would take any name for a field

        def __getattr__(self, name: str) -> int:
            public = [each for each in dir(type(self)) if not each.startswith("_")]
            raise AttributeError(f"a packet has no field {name!r}{suggest_field(name, public)}")


class Meta:
    """`pkt.meta` on the `python` device. Compiled code finds each name's slot beforehand."""

    __slots__ = ("_pkt",)
    _pkt: State

    def __init__(self, pkt: State) -> None:
        object.__setattr__(self, "_pkt", pkt)

    def __getattr__(self, name: str) -> int:
        return self._pkt._values[self._pkt._names.value_slot(name)]

    def __setattr__(self, name: str, value: int) -> None:
        self._pkt._values[self._pkt._names.value_slot(name)] = signed(value)
