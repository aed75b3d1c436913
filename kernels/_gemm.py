"""The product of a fixed matrix and a window."""

import math
from typing import Any

import numpy as np

from gpupkt import BatchStage, InputError, Window


class GEMM(BatchStage):
    """Multiplies `weights`, shaped (M, K), by the data, with cuBLAS on a GPU and NumPy on the CPU.

    The data's first axes must together have K entries, as in (antennas, packets, samples); the result has
    one axis of M in their place. It is complex64 if either side is complex, float16 if the data is, and
    otherwise float32.
    """

    def __init__(self, weights: Any) -> None:
        self.weights = np.array(weights.get() if hasattr(weights, "__cuda_array_interface__") else weights)
        if self.weights.ndim != 2 or self.weights.dtype.kind not in "biufc" or not self.weights.size:
            raise InputError(
                f"weights must be a matrix of numbers, not {self.weights.dtype} shaped {self.weights.shape}"
            )
        self._on_device: dict[Any, Any] = {}

    def start(self, sample: Window | None) -> Any:
        return sample and self.process(sample)

    def process(self, batch: Window) -> Any:
        xp, (rows, inner) = batch.xp, self.weights.shape
        data = xp.asarray(batch.data)
        axes = next((n for n in range(1, data.ndim + 1) if math.prod(data.shape[:n]) == inner), None)
        if axes is None:
            raise InputError(
                f"{self.name} has weights shaped {self.weights.shape}, so the data's first axes must have "
                f"{inner:,} entries; it is shaped {data.shape}"
            )
        is_complex = "c" in (data.dtype.kind, self.weights.dtype.kind)
        dtype = np.complex64 if is_complex else np.float16 if data.dtype == np.float16 else np.float32
        if dtype not in self._on_device:
            self._on_device[dtype] = xp.asarray(np.ascontiguousarray(self.weights, dtype))
        matrix = xp.ascontiguousarray(data, dtype).reshape(inner, -1)
        return self.multiply(self._on_device[dtype], matrix, xp).reshape(rows, *data.shape[axes:])

    def multiply(self, weights: Any, matrix: Any, xp: Any) -> Any:
        """The product of two contiguous matrices of one type."""
        if xp is np and matrix.dtype == np.float16:  # BLAS has no float16, and NumPy's own loop is slow
            return (weights.astype(np.float32) @ matrix.astype(np.float32)).astype(np.float16)
        return weights @ matrix

    def close(self) -> None:
        self._on_device = {}
