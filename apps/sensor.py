"""What the sensor programs share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpupkt import Field
from gpupkt.kernels import Reorder

WINDOW_SAMPLES = 1 << 20  # enough for a GPU to be worth calling


@dataclass(frozen=True)
class Layout:
    """Where a stream's numbers and samples are, as `Reorder` takes them."""

    sequence: Field
    payload_offset: int
    payload_size: int
    dtype: str
    trailer_size: int = 0
    port: int | None = None

    def reorder(self, packets: int, axes: Sequence[Field] = ()) -> Reorder:
        return Reorder(**vars(self), packets=packets, axes=axes, convert="complex64")

    @property
    def samples(self) -> int:
        """In each packet."""
        return self.reorder(1).shape[-1]

    def packets_for(self, samples: int, unit: int = 1) -> int:
        """A multiple of `unit` packets with about that many samples, and well within the numbers' range."""
        numbers = 2**self.sequence.bits // self.sequence.step
        return unit * max(min(samples // self.samples, numbers // 16) // unit, 1)


class Trimmer:
    """Leaves out the empty rows before a stream's start and after its end, but not those in between."""

    def __init__(self) -> None:
        self._held: int | None = None

    def rows(self, data: Any, filled: np.ndarray[Any, Any], xp: Any) -> Iterator[Any]:
        where = np.flatnonzero(filled)
        if not len(where):
            self._held = None if self._held is None else self._held + len(data)
            return
        for left in range(self._held or 0, 0, -len(data)):
            yield xp.zeros_like(data[:left])
        yield data[where[0] if self._held is None else 0 : where[-1] + 1]
        self._held = len(data) - int(where[-1]) - 1
