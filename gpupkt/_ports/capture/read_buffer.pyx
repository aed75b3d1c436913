"""The part of a file or pipe that is in memory. Packets are lent from it, zero-copy."""

from libc.errno cimport EAGAIN, EINTR, errno
from libc.stdio cimport SEEK_SET
from libc.string cimport memcpy, memmove
from posix.mman cimport MADV_NOHUGEPAGE, madvise
from posix.unistd cimport lseek, pread, read

from gpupkt._ports.capture.formats cimport MAX_RECORD
from gpupkt._ports.poll cimport POLLIN, ready

# Under `make fuzz`, AddressSanitizer is told which bytes hold no input: to it the ring is all one mapping.
cdef extern from * nogil:
    """
    #ifdef __SANITIZE_ADDRESS__
    #include <sanitizer/asan_interface.h>
    #else
    #define ASAN_POISON_MEMORY_REGION(at, size) ((void)(at), (void)(size))
    #define ASAN_UNPOISON_MEMORY_REGION(at, size) ((void)(at), (void)(size))
    #endif
    """
    void forbid "ASAN_POISON_MEMORY_REGION"(void* at, size_t size)
    void allow "ASAN_UNPOISON_MEMORY_REGION"(void* at, size_t size)

cdef enum:
    CHUNK = 128 << 10  # of one read: it is still in the core's own cache when stages and the output get to it
    SLACK = 256  # after the ring, for a kernel that loads whole lines
    LARGEST = 128 << 20


cdef class ReadBuffer:
    """A ring that `read` fills, sized for `in_flight` full frames. `head` was already read from `fd`.

    It goes back to its front as early as it can, so it touches only about twice the bytes that are lent.
    With `small_pages` those are not huge pages.
    """

    def __init__(self, int fd, bint may_block, bytes head, size_t in_flight, bint small_pages):
        self.memory = Memory(min(max(in_flight * BYTES_A_PACKET, <size_t>2 * MAX_RECORD), <size_t>LARGEST))
        self.base, self.size = self.memory.base, self.memory.size - SLACK
        if small_pages:
            madvise(self.base, self.memory.size, MADV_NOHUGEPAGE)
        self.fd, self.may_block = fd, may_block
        self.total = self.end = len(head)
        memcpy(self.base, <char*>head, self.end)
        forbid(self.base + self.end, self.size + SLACK - self.end)

    def __dealloc__(self):
        if self.base:
            allow(self.base, self.size + SLACK)

    cdef bint fill(self, size_t need) noexcept nogil:
        """Reads on, towards `need` bytes in one piece at `start`. False for want of data or room."""
        if self.ended:
            return False
        cdef size_t room = self.make_room(max(need, self.end - self.start + CHUNK))
        if not room or (self.may_block and not ready(self.fd, POLLIN, 0)):
            return False
        allow(self.base + self.end, room)
        cdef ssize_t got = read(self.fd, self.base + self.end, room)
        forbid(self.base + self.end + max(got, 0), room - max(got, 0))
        if got > 0:
            self.end += got
            self.total += got
        elif got == 0:
            self.ended = True
        elif errno != EINTR and errno != EAGAIN:
            self.ended, self.error = True, errno
        return got > 0

    cdef size_t make_room(self, size_t span) noexcept nogil:
        """How many bytes may be read to `end`, if `span` bytes are wanted at `start`."""
        cdef size_t free_front
        if self.returned == self.lent:
            self.wrap()
            self.returned = self.lent = self.lap
        elif self.returned >= self.lap:
            free_front = self.returned - self.lap
            if free_front >= span and (free_front >= self.end - free_front or self.start + span > self.size):
                self.wrap()
        cdef size_t limit = self.size if self.returned >= self.lap else self.returned + self.size - self.lap
        return min(self.start + span, limit) - self.end

    cdef void wrap(self) noexcept nogil:
        if self.start:
            allow(self.base, self.end - self.start)
            memmove(self.base, self.base + self.start, self.end - self.start)
            self.end -= self.start
            self.start = 0
            self.lap += self.size

    cdef void clear(self, uint64_t offset) noexcept nogil:
        """Forgets what it holds, of which nothing may be lent, and stands at an offset in the input."""
        self.start = self.end = 0
        self.returned = self.lent = self.lap
        self.total, self.ended = offset, False

    cdef void seek(self, uint64_t offset) noexcept nogil:
        """As `clear`, and `fill` goes on from there. It is for a regular file."""
        self.clear(offset)
        lseek(self.fd, offset, SEEK_SET)

    cdef bint read_at(self, size_t need) noexcept nogil:
        """As `fill`, but it neither wraps nor moves the file's position, and keeps no error."""
        cdef size_t room = min(self.start + need, self.size) - self.end
        allow(self.base + self.end, room)
        cdef ssize_t got = max(pread(self.fd, self.base + self.end, room, self.total), 0)
        self.end += got
        self.total += got
        return got > 0

    cdef uint64_t offset(self) noexcept nogil:
        """Where `start` lies in the input."""
        return self.total - (self.end - self.start)
