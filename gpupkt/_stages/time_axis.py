"""`TimeAxis`: which of a window's data is whole, and where it lies in the stream."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from gpupkt._util.errors import InputError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True, eq=False, kw_only=True)
class TimeAxis:
    """The rows of a window's data: its packets, or what a stage has made of them.

    `mask` is shaped as the data's first axes, of which `dim` is time. Along that one the data may have a
    whole number of entries for each row. Positions in the stream are sequence numbers, with fractions.
    """

    mask: NDArray[np.bool_] = field(repr=False)  # true where nothing that went into the data was missing
    dim: int
    first: Fraction  # the position at which the first row starts
    step: Fraction  # from one row to the next
    kind: Literal["packets", "samples", "spectra", "means"] = "packets"  # of its rows
    overlap: int = 0  # rows at its start that the window before had too
    values: dict[str, NDArray[Any]] = field(default_factory=dict, repr=False)  # each shaped as `mask`
    shape: tuple[int, ...] = field(default=(), repr=False)  # of those axes of the data that it was given with

    def __len__(self) -> int:
        return int(self.mask.shape[self.dim])

    def __getitem__(self, rows: slice) -> TimeAxis:
        start, stop, _ = rows.indices(len(self))
        index = (slice(None),) * self.dim + (slice(start, stop),)
        return replace(
            self,
            mask=self.mask[index],
            first=self.first + start * self.step,
            overlap=max(min(self.overlap, stop) - start, 0),
            values={name: each[index] for name, each in self.values.items()},
        )

    @property
    def end(self) -> Fraction:
        """The position at which a row after the last would start."""
        return self.first + len(self) * self.step

    @property
    def others(self) -> tuple[int, ...]:
        """The mask's axes that are not time."""
        return tuple(dim for dim in range(self.mask.ndim) if dim != self.dim)

    def sequences(self) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """Each row's position, as a whole number that wraps at 64 bits and a fraction."""
        whole, part = divmod(self.first, 1)
        stride, more = divmod(self.step, 1)
        unit, rows = math.lcm(part.denominator, more.denominator), np.arange(len(self), dtype=np.uint64)
        carried, parts = np.divmod(int(part * unit) + rows * int(more * unit), unit)
        return (whole % 2**64 + rows * (stride % 2**64) + carried).view(np.int64), parts / unit

    def with_mask(self, mask: ArrayLike, dim: int = -1) -> TimeAxis:
        """The same stretch of the stream in other rows, which lie along axis `dim` of `mask`."""
        new = np.asarray(mask, bool)
        if not (new.size and -new.ndim <= dim < new.ndim):
            raise InputError(f"a mask shaped {new.shape} has no rows along axis {dim}")
        rows = new.shape[dim]
        overlap, rest = divmod(self.overlap * rows, len(self))
        return TimeAxis(
            mask=new,
            dim=dim % new.ndim,
            first=self.first,
            step=Fraction(self.step.numerator * len(self), self.step.denominator * rows),
            kind="samples" if self.kind == "packets" else self.kind,
            overlap=0 if rest else overlap,
        )

    def regrouped(self, rows: int) -> TimeAxis:
        """In so many rows, each of which is whole if all that it touches here are."""
        if rows == len(self):
            return self
        if self.mask.all():
            shape = self.mask.shape
            return self.with_mask(np.ones((*shape[: self.dim], rows, *shape[self.dim + 1 :]), bool), self.dim)
        edges = np.arange(rows + 1) * len(self)
        return self.with_mask(
            all_within(self.mask, self.dim, edges[:-1] // rows, -(-edges[1:] // rows)), self.dim
        )

    def given_with(self, shape: tuple[int, ...]) -> TimeAxis:
        """The same, for data of this shape."""
        leading, wanted = shape[: self.mask.ndim], self.mask.shape
        if (
            len(leading) < len(wanted)
            or any(leading[dim] != wanted[dim] for dim in self.others)
            or leading[self.dim] % max(len(self), 1)
        ):
            raise InputError(f"a mask shaped {wanted} does not fit the first axes of data shaped {shape}")
        return replace(self, shape=leading)

    def fitted(self, shape: tuple[int, ...]) -> TimeAxis:
        """What can be said of an array of this shape that was made from the data in some unknown way."""
        dim, before = self.dim, self.shape
        if shape[: len(before)] == before:
            return self
        if self.overlap and len(shape) > dim and shape[dim] * len(self) == before[dim] * self._new_rows:
            starts = np.arange(self._new_rows)
            mask = all_within(self.mask, dim, starts, starts + self.overlap + 1)
            filtered = self[self.overlap :].with_mask(mask, dim)
            return replace(filtered, shape=(*before[:dim], shape[dim], *before[dim + 1 :])).fitted(shape)
        whole = self.mask.all(axis=self.others)
        keeps_others = len(shape) > dim and shape[:dim] == before[:dim]
        for at in [dim] if keeps_others else reversed(range(min(dim + 1, len(shape)))):
            if shape[at] == before[dim] and len(self):
                return self.with_mask(np.broadcast_to(whole, (*shape[:at], len(self)))).given_with(shape)
        others = before[:dim] if keeps_others else ()
        mask = np.full((*others, 1), whole.all())
        span = self.end - self.first
        return TimeAxis(
            mask=mask, dim=len(others), first=self.first, step=span, kind="samples", shape=shape[: mask.ndim]
        )

    def reshaped(self, shape: tuple[int, ...]) -> TimeAxis:
        """For the same data in another shape."""
        if self.dim != self.mask.ndim - 1 or len(shape) <= self.dim or shape[: self.dim] != self.shape[:-1]:
            return self
        return (self.regrouped(shape[self.dim]) if shape[self.dim] % len(self) else self).given_with(shape)

    @property
    def _new_rows(self) -> int:
        return len(self) - self.overlap


def all_within(
    mask: NDArray[np.bool_], dim: int, starts: NDArray[np.int64], stops: NDArray[np.int64]
) -> NDArray[np.bool_]:
    """Whether the mask is true throughout each of these ranges of an axis."""
    if mask.all():
        return np.ones((*mask.shape[:dim], len(starts), *mask.shape[dim + 1 :]), bool)
    missing = np.insert((~mask).cumsum(dim), 0, 0, dim)
    return np.asarray(missing.take(starts, dim) == missing.take(stops, dim))
