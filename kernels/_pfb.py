"""The polyphase filter bank."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpupkt import BatchStage, InputError, TimeAxis, Window
from gpupkt.kernels._arrays import HostArray, as_window, counted, has_pairs
from gpupkt.kernels._fft import FFT, RealFFT
from gpupkt.kernels._fir import C_TYPES, fir
from gpupkt.kernels._overlap import History

MOST_TAPS = 64


class PFB(BatchStage):
    """A critically sampled polyphase filter bank: (*axes, packets, samples) to (*axes, spectra, channels).

    A block of `channels` complex samples, or of twice as many real ones, gives a complex64 spectrum that has
    the block's time. It is made of that block and the `taps - 1` before it, and is masked if any of them is.

    Args:
        channels: In FFT bin order; for real samples, from zero up to but not including half the rate.
        taps: The filter's length in blocks.
        weights: The filter, oldest sample first. The default is a sinc one channel wide under a Hamming
            window, with the gain of an FFT.
    """

    read_only = True

    def __init__(self, channels: int, taps: int = 4, *, weights: ArrayLike | None = None) -> None:
        self.channels, self.taps = counted("channels", channels), counted("taps", taps, MOST_TAPS)
        self._weights = None if weights is None else np.array(weights).ravel()
        if self._weights is not None and self._weights.dtype.kind not in "biuf":
            raise InputError(f"a filter bank's weights must be real numbers, not {self._weights.dtype}")
        self._history = History(self.taps - 1)
        self._ffts = {True: FFT(self.channels), False: RealFFT(2 * self.channels)}  # by whether it is complex
        self._on_device: dict[bool, Any] = {}

    def start(self, sample: Window | None) -> Any:
        result = sample and self.process(sample)
        self._history.clear()
        return result

    def process(self, batch: Window) -> Any:
        window = as_window(batch, self.name)
        xp, axis = window.xp, window.time_axis
        blocks, is_complex = self._blocks(xp.asarray(window.data), axis, xp)
        axis = axis.regrouped(blocks.shape[-2])
        before, earlier = self._history.before(window, blocks, axis)
        if is_complex not in self._on_device:
            self._on_device[is_complex] = xp.asarray(self._filter(is_complex))
        filtered, last = fir(before, blocks, self._on_device[is_complex], xp)
        self._history.keep(window, axis, earlier, last)
        spectra = self._ffts[is_complex].transform(
            filtered.view(np.complex64) if is_complex else filtered, xp
        )
        both, mask = np.concatenate([earlier, axis.mask], -1), axis.mask.copy()
        for tap in range(0 if both.all() else self.taps - 1):
            mask &= both[..., tap : tap + len(axis)]
        rows = TimeAxis(mask=mask, dim=axis.dim, first=axis.first, step=axis.step, kind="spectra")
        return window.replace(spectra[..., : self.channels], rows)

    def close(self) -> None:
        self._history.clear()
        self._on_device = {}
        for fft in self._ffts.values():
            fft.close()

    def _blocks(self, data: Any, axis: TimeAxis, xp: Any) -> tuple[Any, bool]:
        """As (*axes, blocks, 2 * channels) real numbers; and whether those are the parts of complex ones."""
        is_paired = has_pairs(data, axis.mask.ndim)
        if axis.dim != axis.mask.ndim - 1 or data.ndim - is_paired > axis.dim + 2:
            raise InputError(
                f"{self.name} takes data shaped (*axes, packets, samples) with a mask for (*axes, packets), "
                f"not {data.shape} with {axis.mask.shape}"
            )
        is_complex = is_paired or data.dtype.kind == "c"
        if data.dtype.kind == "c":
            data = xp.ascontiguousarray(data, np.complex64).view(np.float32)
        is_known = data.dtype.isnative and data.dtype.str[1:] in C_TYPES
        data = xp.ascontiguousarray(data, data.dtype if is_known else np.float32)
        parts = math.prod(data.shape[axis.dim :])
        if parts % (2 * self.channels) or not parts:
            raise InputError(
                f"{self.name} takes blocks of {self._ffts[is_complex].size:,} samples, which do not divide a "
                f"window's {parts // (1 + is_complex):,}: choose another number of packets"
            )
        return data.reshape(*data.shape[: axis.dim], -1, 2 * self.channels), is_complex

    def _filter(self, is_complex: bool) -> HostArray:
        """Shaped (taps, 2 * channels): a complex sample's weight stands twice."""
        size, weights = self._ffts[is_complex].size, self._weights
        length = size * self.taps
        if weights is None:
            weights = np.sinc((np.arange(length) - (length - 1) / 2) / size) * np.hamming(length)
            weights *= size / weights.sum()
        if len(weights) != length:
            raise InputError(
                f"{self.name} needs {length:,} weights for {self.taps} taps of {size:,} "
                f"{'complex' if is_complex else 'real'} samples, not {len(weights):,}"
            )
        return weights.astype(np.float32).repeat(1 + is_complex).reshape(self.taps, -1)
