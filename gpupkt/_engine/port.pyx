"""The C-level interface between the engine and every port: a source and a sink.

Methods run on a worker's thread without the GIL, and none may block for more than a few milliseconds
unless a disk makes it. One that fails takes the GIL and raises a gpupkt error, which ends the run.
"""

from libc.stdint cimport INT64_MIN

from gpupkt._engine.batch cimport has_times, time_of

cdef extern from "<sched.h>" nogil:
    int sched_yield()

FRAME_BITS = 40


cdef class Source:
    """One RX queue, used by one worker. It lends buffers and gets each of them back.

    Buffers may have any alignment. If the port was opened with `Use.writes`, stages write to them, so
    no two lent packets may share bytes, unless it is `read_only` or has mbufs: see `unshare`.

    The top two bits of a handle are the packet's direction, or 0: see gpupkt/_packet/state.py.
    """

    cdef int receive(self, Batch* batch, int limit) except -1 nogil:
        """Appends up to `limit` packets to the batch and returns how many: 0 if none is ready, or END.

        A call that raises must append nothing, so return the good packets first and raise on the next.
        """
        return END

    cdef int release(self, Batch* batch) except -1 nogil:
        """Takes back the buffers of `batch.handle[:batch.count]`, of which there is at least one.

        Batches come back whole and in order, less any mbufs that a sink took.
        """
        return 0

    cdef void idle(self) noexcept nogil:
        """Called when there is nothing to do. It may wait a millisecond or so for a packet."""
        sched_yield()

    cdef bint is_on_host(self) noexcept nogil:
        """Whether the core can read all that it has lent. That may end, if it lends others' mbufs."""
        return not self.on_gpu

    cdef int64_t latest_time(self, Batch* batch) noexcept nogil:
        """One that no packet of a batch is past."""
        cdef int64_t latest = INT64_MIN if has_times(batch) else batch.received_at
        cdef int i
        for i in range(batch.count if has_times(batch) else 0):
            latest = max(latest, time_of(batch, i))
        return latest

    cdef void measure(self, Batch* batch) noexcept nogil:
        """Fills in `length` from the mbufs."""

    cdef int describe(self, Batch* batch) except -1 nogil:
        """Fills in `data`, `length`, `wire_length`, `time` and `link_type` from the mbufs.

        The bytes of a chain, and bytes that are on the GPU, are copied to scratch memory that lasts until
        the next call. A source that is `on_gpu` without mbufs only has to point `data` at such copies.
        """
        return 0

    cdef bint unshare(self, Batch* batch, int index) noexcept nogil:
        """Replaces an mbuf whose bytes others can see with a private copy. False if there is no buffer."""
        return True

    def lend_descriptors(self, int batch_size):
        """Lets it point a batch into its `descriptors`, and set `time_shift`, rather than fill the batch in.

        Nothing will write to those, and no sink or log will read them. They must lie in its `regions`.
        """

    def regions(self):
        """The (address, size) of all memory that buffers can lie in now, in whole pages.

        The engine registers them with CUDA, and asks again when a packet lies outside them. They stay
        mapped until the port closes.
        """
        return []

    def gpu_regions(self):
        """As `regions`, for buffers in the memory of the pipeline's GPU."""
        return []

    def origins(self):
        """The names of the files that packets come from, and a ring of marks or None. Asked before any.

        Without marks, packets are numbered as they come, in the first file if there is one. A mark is
        `file << FRAME_BITS | frame`, in the eight bytes before the position that is its packet's handle.
        """
        return [], None

    def missed(self):
        """How many packets were lost before receipt since the port opened."""
        return 0

    def progress(self):
        """(done, total) in any one unit, or None if the end is unknown. Any thread may ask."""
        return None


cdef class Sink:
    """One TX queue. Workers that share it hold its lock."""

    def __cinit__(self):
        if hasattr(self, "send"):  # only a Python method shows, and the engine would never call it
            raise TypeError("a sink cannot be written in Python: subclass gpupkt.Port")
        self.reasons = []

    cdef int send(self, Batch* batch, int first) except -1 nogil:
        """Sends packets from index `first` on, in order, and returns how many: 0 while full, or REFUSED.

        Unless both the sink and the batch have `mbufs` set, every array is filled in and the sink must
        be done with the bytes when it returns. A call that raises must have taken nothing.
        """
        return batch.count - first

    cdef int flush(self) except -1 nogil:
        """Pushes on what `send` buffered, and returns how much it still holds, in any unit.

        Called whenever a worker has nothing to do, and at the end of a run until it returns 0.
        """
        return 0

    def unsent(self):
        """The (packets, bytes) that `send` took but that never left, asked after the last `flush`.

        The report moves them from sent to dropped.
        """
        return 0, 0
