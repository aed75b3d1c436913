"""Receives datagrams with recvmmsg, and splits those that GRO coalesced."""

import os
import socket
import struct

from libc.errno cimport EAGAIN, EBADF, EFAULT, EINVAL, ENOTSOCK, errno
from libc.string cimport memcmp, memcpy, memmove
from posix.time cimport timespec

from gpupkt._engine.batch cimport LINK_MESSAGE, append
from gpupkt._engine.clock cimport wall_ns
from gpupkt._ports.poll cimport POLLIN, ready
from gpupkt._ports.sockets.linux cimport (
    CMSG_DATA, CMSG_FIRSTHDR, CMSG_NXTHDR, IP_PKTINFO, IPPROTO_IP, IPPROTO_IPV6, IPV6_PKTINFO, MSG_DONTWAIT,
    SCM_TIMESTAMPNS, SOL_SOCKET, SOL_UDP, UDP_GRO, cmsghdr, in_pktinfo, msghdr, recvmmsg, take_icmp_error,
)

from gpupkt._util.errors import RunError

cdef enum:
    HEADER = 128  # room for a GroBuffer
    LONGEST = 65536
    SLOT = HEADER + LONGEST
    CACHED = 512 << 10  # the bytes to aim for in one call, so that stages find them in the core's cache
    LAST = 1  # in a handle, which is otherwise its GroBuffer's address: the buffer's last datagram

SO_MEMINFO, SK_MEMINFO_DROPS = 55, 8


cdef inline size_t footprint(size_t length) noexcept nogil:
    return HEADER + (length + 63) // 64 * 64


cdef inline size_t datagrams_in(size_t length, size_t gso_size) noexcept nogil:
    return (length + gso_size - 1) // gso_size if length else 1


