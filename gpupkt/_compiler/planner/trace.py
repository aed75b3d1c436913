"""The record of all that a pipeline's stages may do."""

from __future__ import annotations

from dataclasses import dataclass, field
from types import CodeType
from typing import NamedTuple

from gpupkt._compiler.analysis.sites import site_of
from gpupkt._compiler.frontend.diagnostics import error_at
from gpupkt._compiler.planner.state import BYTES, OUTPUT, Event, State
from gpupkt._compiler.planner.values import Value, parts, symbol
from gpupkt._util.errors import CompileError

PACKET_FLAGS = (
    "writes_packets",
    "resizes",
    "untruncates",
    "copies",
    "defers",
    "coalesced_reads",
    "walks_packets",
)
ADDRESS_FLAGS = ("moves_addresses", "moves_macs")


class Line(NamedTuple):
    """A line of the user's code, as one stage reaches it."""

    stage: int
    code: CodeType | None = None
    number: int = 0

    @property
    def site(self) -> int:
        return site_of(self.code, self.number) if self.code else 0

    def error(self, cause: str) -> CompileError:
        if self.code is None:
            return CompileError(cause)
        return error_at(self.code.co_filename, self.number, self.code.co_name, cause)


class Blame(NamedTuple):
    line: Line
    why: str


class Flow(NamedTuple):
    """A flow table, by the slots of its tables."""

    structure: tuple[int, ...]
    columns: tuple[int, ...]
    has_is_idle: bool


@dataclass(eq=False)
class Access(Event):
    """To a table. Its kind is "row", "scan", "load", "store" or the name of an atomic operation."""

    line: Line
    slot: int
    kind: str
    first: Value | None  # the index, or None for all
    column: int | None  # the last index, if it is a constant
    value: Value | None = None  # what it gives, or for a store what it takes
    old: Value | None = None  # for a store, what a load in its place would have given

    @property
    def writes(self) -> bool:
        return self.kind not in ("row", "scan", "load")


@dataclass(eq=False)
class FlowCall(Event):
    line: Line
    flow: Flow
    name: str
    key: Value


@dataclass(eq=False)
class Trace:
    """It grows as the stages are interpreted, and `line` and `state` are where that has got to."""

    line: Line = field(default_factory=lambda: Line(0))
    state: State = field(default_factory=State)
    accesses: list[Access] = field(default_factory=list)
    flow_calls: list[FlowCall] = field(default_factory=list)
    used: set[Value] = field(default_factory=set)  # those that matter, other than by being stored in a table
    choices: set[Value] = field(default_factory=set)  # the objects that variables have held
    flags: set[str] = field(default_factory=set)  # of PACKET_FLAGS and ADDRESS_FLAGS
    first_writer: int = 0
    whole_writers: tuple[int, ...] = ()
    loops: int = 0  # that it is inside
    opaque: dict[int, Blame] = field(default_factory=dict)  # by stage: what cannot be followed
    escaped: bool = False
    meta_set: set[str] = field(default_factory=set)
    meta_read: dict[str, Line] = field(default_factory=dict)
    errors: list[CompileError] = field(default_factory=list)

    def check(self, *values: Value) -> None:
        """Refuses a result that was never returned."""
        for value in values:
            if value.kind == "nothing":
                self.errors.append(self.line.error(f"{value.label} returns nothing, but its result is used"))
            elif value.kind == "tuple":
                self.check(*value.args)

    def use(self, *values: Value) -> None:
        self.check(*values)
        self.used.update(values)

    def unknown(self, why: str, *values: Value) -> Value:
        """The result of something that cannot be followed, which is given some values."""
        self.opaque.setdefault(self.line.stage, Blame(self.line, why))
        self.used.update(values)
        held = parts(values, ("load", "op", "phi", "loop"))
        if self.escaped or any(part.kind in ("packet", "payload", "meta", "closure") for part in held):
            self.escape()
        return symbol()

    def escape(self) -> None:
        """Anything may have been done to the packet."""
        self.escaped = True
        self.flags.update(PACKET_FLAGS, ADDRESS_FLAGS)
        self.state.places[BYTES], self.state.places[OUTPUT] = symbol(), symbol()
