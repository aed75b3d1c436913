"""Enlarges a flow table that has no limit, in a pause; see capacity.pyx."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from gpupkt._engine.memory import prefault
from gpupkt._tables.flows.capacity import Capacity, CapacityHook
from gpupkt._tables.flows.entries import FREE_HEAD, FREE_TAIL, MOST, OVERRUN, ROOM, USED, zeros
from gpupkt._tables.flows.rehash import rehash
from gpupkt._tables.flows.search import BUCKET, Search, buckets_for
from gpupkt._tables.pause import StalledError, moving, paused_at_once
from gpupkt._tables.table import Table
from gpupkt._util.errors import RunError

if TYPE_CHECKING:
    from gpupkt._engine.run_control import RunControl

FIRST_SIZE = 1 << 17
LIVE_SIZE = 1 << 20  # a live port cannot wait for a table, and a flood must not take all memory
MAX_FLOWS = 1 << 30


class Growth:
    """Entries keep their numbers, and no stage can tell how much memory the table has.

    From `LIVE_SIZE` entries on, a new flow takes a free entry or an idle flow's before a further one.
    """

    def __init__(self, search: Search) -> None:
        self._search, self._entries, words = search, search.entries, search.entries.words
        words[ROOM], words[MOST] = LIVE_SIZE, MAX_FLOWS
        self.capacity = Capacity(len(search.entries.rows), words.array[USED : USED + 1])
        for table in *search.tables, *search.columns:
            table.growth = self

    def prepare(self, live: bool, on_gpu: bool) -> None:
        """Before a run, unless another is using the table."""
        with moving:
            if self._entries.rows.claims:
                return
            if self.capacity.size < LIVE_SIZE and (live or on_gpu):
                self._rebuild(LIVE_SIZE)
            self._entries.words[MOST], self._entries.words[OVERRUN] = (
                self.capacity.size if live else MAX_FLOWS,
                0,
            )

    def check(self) -> None:
        """After a run."""
        if self._entries.words[OVERRUN]:
            raise RunError(
                "a stage added flows faster than their table can grow, which is by eight for each packet: "
                "give the FlowTable a limit"
            )

    def make_room(self, free: int) -> None:
        """Leaves so many entries unused, and a quarter more, so that it is seldom called."""
        if self._count() + free <= self.capacity.size * 3 // 4:
            return
        with paused_at_once([*self._search.tables, *self._search.columns]):
            size, used = self.capacity.size, self._count()
            while used + free > size * 3 // 4 and size < MAX_FLOWS:
                size *= 2
            if size > self.capacity.size:
                self._rebuild(size)

    def _count(self) -> int:
        """The entries that have been used, which it fetches from any GPU with no pause."""
        words = self._entries.words
        with words.lock:
            ended = self.capacity.uncounted
            words.pull(words.array[USED : USED + 1])
            self.capacity.counted(ended)
            return int(words.array[USED])

    def _rebuild(self, size: int) -> None:
        search, words, old_rows = self._search, self._entries.words, _current(self._entries.rows)
        used, freed = words[USED], np.arange(words[FREE_HEAD], words[FREE_TAIL])
        try:
            rows, free, index = zeros(size, old_rows.shape[1]), zeros(size), zeros(buckets_for(size) * BUCKET)
            columns = [zeros(size) for _ in search.columns]
            rows[:used] = old_rows[:used]
            rehash(rows[:used], index)
        except MemoryError:
            raise RunError(f"there is not enough memory for a table of {size:,} flows") from None
        for array in rows, free, index, *columns:
            prefault(array.ctypes.data, array.nbytes)
        for table, column in zip(search.columns, columns, strict=True):
            column[:used] = _current(table)[:used]
            table.adopt(column)
        free[freed % size] = _current(self._entries.free)[freed % self.capacity.size]
        self._entries.free.adopt(free)
        self._entries.rows.adopt(rows)
        search.index.adopt(index)
        self.capacity.size = size


def capacity_hook(
    tables: Sequence[Growth], control: RunControl, slots: int, live: bool, on_gpu: bool
) -> CapacityHook:
    """The hook by which a worker has its stages' tables enlarged."""

    def enlarge(number: int, free: int) -> None:
        with contextlib.suppress(StalledError):  # the hook asks again
            tables[number].make_room(free)

    capacities, most = [each.capacity for each in tables], LIVE_SIZE if live else MAX_FLOWS
    return CapacityHook(capacities, enlarge, control, slots, most, on_gpu)


def _current(table: Table) -> NDArray[np.int64]:
    with table.lock:
        table.pull(table.array)
    return table.array
