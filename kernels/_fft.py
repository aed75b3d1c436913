"""The Fourier transform of a window."""

from typing import Any

import numpy as np

from gpupkt import BatchStage, InputError, Window


class FFT(BatchStage):
    """Transforms each run of `size` samples, unscaled, with cuFFT on a GPU and SciPy on the CPU.

    Data shaped (*axes, packets, samples), or (..., size), becomes complex64 shaped (*axes, spectra, size),
    in FFT bin order. `taper` has `size` weights, such as `np.hanning(size)`, for the samples.
    """

    def __init__(self, size: int, *, taper: Any = None) -> None:
        if not isinstance(size, int | np.integer) or size < 1:
            raise InputError(f"an FFT's size must be a whole number, 1 or more, not {size!r}")
        self.size: int = int(size)
        self.taper: Any = None if taper is None else np.asarray(taper, np.float32)
        if self.taper is not None and self.taper.shape != (size,):
            raise InputError(f"the taper of an FFT of {size} needs that many weights, not {self.taper.shape}")
        self._plans: dict[int, Any] = {}
        self._taper: Any = None

    def start(self, sample: Window | None) -> Any:
        return sample and self.process(sample)

    def process(self, batch: Window) -> Any:
        xp = batch.xp
        rows = self._rows(xp.asarray(batch.data), batch)
        if self.taper is not None:
            if self._taper is None:
                self._taper = xp.asarray(self.taper)
            rows = rows * self._taper
        return self.transform(xp.ascontiguousarray(rows, np.complex64), xp)

    def transform(self, rows: Any, xp: Any) -> Any:
        """Transforms the last axis of a contiguous complex64 array into a new one."""
        if xp is np:
            import scipy.fft

            return scipy.fft.fft(rows)
        from cupy.cuda import cufft

        count = rows.size // self.size
        if count not in self._plans:
            self._plans = {count: cufft.Plan1d(self.size, cufft.CUFFT_C2C, count)}
        spectra = xp.empty_like(rows)
        self._plans[count].fft(rows, spectra, cufft.CUFFT_FORWARD)
        return spectra

    def close(self) -> None:
        self._plans, self._taper = {}, None

    def _rows(self, data: Any, batch: Window) -> Any:
        shape, grid = data.shape, getattr(batch, "present", data).shape
        if shape[len(grid) + 1 :] == (2,) and data.dtype.kind != "c":
            raise InputError(f'{self.name} was given pairs of {data.dtype}: use convert="complex64"')
        if shape[-1:] == (self.size,):
            return data
        samples = int(np.prod(shape[-2:]))
        if samples % self.size:
            raise InputError(
                f"{self.name} of {self.size:,} does not divide the {samples:,} samples of data shaped {shape}"
            )
        return data.reshape(*shape[:-2], samples // self.size, self.size)
