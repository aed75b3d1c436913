"""What a filter needs of the window before."""

import dataclasses
from fractions import Fraction
from typing import Any

import numpy as np

from gpupkt import BatchStage, TimeAxis, Window
from gpupkt.kernels._arrays import HostArray, as_window, counted


class History:
    """The last rows of a stream. Before its start, and after a break, they are zeros and masked."""

    def __init__(self, rows: int) -> None:
        self._rows = rows
        self.clear()

    def clear(self) -> None:
        self._end: Fraction | None = None
        self._data: Any = None
        self._mask: Any = None

    def before(self, window: Window, data: Any, axis: TimeAxis) -> tuple[Any, HostArray]:
        """The data and mask of the rows just before these."""
        if axis.first == self._end and not window.restart:
            return self._data, self._mask
        dim, each = axis.dim, data.shape[axis.dim] // len(axis)
        return (
            window.xp.zeros((*data.shape[:dim], self._rows * each, *data.shape[dim + 1 :]), data.dtype),
            np.zeros((*axis.mask.shape[:dim], self._rows, *axis.mask.shape[dim + 1 :]), bool),
        )

    def keep(self, window: Window, axis: TimeAxis, earlier: HostArray, last: Any) -> None:
        """Takes the stream's `last` rows as of this window. `earlier` is the mask that `before` gave."""
        mask, end = last_rows(np, earlier, axis.mask, axis.dim), axis.end
        is_late = window.second and not window.restart and self._end is not None and end <= self._end
        if not is_late or (end == self._end and mask.sum() > self._mask.sum()):
            self._end, self._data, self._mask = end, last, mask


def last_rows(xp: Any, before: Any, now: Any, dim: int) -> Any:
    """A copy of the end of the two together, as long as `before`."""
    lead, length = (slice(None),) * dim, now.shape[dim]
    if length >= before.shape[dim]:
        return now[(*lead, slice(length - before.shape[dim], None))].copy()
    return xp.concatenate([before[(*lead, slice(length, None))], now], dim)


class Overlap(BatchStage):
    """Puts the last `rows` packets or spectra of the stream so far before each window's own.

    After a break they are zeros, and masked. The library's recorders, filters and sums take each row once.
    """

    read_only = True

    def __init__(self, rows: int) -> None:
        self.rows = counted("an overlap's rows", rows, 1 << 24)
        self._history = History(self.rows)

    def start(self, sample: Window | None) -> Any:
        result = sample and self.process(sample)
        self._history.clear()
        return result

    def process(self, batch: Window) -> Any:
        window = as_window(batch, self.name)
        data, axis = window.xp.asarray(window.data), window.time_axis
        before, mask = self._history.before(window, data, axis)
        self._history.keep(window, axis, mask, last_rows(window.xp, before, data, axis.dim))
        longer = dataclasses.replace(
            axis,
            mask=np.concatenate([mask, axis.mask], axis.dim),
            first=axis.first - self.rows * axis.step,
            overlap=self.rows,
            values={
                name: np.concatenate([np.zeros_like(mask, each.dtype), each], axis.dim)
                for name, each in axis.values.items()
            },
        )
        return window.replace(window.xp.concatenate([before, data], axis.dim), longer)

    def close(self) -> None:
        self._history.clear()
