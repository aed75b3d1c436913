"""Moves the rows that stages wrote beside a batch to their queues, in packet order."""

from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint32_t, uint64_t

import numpy as np

from gpupkt._engine.batch cimport Batch
from gpupkt._engine.clock cimport monotonic_ns, sleep_ns
from gpupkt._engine.control cimport Control
from gpupkt._engine.memory cimport Memory
from gpupkt._engine.port cimport Source
from gpupkt._engine.tap cimport Tap
from gpupkt._records.queue cimport ORIGIN_WORDS, RowQueue

from gpupkt._engine import port
from gpupkt._verdict import MAX_NAMES

cdef int FRAME_BITS = port.FRAME_BITS


cdef class Journal(Tap):
    """`blocks` has a `Launch.journal` for each slot, laid out as `leave_row` in _packet/extras.py writes it.

    `queues` maps each tag's code to its queue, and to the numbers there of the source's files.
    """

    cdef Control control
    cdef object owned
    cdef Memory marks
    cdef size_t[::1] blocks, queues, files  # the last two by code
    cdef readonly object lost  # by stage
    cdef int64_t[::1] lost_by_stage
    cdef size_t capacity
    cdef int64_t input, frames
    cdef int64_t packet, word  # how far it had come in a batch that is waiting

    def __init__(
        self, Source source, Memory marks, Control control, list blocks, size_t capacity, dict queues,
        int64_t input, int stages,
    ):
        self.source, self.marks, self.control, self.owned = source, marks, control, (blocks, queues)
        self.capacity, self.input = capacity, input
        self.blocks = np.array([block.address for block in blocks], np.uintp)
        self.queues, self.files = np.zeros(MAX_NAMES, np.uintp), np.zeros(MAX_NAMES, np.uintp)
        self.lost_by_stage = self.lost = np.zeros(stages, np.int64)
        cdef int code
        for code, (queue, files) in queues.items():
            self.queues[code], self.files[code] = <size_t><PyObject*>queue, files.ctypes.data

    cdef int inspect(self, int slot, Batch* batch) except -1 nogil:
        cdef int64_t* written = <int64_t*>self.blocks[slot]
        cdef int64_t i
        for i in range(self.packet, batch.count):
            while self.word < written[i]:
                if not self.pass_on(batch, i, written + (self.word + 1) * self.capacity + i):
                    self.packet = i
                    sleep_ns(50_000)
                    return False
            if self.word:
                self.word = written[i] = 0
        self.packet, self.frames = 0, self.frames + batch.count
        return True

    cdef bint pass_on(self, Batch* batch, int64_t i, int64_t* row) noexcept nogil:
        """Returns False if the row must wait."""
        cdef int64_t code = <uint32_t>row[0], stage = row[0] >> 32
        cdef PyObject* queue = <PyObject*>self.queues[code]
        cdef uint64_t mark, file = 0, frame = self.frames + i + 1
        if self.marks is not None:
            mark = (<uint64_t*>(self.marks.base + (batch.handle[i] - 8) % self.marks.size))[0]
            file, frame = mark >> FRAME_BITS, mark & ((1ULL << FRAME_BITS) - 1)
        cdef int64_t[ORIGIN_WORDS] origin = [
            batch.received_at if batch.mbufs else batch.time[i],
            frame,
            self.input | (<int64_t*>self.files[code])[file] << 32,
        ]
        cdef bint awaited = (<RowQueue>queue).awaited
        if not (<RowQueue>queue).put(row + self.capacity, self.capacity, origin, awaited or self.source.live):
            if not self.source.live and (<RowQueue>queue).capacity and awaited:
                if not self.control.out_of_time(monotonic_ns()):
                    return False
            (<RowQueue>queue).lose(1)
            self.lost_by_stage[stage] += 1
        self.word += 1 + (<RowQueue>queue).width - ORIGIN_WORDS
        return True
