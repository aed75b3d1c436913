"""How each stage must run to give the result of taking the packets in order."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, NamedTuple

from gpupkt._packet import turns

Order = Literal["parallel", "atomic", "by key", "in order", "unordered"]
Update = Literal["add", "or", "and", "xor", "min", "max"]


def strictest(orders: Iterable[str | None]) -> str:
    """The plan of a stage, from those of its steps."""
    found = {*orders}
    return next(each for each in ("in order", "by key", "unordered", "atomic", "parallel") if each in found)


class StagePlan(NamedTuple):
    order: Order
    tables: tuple[int, ...] = ()  # the slots of those that it reads or writes
    site: int = 0  # of the line that keeps it "in order", in stage `blamed`; see sites.py
    blamed: int = 0
    why: str = ""


class Section(NamedTuple):
    """Neighbouring stages, from the first to the last that share some written state.

    A packet takes one turn for the whole section: among the packets of its key, or `in_order` among all.
    """

    start: int
    stop: int
    in_order: bool = False
    commutes: bool = False  # its state is flows that nothing deletes, and their values need no order
    only_inserts: bool = False  # it never calls `find`, `touch` or `delete`
    never_inserts: bool = False
    ranks: bool = False  # a packet takes at most one entry, so a GPU can give them out by rank

    @property
    def stages(self) -> range:
        return range(self.start, self.stop)

    @property
    def flags(self) -> int:
        return (
            turns.IN_ORDER * self.in_order
            | turns.COMMUTES * self.commutes
            | turns.ONLY_INSERTS * self.only_inserts
            | turns.NEVER_INSERTS * self.never_inserts
            | turns.RANKS * self.ranks
        )


class TableUse(NamedTuple):
    """What a pipeline's stages do with one table.

    `updates` has the operation by which `t[i] = t[i] OP x` commutes, for each value of the last index or
    for None, which is all. There a load gives the operation's identity, and a store applies it atomically.
    """

    written: bool = False
    keyed: bool = False  # its first index is the key of a section
    updates: tuple[tuple[int | None, Update], ...] = ()


class Plan(NamedTuple):
    stages: tuple[StagePlan, ...] = ()
    sections: tuple[Section, ...] = ()  # in order, and apart
    tables: tuple[TableUse, ...] = ()  # by slot
    writes_packets: bool = False
    resizes: bool = False
    untruncates: bool = False
    copies: bool = False
    defers: bool = False
    coalesced_reads: bool = False  # a stage may call `span`
    walks_packets: bool = False  # it may go over a whole packet, and not just its headers
    moves_addresses: bool = False  # it may write an IP address, as any write to raw bytes may
    moves_macs: bool = False
    first_writer: int = 0  # no stage before this one changes a packet
    whole_writers: tuple[int, ...] = ()  # the stages that may both walk packets and write to them
