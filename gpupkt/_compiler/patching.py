"""How a kernel takes in the changes to route tables that were made before its launch.

One warp writes them, in order, while the launch's others wait. `_cuda/patches.py` is the other side.
"""

from __future__ import annotations

from gpupkt._compiler.geometry import PATCHES, WARP
from gpupkt._compiler.gpu_primitives import (
    acquire,
    read_host,
    release,
    shuffle,
    sync_warp,
    thread_index,
    try_lock,
)
from gpupkt._compiler.primitives import fence, load, store

APPLIED, LOCK, RING = 0, 8, 16  # in GPU memory. The ring is on the host, and the count applied follows it.


def catch_up(state: int, wanted: int) -> None:
    """The whole warp calls this."""
    lane = thread_index() % WARP
    while shuffle(acquire(state + APPLIED), 0) < wanted:
        if shuffle(lane == 0 and acquire(state + LOCK) == 0 and try_lock(state + LOCK), 0):
            done, ring = shuffle(acquire(state + APPLIED), 0), load(state + RING, 8)
            while done < wanted:
                count = min(wanted - done, WARP)
                apply(ring + (done + lane) % PATCHES * 16, count)
                done += count
            if lane == 0:
                release(state + APPLIED, done)
                store(ring + PATCHES * 16, 8, done)
                release(state + LOCK, 0)
    sync_warp()


def apply(patch: int, count: int) -> None:
    """Each thread has one patch: an address, and a 32-bit value with how many words there get it."""
    address, fill = read_host(patch), read_host(patch + 8)
    for k in range(count):
        start, wanted = shuffle(address, k), shuffle(fill, k)
        at = thread_index() % WARP
        while at < wanted >> 32:
            store(start + 4 * at, 4, wanted)
            at += WARP
        fence()
        sync_warp()
