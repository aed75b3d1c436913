"""What a run on a GPU needs for its sections: memory for their turns, and a choice of place."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING

import numpy as np

from gpupkt._compiler.program import Program
from gpupkt._cuda.driver import Gpu
from gpupkt._cuda.placement import Placement
from gpupkt._packet.abi import (
    BATCH_BYTES,
    BLOCK,
    LAUNCH_WORD,
    MAX_ORDERED_BATCH,
    OPENING_BYTES,
    OPENINGS,
    SECTION_BYTES,
)

if TYPE_CHECKING:
    from numpy.typing import NDArray

MULTIPROCESSORS = 16  # the device attribute
SURE_BLOCKS = 3  # that a multiprocessor can hold of any kernel

# First guesses for `Placement`
BYTES_A_NANOSECOND, DRAIN_NS, CORE_NS_A_PACKET = 10, 1e6, 40


def largest_batch(gpu: Gpu) -> int:
    """All its threads must be on the GPU at once, with a spare block."""
    return min(MAX_ORDERED_BATCH, (gpu.attribute(MULTIPROCESSORS) * SURE_BLOCKS - 1) * BLOCK)


def share_of(gpu: Gpu, kernel: int, shared_bytes: int, batch_size: int) -> float:
    """The part of the GPU that one batch takes."""
    each = gpu.create("cuOccupancyMaxActiveBlocksPerMultiprocessor", kernel, BLOCK, shared_bytes)
    return (-(-batch_size // BLOCK) + 1) / (each * gpu.attribute(MULTIPROCESSORS))


def give_memory(
    gpu: Gpu, program: Program, launches: list[NDArray[np.int64]], stack: contextlib.ExitStack
) -> None:
    """Points each worker's launches, by slot and group, at zeroed memory for their turns."""
    count = len(program.plan.sections)
    areas = sum(2 * len(each) for each in launches)
    ring = OPENINGS * OPENING_BYTES
    zeros = np.zeros(count * (SECTION_BYTES + areas * BATCH_BYTES) + len(launches) * ring, np.uint8)
    start = gpu.allocate(zeros.nbytes)
    stack.callback(gpu.free, start)
    gpu.upload(start, zeros.ctypes.data, zeros.nbytes)
    earlier = np.array([len(program.sections_in(range(group.start))) for group in program.groups])
    area = start + count * SECTION_BYTES
    for launch in (slot for worker in launches for slot in worker):
        launch[:, LAUNCH_WORD.sections] = start + earlier * SECTION_BYTES
        for word in LAUNCH_WORD.turns, LAUNCH_WORD.next_turns:
            launch[:, word] = area + earlier * BATCH_BYTES
            area += count * BATCH_BYTES
    for number, worker in enumerate(launches):
        worker[:, :, LAUNCH_WORD.openings] = area + number * ring


def turns_of(program: Program) -> list[list[int]]:
    """For each group, the stages whose turns a shared input's batch takes, as it would on a core."""
    return [
        [part.start for part in program.apart(group) if program.has_state(part)] for group in program.groups
    ]


def placement_for(program: Program, workers: int) -> Placement:
    """`workers` is how many cores could run the sections at once."""
    size = sum(program.effects.tables[slot].array.nbytes for slot in program.written_by(program.core))
    return Placement(DRAIN_NS + size / BYTES_A_NANOSECOND, CORE_NS_A_PACKET / workers)
