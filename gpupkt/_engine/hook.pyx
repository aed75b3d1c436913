"""Per-batch hooks: before launch, after the stages and before TX."""

from gpupkt._engine.batch cimport time_of


cdef class BatchHook:
    """A worker calls its hooks in turn, and on batches in their order.

    Those that return False hold the batch, and later ones, at that point until they return True.
    """

    cdef int before_launch(self, int slot, Batch* batch) except -1 nogil:
        """A batch that is held here may gain packets, so earlier hooks are called again too."""
        return True

    cdef int after_group(self, Batch* batch, int groups_done, bint resume) except -1 nogil:
        """While `stepping`: called before the first group of stages, and after each."""
        return 0

    cdef void completed(self, int slot) noexcept nogil:
        """Called as soon as the stages have returned, even while an earlier batch is held."""

    cdef int after_stages(self, int slot, Batch* batch) except -1 nogil:
        """May change verdicts, and start work that overlaps with later batches."""
        return True

    cdef int before_tx(self, int slot, Batch* batch) except -1 nogil:
        """May change verdicts. The batch's buffers go back to their source afterwards."""
        return True

    cdef void send(self, Batch* batch, Batch* part, int output, TxQueue queue, Batch* unsent) noexcept nogil:
        """While `sending`: sends an output's part of the batch, with packets of its own among them.

        `part.verdict` has each packet's index in the batch. Only one of a worker's hooks may do this.
        """

    cdef void idle(self) noexcept nogil:
        """Called while the worker holds no packet."""

    def end(self, bint failed):
        """Called last. If the worker `failed`, the batches in flight will never reach `before_tx`."""

    cdef int read_packet(self, Batch* batch, int i, PacketDesc* packet) except -1 nogil:
        packet[0] = PacketDesc(
            batch.handle[i], batch.data[i], batch.length[i], batch.wire_length[i], time_of(batch, i),
            batch.link_type[i], batch.verdict[i],
        )
        cdef Batch one = Batch(
            1, batch.mbufs, &packet.handle, &packet.data, &packet.length, &packet.wire_length, &packet.time,
            &packet.link_type, &packet.verdict, batch.received_at, batch.stamped, False, NULL, 0,
        )
        return self.source.describe(&one) if batch.mbufs or self.source.on_gpu else 0
