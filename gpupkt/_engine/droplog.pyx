"""A pcapng of dropped packets, each with a comment that says where and why."""

from cpython.pythread cimport (
    WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_free_lock, PyThread_release_lock,
)
from libc.errno cimport errno
from libc.stdint cimport uint64_t
from libc.stdio cimport fclose, fopen, fwrite
from libc.string cimport strlen

import os
import struct

import numpy as np

from gpupkt._errors import InputError, RunError

cdef enum:
    INTERFACE_BLOCK = 1
    PACKET_BLOCK = 6
    COMMENT = 1
    TIME_RESOLUTION = 9


cdef class DropLog:
    """Any thread may write to it, between `open` and `close`. It is for little-endian machines."""

    def __cinit__(self, path):
        self.path, self.lock = path, PyThread_allocate_lock()
        if not self.lock:
            raise MemoryError

    def __dealloc__(self):
        if self.lock:
            PyThread_free_lock(self.lock)

    def open(self):
        self.file = fopen(os.fsencode(self.path), "wbe")
        if not self.file:
            raise InputError(f"cannot write {self.path}: {os.strerror(errno)}")
        cdef bytes section = struct.pack("=IIIHHqI", 0x0A0D0D0A, 28, 0x1A2B3C4D, 1, 0, -1, 28)
        self.put(<char*>section, len(section))
        self.write(NULL, 0, 0, 0, 1, NULL)  # some readers want an interface even where there is no packet

    def close(self):
        if self.file and fclose(self.file):
            self.error = self.error or errno
        self.file = NULL
        if self.error:
            raise RunError(f"cannot write {self.path}: {os.strerror(self.error)}")

    def add(self, bytes data, uint32_t wire_length, int64_t time, uint16_t link_type, str comment):
        cdef bytes text = _encoded(comment)
        self.write(data, len(data), wire_length, time, link_type, text)

    cdef void put(self, const void* data, size_t size) noexcept nogil:
        if not self.error and fwrite(data, 1, size, self.file) < size:
            self.error = errno

    cdef void write(
        self, const uint8_t* data, uint32_t length, uint32_t wire_length, int64_t time, uint16_t link_type,
        const char* comment,
    ) noexcept nogil:
        cdef uint32_t said = strlen(comment) if comment else 0
        cdef uint32_t size = 40 + (length + 3) // 4 * 4 + (said + 3) // 4 * 4, option = COMMENT | said << 16
        cdef uint64_t stamp = max(time, 0), zeros = 0
        cdef uint32_t[8] interface = [INTERFACE_BLOCK, 32, link_type, 0, TIME_RESOLUTION | 1 << 16, 9, 0, 32]
        cdef uint32_t[7] start = [PACKET_BLOCK, size, 0, stamp >> 32, <uint32_t>stamp, length, wire_length]
        PyThread_acquire_lock(self.lock, WAIT_LOCK)
        if not self.known[link_type]:
            self.put(interface, sizeof(interface))
            self.interfaces += 1
            self.known[link_type] = self.interfaces
        if comment:
            start[2] = self.known[link_type] - 1
            self.put(start, sizeof(start))
            self.put(data, length)
            self.put(&zeros, -length % 4)
            self.put(&option, 4)
            self.put(comment, said)
            self.put(&zeros, -said % 4 + 4)
            self.put(&size, 4)
        PyThread_release_lock(self.lock)


cdef class Notes:
    """One worker's way to the log. `comment_for` gives the comment for a code, or None if it is no drop."""

    def __init__(self, DropLog log, int codes, comment_for):
        self.log, self.comment_for, self.kept = log, comment_for, []
        self.comments = np.zeros(codes, np.uintp)

    cdef void note(self, Batch* batch, int i, int code) noexcept nogil:
        if not self.comments[code]:
            with gil:
                self.kept.append(_encoded(self.comment_for(code) or ""))
                self.comments[code] = <size_t><char*>self.kept[len(self.kept) - 1]
        cdef const char* comment = <char*>self.comments[code]
        if comment[0]:
            self.log.write(
                batch.data[i], batch.length[i], batch.wire_length[i], batch.time[i], batch.link_type[i],
                comment
            )


cdef bytes _encoded(str comment):
    return comment[:1000].encode(errors="replace")
