"""Writes to a file from another thread. Filling the page cache costs as much as routing the packets."""

from cpython.pythread cimport (
    WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_free_lock, PyThread_release_lock,
)
from libc.errno cimport EINTR, ENOMEM, errno
from posix.types cimport off_t
from posix.unistd cimport lseek, write

import os
import threading

cdef extern from "<fcntl.h>" nogil:
    enum:
        FALLOC_FL_KEEP_SIZE
        SEEK_CUR

    int fallocate(int fd, int mode, off_t offset, off_t size)

cdef extern from "<sys/vfs.h>" nogil:
    struct filesystem "statfs":
        long f_type

    int fstatfs(int fd, filesystem* facts)

cdef extern from "<linux/magic.h>":
    enum:
        EXT4_SUPER_MAGIC


cdef class WriterThread:
    """Writes one buffer at a time, through any `compress`. Its thread starts with the first."""

    def __cinit__(self, int fd, compress):
        cdef filesystem facts
        self.fd, self.compress, self.packs = fd, compress, compress is not None
        # ext4 would otherwise reserve each block by itself. Others may lose by it: Btrfs stops compressing.
        self.preallocates = not fstatfs(fd, &facts) and facts.f_type == EXT4_SUPER_MAGIC
        self.wanted, self.done = PyThread_allocate_lock(), PyThread_allocate_lock()
        if not (self.wanted and self.done):
            raise MemoryError
        PyThread_acquire_lock(self.wanted, WAIT_LOCK)
        PyThread_acquire_lock(self.done, WAIT_LOCK)

    def __dealloc__(self):
        if self.wanted:
            PyThread_free_lock(self.wanted)
        if self.done:
            PyThread_free_lock(self.done)

    cdef int begin(self, uint8_t* data, size_t size) except -1 nogil:
        if not self.running:
            with gil:
                self.thread = threading.Thread(target=self.serve, name="gpupkt-writer", daemon=True)
                self.thread.start()
            self.running = True
        self.data, self.size, self.written, self.busy = data, size, 0, True
        PyThread_release_lock(self.wanted)
        return 0

    cdef void wait(self) noexcept nogil:
        if self.busy:
            PyThread_acquire_lock(self.done, WAIT_LOCK)
            self.busy = False

    def serve(self):
        os.sched_setaffinity(0, os.sched_getaffinity(os.getpid()))  # not the one core of a pinned worker
        with nogil:
            while PyThread_acquire_lock(self.wanted, WAIT_LOCK) and self.data:
                if self.packs:
                    self.write_packed()
                else:
                    self.write_all(<char*>self.data, self.size)
                PyThread_release_lock(self.done)

    cdef void write_all(self, const char* data, size_t size) noexcept nogil:
        cdef ssize_t done
        if self.preallocates:  # if this fails, the write says why
            fallocate(self.fd, FALLOC_FL_KEEP_SIZE, lseek(self.fd, 0, SEEK_CUR), size)
        while self.written < size and not self.error:
            done = write(self.fd, data + self.written, size - self.written)
            if done >= 0:
                self.written += done
            elif errno != EINTR:
                self.error = errno

    cdef void write_packed(self) noexcept with gil:
        cdef bytes packed
        try:
            packed = self.compress((<char*>self.data)[:self.size])
        except MemoryError:
            self.error = ENOMEM
            return
        cdef const char* data = packed
        cdef size_t size = len(packed)
        with nogil:
            self.write_all(data, size)

    def close(self):
        if self.running:
            with nogil:
                self.wait()
                self.begin(NULL, 0)
            self.thread.join()
            self.running = self.busy = False
