"""Builds and searches the IPv4 trie: strides of 16, 8 and 8 bits, in one array of 32-bit entries.

The first 65,536 entries are the root, and nodes of 256 follow. An entry is one of:

    negative   minus the position of a child node
    zero       no route
    positive   (next hop's index + 1) << 8 | the length of the prefix that put it there

An entry is one aligned word, so a reader sees all of a change to it or none.
"""

import numpy as np

from libc.stdint cimport int32_t, uint32_t

from gpupkt._routes.record cimport Record


cdef enum:
    ROOT = 1 << 16
    NODE = 1 << 8

MAX_NEXT_HOPS = (1 << 23) - 1
MAX_ENTRIES = (1 << 31) - 1


cdef inline void fill(int32_t* entries, Py_ssize_t count, int32_t entry) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        entries[i] = entry


def entries_needed(const Record[::1] routes):
    """The size of the trie of `routes`, which are in order of address."""
    cdef Py_ssize_t i, nodes = 0
    cdef long address, last16 = -1, last24 = -1
    for i in range(routes.shape[0]):
        address = routes[i].high >> 32
        if routes[i].length > 16 and address >> 16 != last16:
            nodes, last16 = nodes + 1, address >> 16
        if routes[i].length > 24 and address >> 8 != last24:
            nodes, last24 = nodes + 1, address >> 8
    return ROOT + nodes * NODE


def build(const Record[::1] routes):
    """The trie of `routes`. Each comes before those that it covers, so it need only overwrite its range."""
    trie = np.zeros(entries_needed(routes), np.int32)
    cdef int32_t[::1] entries = trie
    cdef Py_ssize_t i, at, used = ROOT
    cdef uint32_t address
    cdef int depth
    with nogil:
        for i in range(routes.shape[0]):
            address = routes[i].high >> 32
            at, depth = address >> 16, 16
            while routes[i].length > depth:
                if entries[at] >= 0:
                    fill(&entries[used], NODE, entries[at])
                    entries[at] = -used
                    used += NODE
                depth += 8
                at = (address >> (32 - depth) & 255) - <Py_ssize_t>entries[at]
            fill(&entries[at], 1 << (depth - routes[i].length), (routes[i].hop + 1) << 8 | routes[i].length)
    return trie


def search(const int32_t[::1] entries, const uint32_t[::1] addresses):
    """The last entry on each address's path."""
    result = np.empty(addresses.shape[0], np.int32)
    cdef int32_t[::1] found = result
    cdef Py_ssize_t i, entry
    with nogil:
        for i in range(addresses.shape[0]):
            entry = entries[addresses[i] >> 16]
            if entry < 0:
                entry = entries[(addresses[i] >> 8 & 255) - entry]
                if entry < 0:
                    entry = entries[(addresses[i] & 255) - entry]
            found[i] = entry
    return result
