"""The polyphase filter of a filter bank, which reads and writes each sample once."""

import functools
import math
from typing import Any

import numpy as np

from gpupkt.kernels._overlap import last_rows

RUN, THREADS = 32, 256
C_TYPES = {"f4": "float", "i1": "signed char", "u1": "unsigned char", "i2": "short", "u2": "unsigned short"}

# A thread takes one column through RUN blocks, with its last TAPS samples in registers. Neighbouring threads
# have neighbouring columns, so reads and writes are coalesced.
SOURCE = """
extern "C" __global__ void fir(const SAMPLE *before, const SAMPLE *now, const float *weights, float *out,
                               SAMPLE *after, long long lanes, long long blocks, long long width)
{
    const long long thread = (long long)blockIdx.x * blockDim.x + threadIdx.x, column = thread % width;
    const long long runs = (blocks + RUN - 1) / RUN, first = thread / width % runs * RUN;
    const long long lane = thread / width / runs;
    if (lane >= lanes)
        return;
    before += lane * (TAPS - 1) * width + column;
    now += lane * blocks * width + column;
    out += lane * blocks * width + column;
    for (int tap = 1; first == 0 && tap < TAPS; tap++) {
        const long long block = blocks + tap - TAPS;
        after[(lane * (TAPS - 1) + tap - 1) * width + column] =
            block < 0 ? before[(block + TAPS - 1) * width] : now[block * width];
    }
    float h[TAPS], x[TAPS];
#pragma unroll
    for (int tap = 0; tap < TAPS; tap++)
        h[tap] = weights[tap * width + column];
#pragma unroll
    for (int tap = 1; tap < TAPS; tap++) {
        const long long block = first + tap - TAPS;
        x[tap] = block < 0 ? before[(block + TAPS - 1) * width] : now[block * width];
    }
    float fresh[RUN];
#pragma unroll
    for (int n = 0; n < RUN; n++)
        fresh[n] = first + n < blocks ? now[(first + n) * width] : 0;
#pragma unroll
    for (int n = 0; n < RUN; n++) {
        float sum = 0;
#pragma unroll
        for (int tap = 0; tap < TAPS; tap++) {
            x[tap] = tap + 1 < TAPS ? x[(tap + 1) % TAPS] : fresh[n];
            sum += h[tap] * x[tap];
        }
        if (first + n < blocks)
            out[(first + n) * width] = sum;
    }
}
"""


def source(dtype: np.dtype[Any], taps: int) -> str:
    return f"#define SAMPLE {C_TYPES[dtype.str[1:]]}\n#define TAPS {taps}\n#define RUN {RUN}\n{SOURCE}"


@functools.cache
def _kernel(xp: Any, dtype: np.dtype[Any], taps: int) -> Any:
    return xp.RawKernel(source(dtype, taps), "fir")


def fir(before: Any, now: Any, weights: Any, xp: Any) -> tuple[Any, Any]:
    """For each block, the sum of it and those before it, times `weights`, with the oldest first.

    `now` is shaped (*axes, blocks, width), `before` (*axes, taps - 1, width) and `weights` (taps, width).
    All are real and contiguous, and the samples have one of the `C_TYPES`. It also returns the next
    call's `before`, which saves a GPU a launch.
    """
    (*axes, blocks, width), taps = now.shape, len(weights)
    out = xp.empty(now.shape, np.float32)
    if xp is not np:
        lanes, after = math.prod(axes), xp.empty(before.shape, now.dtype)
        grid = -(-lanes * width * -(-blocks // RUN) // THREADS)
        _kernel(xp, now.dtype, taps)(
            (grid,), (THREADS,), (before, now, weights, out, after, lanes, blocks, width)
        )
        return out, after
    seam = min(taps - 1, blocks)
    for blocks_in, blocks_out in (
        (np.concatenate([before, now[..., :seam, :]], -2), out[..., :seam, :]),
        (now, out[..., seam:, :]),
    ):
        if blocks_out.size:
            spans = np.lib.stride_tricks.sliding_window_view(
                blocks_in.astype(np.float32, copy=False), taps, -2
            )
            np.einsum("...bwt,tw->...bw", spans, weights, out=blocks_out)
    return out, last_rows(np, before, now, len(axes))
