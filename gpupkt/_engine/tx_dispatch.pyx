"""Sorts a batch into TX queues by verdict, counts the verdicts, and releases its buffers."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t
from libc.string cimport memcpy

import numpy as np

from gpupkt._engine.atomic cimport fence
from gpupkt._engine.batch cimport TALLY_BITS, append, append_unsent, copy_annotation, sub_batch, total_length
from gpupkt._engine.clock cimport monotonic_ns
from gpupkt._engine.hook cimport BatchHook
from gpupkt._engine.port cimport Sink
from gpupkt._engine.tx_queue cimport TxQueue

from gpupkt._packet import verdict_codes

cdef int64_t SNAPSHOT_TIMEOUT_NS = 50_000_000  # how long `counts` waits for a gap between two batches
cdef int32_t MAX_NAMES = verdict_codes.MAX_NAMES
cdef int32_t OUTPUT_SHIFT = verdict_codes.OUTPUT_SHIFT
cdef int32_t SENT = verdict_codes.SENT
cdef uint32_t GOLDEN_RATIO = 0x9E3779B1


cdef inline int32_t output_of(int32_t verdict) noexcept nogil:
    """Negative if the packet goes to none."""
    return ~verdict >> OUTPUT_SHIFT if verdict < 0 and ~verdict & (MAX_NAMES - 1) == SENT else verdict


cdef class TxDispatch:
    def __init__(self, Source source, list tx_queues, int stages, int batch_size):
        self.source, self.tx_queues, self.outputs = source, tx_queues, len(tx_queues)
        self.queue_pointers = np.array([<size_t><PyObject*>tx_queue for tx_queue in tx_queues], np.uintp)
        self.discards = all([type((<TxQueue>tx_queue).sink) is Sink for tx_queue in tx_queues])
        self.starts = np.zeros(self.outputs + 1, np.intc)
        self.by_output, self.unsent = BatchStorage(batch_size), BatchStorage(batch_size)
        self.unsent.batch.mbufs = True
        self.verdict_counts = np.zeros((max(stages, 1) * MAX_NAMES, 2), np.uint64)

    def counts(self, int names):
        """A consistent snapshot of `packets`, `bytes`, and `verdict_counts` for the first `names` reasons."""
        verdict_counts = np.zeros_like(self.verdict_counts)
        cdef uint64_t[:, ::1] copy = verdict_counts
        cdef uint64_t version, packets, size
        cdef int64_t deadline = monotonic_ns() + SNAPSHOT_TIMEOUT_NS
        cdef int stage, row
        with nogil:
            while True:
                version = self.version
                fence()
                packets, size = self.packets, self.bytes
                for stage in range(copy.shape[0] // MAX_NAMES):
                    row = stage * MAX_NAMES
                    memcpy(&copy[row, 0], &self.verdict_counts[row, 0], 16 * names)
                fence()
                if (version == self.version and version % 2 == 0) or monotonic_ns() > deadline:
                    break
        return packets, size, verdict_counts

    def send_one(self, data, int32_t output, int64_t time, uint16_t link_type):
        """Sends the bytes of one packet, for a slow path."""
        cdef uint64_t handle = 0
        cdef uint8_t* start = <uint8_t*><char*>data
        cdef uint32_t length = len(data)
        cdef Batch one = Batch(
            1, False, &handle, &start, &length, &length, &time, &link_type, &output, 0, False, False, NULL, 0
        )
        with nogil:
            self.dispatch(&one, NULL)

    def shows_order(self):
        """Whether anything but counts comes of its packets."""
        sinks = [(<TxQueue>tx_queue).sink for tx_queue in self.tx_queues]
        return self.drop_logger is not None or any(type(sink) is not Sink for sink in sinks)

    def flush(self, bint last):
        with nogil:
            self.flush_queues(last)

    cdef void count_inflight_as_aborted(self, Batch* batch, int code) noexcept nogil:
        cdef uint64_t size = total_length(batch, 0, batch.count)
        self.packets, self.bytes = self.packets + batch.count, self.bytes + size
        self.verdict_counts[code, 0] += batch.count
        self.verdict_counts[code, 1] += size

    cdef int dispatch(self, Batch* batch, PyObject* hook) except -1 nogil:
        """Empties the batch. If this raises and the batch still has packets, none was sent or counted.

        `hook` is the `BatchHook` that is `sending`, or NULL.
        """
        cdef bint discarding = self.discards and hook == NULL and self.drop_logger is None
        cdef Batch* unsent = &self.unsent.batch
        cdef Batch whole = batch[0]
        cdef int32_t first = whole.verdict[0], mixed = 0
        cdef int i
        if (batch.mbufs or self.source.on_gpu) and self.needs_bytes(batch):
            self.source.describe(batch)
        batch.count = unsent.count = 0
        for i in range(whole.count):
            mixed |= whole.verdict[i] ^ first
        cdef Tally alike = Tally(first, whole.count, 0 if mixed else total_length(&whole, 0, whole.count))
        for i in range(self.outputs + 1):
            self.starts[i] = 0
        self.version += 1
        fence()
        if mixed:
            self.tally(&whole, discarding)
        else:
            self.count(&alike, discarding)
        fence()
        self.version += 1
        if discarding:
            return self.source.release(&whole)
        if self.in_step and not hook:
            self.send_in_step(&whole)
        elif mixed or first < 0 or hook:
            self.send_sorted(&whole, hook)
        else:
            (<TxQueue>self.tx_queue(first)).send(&whole, unsent)
        if not whole.mbufs:
            self.source.release(&whole)
        elif unsent.count:
            self.source.release(unsent)
        return 0

    cdef int discard(self, Batch* batch, Tally* tallies) except -1 nogil:
        """As `dispatch`, for a batch that has been counted and that no output looks at."""
        cdef Batch whole = batch[0]
        batch.count = 0
        self.version += 1
        fence()
        self.count_all(tallies, True)
        fence()
        self.version += 1
        return self.source.release(&whole)

    cdef void tally(self, Batch* batch, bint discarding) noexcept nogil:
        """Counts a batch by verdict. No branch depends on a packet's, unless two verdicts share a hash."""
        cdef const int32_t* verdict = batch.verdict
        cdef const uint32_t* length = batch.length
        cdef Tally* tallies = self.tallies
        cdef Tally* tally
        cdef int i
        for i in range(batch.count):
            tally = tallies + (<uint32_t>verdict[i] * GOLDEN_RATIO >> 32 - TALLY_BITS)
            if tally.verdict != verdict[i]:
                self.count(tally, discarding)
                tally.verdict = verdict[i]
            tally.packets += 1
            tally.bytes += length[i]
        self.count_all(tallies, discarding)

    cdef void count_all(self, Tally* tallies, bint discarding) noexcept nogil:
        cdef int i
        for i in range(TALLIES):
            if tallies[i].packets:
                self.count(tallies + i, discarding)

    cdef void count(self, Tally* tally, bint discarding) noexcept nogil:
        """Empties a tally into the counts. An output's packets go in the next one's place in `starts`."""
        cdef int32_t code = ~tally.verdict & ((1 << OUTPUT_SHIFT) - 1), output = output_of(tally.verdict)
        self.packets, self.bytes = self.packets + tally.packets, self.bytes + tally.bytes
        if tally.verdict < 0:
            self.verdict_counts[code, 0] += tally.packets
            self.verdict_counts[code, 1] += tally.bytes
        if output >= 0 and discarding:
            (<TxQueue>self.tx_queue(output)).count_sent(tally.packets, tally.bytes)
        elif output >= 0:
            self.starts[output + 1] += tally.packets
        tally.packets = tally.bytes = 0

    cdef void send_sorted(self, Batch* batch, PyObject* hook) noexcept nogil:
        cdef Batch* ordered = &self.by_output.batch
        cdef Batch* unsent = &self.unsent.batch
        cdef Batch part
        cdef int* starts = &self.starts[0]
        cdef int i, at, output, first = 0
        cdef int32_t verdict
        cdef bint described = not batch.mbufs or batch.stamped or self.needs_bytes(batch)
        for output in range(self.outputs):
            starts[output + 1] += starts[output]
        for i in range(batch.count):
            verdict = output_of(batch.verdict[i])
            if verdict < 0:
                if self.drop_logger is not None:
                    self.drop_logger.log_drop(batch, i, ~verdict)
                append_unsent(batch, i, i + 1, unsent)
                continue
            at = ordered.count = starts[verdict]
            starts[verdict], ordered.verdict[at] = at + 1, i
            if described:
                append(
                    ordered, batch.handle[i], batch.data[i], batch.length[i], batch.wire_length[i],
                    batch.time[i], batch.link_type[i],
                )
                copy_annotation(ordered, batch, i)
            else:
                ordered.handle[at], ordered.length[at] = batch.handle[i], batch.length[i]
        ordered.mbufs, ordered.received_at, ordered.stamped = batch.mbufs, batch.received_at, batch.stamped
        for output in range(self.outputs):
            part, first = sub_batch(ordered, first, starts[output]), starts[output]
            if hook:
                (<BatchHook>hook).send(batch, &part, output, <TxQueue>self.tx_queue(output), unsent)
            else:
                (<TxQueue>self.tx_queue(output)).send(&part, unsent)

    cdef void send_in_step(self, Batch* batch) noexcept nogil:
        """Sends each run of packets for one output, and pushes it on before the next."""
        cdef Batch part
        cdef int32_t output
        cdef int end, first = 0
        while first < batch.count:
            output, end = output_of(batch.verdict[first]), first + 1
            if output < 0:
                if self.drop_logger is not None:
                    self.drop_logger.log_drop(batch, first, ~output)
                append_unsent(batch, first, end, &self.unsent.batch)
            else:
                while end < batch.count and output_of(batch.verdict[end]) == output:
                    end += 1
                part = sub_batch(batch, first, end)
                (<TxQueue>self.tx_queue(output)).send(&part, &self.unsent.batch)
                if (<TxQueue>self.tx_queue(output)).sink.live:
                    (<TxQueue>self.tx_queue(output)).flush()
            first = end

    cdef bint needs_bytes(self, Batch* batch) noexcept nogil:
        """Whether any packet goes to an output that copies its bytes, or may go to the log."""
        cdef int output, i
        if self.drop_logger is not None:
            return True
        for output in range(self.outputs):
            if (<TxQueue>self.tx_queue(output)).needs_bytes:
                for i in range(batch.count):
                    if output_of(batch.verdict[i]) == output:
                        return True
        return False

    cdef bint has_given_up(self) noexcept nogil:
        """Whether an output has failed, or was still full when the run's time to drain ran out."""
        cdef int output
        for output in range(self.outputs):
            if (<TxQueue>self.tx_queue(output)).broken or (<TxQueue>self.tx_queue(output)).stalled:
                return True
        return False

    cdef void flush_queues(self, bint last) noexcept nogil:
        cdef int output
        for output in range(self.outputs):
            if last:
                (<TxQueue>self.tx_queue(output)).finish()
            else:
                (<TxQueue>self.tx_queue(output)).flush()

    cdef PyObject* tx_queue(self, int output) noexcept nogil:
        return <PyObject*>self.queue_pointers[output]
