"""The base of the pcap and pcapng readers: lending packets, and how an input ends."""

from libc.stdio cimport snprintf

from gpupkt._engine.batch cimport BatchStorage
from gpupkt._engine.port cimport END
from gpupkt._ports.capture.formats cimport MAX_PACKET
from gpupkt._ports.poll cimport POLLIN, ready

cdef enum:
    SMALL_FILE = 256 << 10  # it gains nothing from a huge page, even if it is compressed
    LOOKAHEAD = 256  # packets
    CHAIN = 4  # likely records in a row that make a guess
    USUAL_RECORD = 2048


cdef class CaptureReader(Source):
    """The packets of an `InputStream`. A subclass supplies `parse`.

    It annotates them only if it has a `FileMetadata`, and its file has anything to say of them.
    """

    def __init__(self, stream, size_t in_flight, metadata):
        self.stream, self.metadata = stream, metadata
        self.rewritten = metadata is not None and metadata.rewritten
        small_pages = not in_flight or 0 < stream.status.st_size < SMALL_FILE
        self.buffer = ReadBuffer(stream.fd, stream.may_block, stream.head, in_flight, small_pages)
        self.link_type = -1

    def read_header(self):
        """Waits for the file's header, and reads on to the first packet if that is there already."""
        cdef Batch nothing
        nothing.count = 0
        while True:
            with nogil:
                self.advance(&nothing, 0)
            self.check()
            if self.has_header:
                if self.metadata is not None:
                    self.metadata.settle()
                return
            if self.buffer.ended:
                raise self.stream.damaged(self.buffer.total, "it ends inside its file header")
            self.stream.wait()

    def first_packets(self):
        """Uses up the first few packets, for their times and lengths. It is empty only if there are none."""
        cdef BatchStorage few = BatchStorage(LOOKAHEAD)
        while True:
            with nogil:
                self.advance(&few.batch, LOOKAHEAD)
            if few.batch.count or self.exhausted():
                return [(few.batch.time[i], few.batch.length[i]) for i in range(few.batch.count)]
            self.stream.wait()

    cdef void parse(self, Batch* batch, int until) noexcept nogil:
        """Consumes whole records, and stops before a packet once the batch has `until`.

        It sets `need` if it stops for want of bytes, and `skipping` to have some passed over. At a bad
        record it calls `damage` and stays there.
        """

    cdef void advance(self, Batch* batch, int until) noexcept nogil:
        cdef size_t passed
        cdef int before = batch.count
        while not self.damaged:
            passed = min(self.skipping, self.buffer.end - self.buffer.start)
            if passed:
                self.pass_over(passed)
            self.buffer.start += passed
            self.skipping -= passed
            self.need = 1 if self.skipping else 0
            if not self.skipping:
                self.parse(batch, until)
                batch.annotated = self.annotates
            if batch.count > before:
                self.buffer.lent = batch.handle[batch.count - 1]
            if self.need and not self.buffer.fill(self.need):
                return
            if not self.need and not self.skipping:
                return

    cdef void pass_over(self, size_t size) noexcept nogil:
        """Sees the bytes at the buffer's `start` before they are skipped."""

    cdef int receive(self, Batch* batch, int limit) except -1 nogil:
        cdef int before = batch.count
        if self.finished:
            return END
        self.advance(batch, before + limit)
        if batch.count or not self.exhausted():  # an error stops the run, so the open batch goes first
            return batch.count - before
        with gil:
            self.finish()
        return END

    cdef bint exhausted(self) noexcept nogil:
        """After an `advance` that gave nothing: whether none ever will."""
        return self.damaged or (self.need and self.buffer.ended)

    def finish(self):
        """Once exhausted, raises or warns of whatever ended the input early."""
        if self.metadata is not None:
            self.metadata.settle()
        self.check()
        self.finished = True
        if self.skipped_from:
            self.stream.end(self.skipped_from)
        else:
            self.stream.end(self.buffer.offset() if self.buffer.start < self.buffer.end else None)

    cdef int release(self, Batch* batch) except -1 nogil:
        self.buffer.returned = batch.handle[batch.count - 1]
        return 0

    cdef void idle(self) noexcept nogil:
        if self.buffer.ended or ready(self.buffer.fd, POLLIN, 1):
            Source.idle(self)

    cdef bint damage(self, const char* cause, unsigned long first, unsigned long second) noexcept nogil:
        """Notes what is wrong with the record at the buffer's `start`, as a printf format. Returns False."""
        snprintf(self.cause, sizeof(self.cause), cause, first, second)
        self.damaged = True
        return False

    cdef bint too_long(self, unsigned long length) noexcept nogil:
        return self.damage("a packet claims %lu captured bytes, and the limit is %lu", length, MAX_PACKET)

    cdef int check(self) except -1:
        if self.failure is not None:
            raise self.failure
        if self.damaged:
            raise self.stream.damaged(self.buffer.offset(), self.cause.decode())
        if self.buffer.error:
            raise self.stream.unreadable(self.buffer.total, self.buffer.error)
        return 0

    cdef CaptureReader scout(self, ReadBuffer buffer):
        """A reader that parses another part of the file, in `buffer`, as this one would at its `version`.

        It stops before a record that would change that, and is `damaged` by one that needs a message.
        """
        cdef CaptureReader scout = type(self).__new__(type(self))
        buffer.fd = self.buffer.fd
        scout.buffer, scout.scouting, scout.has_header, scout.version = buffer, True, True, self.version
        scout.swapped, scout.link_type, scout.with_fcs = self.swapped, self.link_type, self.with_fcs
        scout.annotates, scout.rewritten, scout.position = self.annotates, self.rewritten, self.position
        return scout

    cdef size_t likely_size(self, size_t at) noexcept nogil:
        """The size of a record at this place in the buffer, or 0 if those bytes look like none."""
        return 0

    cdef bint guess(self, size_t before) noexcept nogil:
        """Moves the buffer's `start` to what looks like its first record, if one is `before` that place."""
        # A header that is read a byte early shows 256 times the length, which among packets of one size can
        # lead to another such place. So short records are tried first.
        return self.find_chain(before, USUAL_RECORD) or self.find_chain(before, self.buffer.size)

    cdef bint find_chain(self, size_t before, size_t longest) noexcept nogil:
        cdef size_t start, at, size
        cdef int chain
        for start in range(min(before, self.buffer.end, longest)):
            at, chain = start, 0
            while chain < CHAIN and at < self.buffer.end:
                size = self.likely_size(at)
                if not 0 < size <= longest:
                    break
                at, chain = at + size, chain + 1
            if chain == CHAIN or (chain > 1 and at >= before):
                self.buffer.start = start
                return True
        return False

    cdef bint stands_at(self, uint64_t offset) noexcept nogil:
        """Whether its next record starts there."""
        return self.buffer.offset() == offset and not (self.skipped_from or self.damaged or self.buffer.error)

    def regions(self):
        return [self.buffer.memory.region]

    def origins(self):
        return [self.stream.name], None

    def progress(self):
        return self.stream.progress(self.buffer.total)