cdef class UdpSource(Source):
    """Every read has room for the longest datagram. Short ones are then packed, to keep the arena small."""

    def __init__(self, port, sock, long in_flight, bint answers, bint gro):
        """With `answers`, it notes who sent each datagram."""
        cdef int i
        self.live, self.burst, self.answers, self.gro = True, MOST_READS, answers, gro
        self.port, self.sock, self.fd = port, sock, sock.fileno()
        self.arena = Arena(min(max(in_flight * 2048, 2 * MOST_READS * SLOT), 64 << 20))
        for i in range(MOST_READS):
            self.headers[i].msg_hdr.msg_iov, self.headers[i].msg_hdr.msg_iovlen = &self.slots[i], 1
            self.headers[i].msg_hdr.msg_control = self.controls[i]
            if answers:
                self.headers[i].msg_hdr.msg_name = self.peers[i].address

    cdef int receive(self, Batch* batch, int limit) except -1 nogil:
        cdef GroBuffer* gro
        cdef uint32_t length
        cdef int taken = 0
        cdef bint last
        if self.index == self.count:
            self.count, self.index = self.read(limit), 0
        while taken < limit and self.index < self.count:
            gro = self.buffers[self.index]
            length = min(gro.gso_size, gro.length - self.offset)
            last = self.offset + length == gro.length
            append(
                batch, <uint64_t>gro | last, <uint8_t*>gro + HEADER + self.offset, length, length,
                gro.time, LINK_MESSAGE,
            )
            self.offset = 0 if last else self.offset + length
            self.index += last
            taken += 1
        return taken

    cdef int read(self, int limit) except -1 nogil:
        """Fills `buffers`, and returns how many."""
        cdef int i, error, count = min(limit, self.burst)
        cdef size_t length, packed = 0
        if self.arena.head == self.arena.tail:
            self.arena.head = self.arena.tail = 0  # the start is the most likely to be in the cache
        cdef uint64_t before = self.arena.head
        cdef uint8_t* area = self.arena.take(count * SLOT)
        if not area:
            return 0
        cdef uint64_t start = self.arena.head - count * SLOT
        for i in range(count):
            self.slots[i] = iovec(area + i * SLOT + HEADER, LONGEST)
            self.headers[i].msg_hdr.msg_controllen = sizeof(self.controls[i])
            self.headers[i].msg_hdr.msg_namelen = sizeof(self.peers[i].address) if self.answers else 0
        count = recvmmsg(self.fd, self.headers, count, MSG_DONTWAIT, NULL)
        if count <= 0:
            error, self.arena.head = errno, before
            # Anything else is an empty queue, or an ICMP error about something that this socket sent.
            if count < 0 and error in (EBADF, EFAULT, EINVAL, ENOTSOCK):
                with gil:
                    raise RunError(f"cannot receive from {self.port.name}: {os.strerror(error)}")
            if count < 0 and error != EAGAIN:
                take_icmp_error(self.fd)
            return 0
        cdef int64_t now = wall_ns()
        for i in range(count):
            length = self.headers[i].msg_len
            if length >= LONGEST // 2:
                packed = i * SLOT
            elif i:
                memmove(area + packed + HEADER, self.slots[i].iov_base, length)
            self.buffers[i] = <GroBuffer*>(area + packed)
            packed += footprint(length)
            self.buffers[i].end = start + packed
            self.read_controls(self.buffers[i], i, now)
        self.arena.head = start + packed
        self.burst = min(CACHED * <size_t>count // packed, <size_t>MOST_READS)
        if self.answers and memcmp(&self.latest, &self.buffers[count - 1].peer, sizeof(Peer)):
            self.latest_lock.acquire()
            self.latest = self.buffers[count - 1].peer
            self.latest_lock.release()
        return count

    cdef void read_controls(self, GroBuffer* gro, int index, int64_t now) noexcept nogil:
        cdef msghdr* header = &self.headers[index].msg_hdr
        cdef cmsghdr* control = CMSG_FIRSTHDR(header)
        cdef timespec* stamp
        gro.length = gro.gso_size = self.headers[index].msg_len
        gro.time = now
        if self.answers:
            gro.peer = self.peers[index]
            gro.peer.size = header.msg_namelen
        while control:
            if control.cmsg_level == SOL_UDP and control.cmsg_type == UDP_GRO:
                gro.gso_size = (<int*>CMSG_DATA(control))[0]
            elif control.cmsg_level == SOL_SOCKET and control.cmsg_type == SCM_TIMESTAMPNS:
                stamp = <timespec*>CMSG_DATA(control)
                gro.time = stamp.tv_sec * 1_000_000_000LL + stamp.tv_nsec
            elif control.cmsg_level == IPPROTO_IP and control.cmsg_type == IP_PKTINFO:
                memcpy(gro.peer.asked, &(<in_pktinfo*>CMSG_DATA(control)).ipi_spec_dst, 4)
            elif control.cmsg_level == IPPROTO_IPV6 and control.cmsg_type == IPV6_PKTINFO:
                if CMSG_DATA(control)[0] != 0xFF:  # an answer cannot come from a group
                    memcpy(gro.peer.asked, CMSG_DATA(control), 16)
            control = CMSG_NXTHDR(header, control)

    cdef int release(self, Batch* batch) except -1 nogil:
        cdef uint64_t handle = batch.handle[batch.count - 1]
        cdef GroBuffer* gro = <GroBuffer*>(handle & ~<uint64_t>LAST)
        self.arena.give_back(gro.end if handle & LAST else gro.end - footprint(gro.length))
        return 0

    cdef void idle(self) noexcept nogil:
        ready(self.fd, POLLIN, 1)

    cdef void latest_sender(self, Peer* peer) noexcept nogil:
        """Any thread may ask."""
        self.latest_lock.acquire()
        peer[0] = self.latest
        self.latest_lock.release()

    cdef Peer* sender_of(self, Batch* batch, int index) noexcept nogil:
        """Who sent a packet, or NULL if it is not one that this source lent."""
        cdef uint64_t gro = batch.handle[index] & ~<uint64_t>LAST
        if <size_t>(batch.data[index] - 1 - self.arena.base) >= self.arena.size:
            return NULL
        return &(<GroBuffer*>gro).peer if gro - <size_t>self.arena.base < self.arena.size else NULL

    def regions(self):
        return [self.arena.region]

    def abandon(self):
        """Counts what has arrived but was not received as missed. The socket must admit no more."""
        cdef GroBuffer* gro
        unread, dropped, scrap = 0, self.missed(), [bytearray(1)]
        for gro in self.buffers[self.index:self.count]:
            unread += datagrams_in(gro.length - self.offset, gro.gso_size)
            self.offset = 0
        self.index = self.count
        take_icmp_error(self.fd)
        for _ in range(self.sock.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF) // HEADER):
            try:
                length, controls, _, _ = self.sock.recvmsg_into(scrap, 128, MSG_DONTWAIT | socket.MSG_TRUNC)
            except BlockingIOError:
                break
            except OSError:  # an ICMP error
                continue
            sizes = [struct.unpack("i", data)[0] for *name, data in controls if name == [SOL_UDP, UDP_GRO]]
            unread += datagrams_in(length, sizes[0] if sizes else length)
        self.final_missed = dropped + unread

    def missed(self):
        if self.final_missed is not None:
            return self.final_missed
        try:
            counts = self.sock.getsockopt(socket.SOL_SOCKET, SO_MEMINFO, 4 * (SK_MEMINFO_DROPS + 1))
            (drops,) = struct.unpack_from("I", counts, 4 * SK_MEMINFO_DROPS)
        except (OSError, struct.error):
            self.port.undercounts("this kernel lacks SO_MEMINFO")
            return 0
        self.dropped += (drops - self.dropped) % (<object>1 << 32)
        # The kernel adds one for each sk_buff that it drops (__udp_enqueue_schedule_skb), however many
        # datagrams that holds. Those that were received say nothing of those that were not.
        if self.dropped and self.gro:
            self.port.undercounts(
                "the kernel counts datagrams that GRO joined as one. With ?gro=false the count is exact"
            )
        return self.dropped
