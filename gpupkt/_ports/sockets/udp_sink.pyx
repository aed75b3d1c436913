"""Sends datagrams with sendmmsg and UDP GSO: consecutive datagrams of equal size go in one message."""

import socket

from libc.errno cimport (
    EACCES, EAGAIN, ECONNREFUSED, EHOSTDOWN, EHOSTUNREACH, EINTR, EINVAL, EIO, EMSGSIZE, ENETDOWN,
    ENETUNREACH, ENOBUFS, ENODEV, EPERM, errno,
)
from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy, memset
from posix.uio cimport iovec

from gpupkt._engine.batch cimport LINK_MESSAGE, Batch
from gpupkt._ports.poll cimport ready
from gpupkt._ports.sockets.layers cimport UDP, Layers, find_ip, get16, locate
from gpupkt._ports.sockets.linux cimport (
    CMSG_DATA, CMSG_LEN, CMSG_SPACE, IP_PKTINFO, IPPROTO_IP, IPPROTO_IPV6, IPV6_PKTINFO, MSG_DONTWAIT,
    SOL_UDP, UDP_SEGMENT, add_iovec, cmsghdr, in6_pktinfo, in_pktinfo, mmsghdr, msghdr, sendmmsg,
    take_icmp_error,
)
from gpupkt._ports.sockets.peer_counts cimport PeerCounts
from gpupkt._ports.sockets.qdisc_sink cimport QdiscSink
from gpupkt._ports.sockets.udp_source cimport Peer, UdpSource

from gpupkt._ports.sockets.endpoint import Address

cdef enum:
    MAX_MESSAGES = 64
    GSO_MAX_SEGS = 64  # UDP_MAX_SEGMENTS, in the kernels where it is lowest

cdef enum:
    FITS = -1
    TOO_BIG = 0
    UNREACHABLE = 1
    NO_PEER = 2
    NOT_UDP = 3
    FRAGMENTED = 4
    TRUNCATED = 5


cdef uint8_t ANY_ADDRESS[16]


cdef struct Datagram:
    uint8_t* data
    uint32_t length
    Peer* peer  # NULL on a connected socket


cdef int strip_headers(Datagram* datagram, uint16_t link_type) noexcept nogil:
    """Narrows a frame to its UDP payload. Returns FITS, or why it has none."""
    cdef Layers layers
    cdef uint8_t* frame = datagram.data
    cdef uint32_t size, length = datagram.length
    if not locate(frame, length, find_ip(frame, length, link_type), &layers) or layers.protocol != UDP:
        return NOT_UDP
    if layers.fragment:
        return FRAGMENTED
    if layers.transport + 8 > length:
        return TRUNCATED
    size = get16(frame + layers.transport + 4)
    if size < 8:
        return NOT_UDP
    if layers.transport + size > length:
        return TRUNCATED
    datagram.data, datagram.length = frame + layers.transport + 8, size - 8
    return FITS


cdef inline uint8_t* add_control(msghdr* header, int level, int kind, size_t size) noexcept nogil:
    """Appends a control message, and returns the place of its data, which is zeroed."""
    cdef cmsghdr* control = <cmsghdr*>(<uint8_t*>header.msg_control + header.msg_controllen)
    control[0] = cmsghdr(CMSG_LEN(size), level, kind)
    header.msg_controllen += CMSG_SPACE(size)
    return <uint8_t*>memset(CMSG_DATA(control), 0, size)


cdef class UdpSink(QdiscSink):
    cdef object sock
    cdef UdpSource listener
    cdef PeerCounts answered  # None unless it listens
    cdef Peer latest
    cdef bint ipv4, payload, refused, unreachable
    cdef uint32_t longest
    cdef uint32_t longest_segment  # falls to what the path takes, since GSO does not fragment
    cdef uint32_t gso_max_size  # at most SO_SNDBUF while packets queue, or it would stall a slow link
    cdef mmsghdr headers[MAX_MESSAGES]
    cdef iovec iov[MAX_MESSAGES * GSO_MAX_SEGS]
    cdef uint64_t controls[MAX_MESSAGES][8]
    cdef int ends[MAX_MESSAGES]  # the index after each message's last packet
    cdef Peer* peers[MAX_MESSAGES]
    cdef uint32_t gso_sizes[MAX_MESSAGES]  # the length of its first

    def __init__(
        self, port, sock, UdpSource listener, bint payload, bint gso, bint backpressure, bint queues
    ):
        """With a `listener` it answers that source's senders. Without, the socket is connected.

        With `queues`, there is a queueing discipline on the way.
        """
        self.listener, self.payload, self.ipv4 = listener, payload, sock.family == socket.AF_INET
        self.sock, self.answered = sock, None if listener is None else PeerCounts()
        self.longest = 0xFFFF - 8 - 20 * self.ipv4
        self.longest_segment = self.longest if gso else 0
        super().__init__(port, sock, backpressure, {
            "too_big": f"a datagram holds up to {self.longest:,} bytes",
            "unreachable": "there is no route for them, the next hop is dead, or a firewall refused them",
            "no_peer": "it listens, and nobody had sent to it yet",
            "not_udp": "`payload` needs UDP packets",
            "fragment": "`payload` does not reassemble IP fragments",
            "truncated": "the capture lacks the end of their payload",
        })
        self.gso_max_size = min(<uint32_t>self.sndbuf, self.longest) if queues else self.longest

    cdef int send(self, Batch* batch, int first) except -1 nogil:
        cdef Datagram datagram
        cdef uint32_t size
        cdef int messages, sent, error, attempt = 0
        if self.listener is not None:
            self.listener.latest_sender(&self.latest)
        cdef int problem = self.prepare(batch, first, &datagram)
        if problem != FITS:
            return self.refuse(problem)
        if not self.has_room():
            return self.refuse(UNREACHABLE) if self.discarding else 0
        while True:
            messages = min(self.gather(batch, first), self.burst)
            sent = sendmmsg(self.fd, self.headers, messages, MSG_DONTWAIT)
            error = errno
            if sent > 0:
                if sent < messages:
                    self.partial_sends += 1
                    self.read_icmp_errors()
                self.count_messages(first, sent)
                sent = self.took(batch, first, self.ends[sent - 1] - first)
                size = self.sndbuf if self.queued else 2 * self.gso_max_size
                self.gso_max_size = min(size, self.longest)
                return sent
            if error in (EAGAIN, ENOBUFS, EINTR):
                return self.not_taken(error, batch.length[first])
            if self.read_icmp_errors() or error == ECONNREFUSED:
                continue  # it was about an earlier datagram
            if self.ends[0] - first > 1 and error in (EINVAL, EMSGSIZE, EIO):
                # The datagrams are longer than the MTU, or with EIO the device cannot do GSO at all.
                self.longest_segment = 0 if error == EIO else self.gso_sizes[0] - 1
            elif attempt == 0:
                attempt = 1  # the source may have taken the ICMP error that this was
            elif error in (ENETUNREACH, EHOSTUNREACH, EHOSTDOWN, ENETDOWN, ENODEV, EPERM, EACCES, EINVAL):
                return self.refuse(UNREACHABLE)  # EINVAL is a blackhole route, or an answer to port 0
            else:
                return self.refuse(TOO_BIG) if error == EMSGSIZE else self.fail(error)

    cdef void count_messages(self, int first, int messages) noexcept nogil:
        cdef int i
        for i in range(messages):
            self.most_segments = max(self.most_segments, self.ends[i] - first)
            if self.peers[i]:
                self.answered.add(self.peers[i], self.ends[i] - first)
            first = self.ends[i]

    cdef bint read_icmp_errors(self) noexcept nogil:
        """Whether any ICMP errors had come."""
        cdef int error = take_icmp_error(self.fd)
        self.refused |= error == ECONNREFUSED and self.listener is None
        self.unreachable |= error == EHOSTUNREACH
        return error != 0

    cdef bint was_discarded(self) noexcept nogil:
        """The kernel empties its queue for a neighbour that never answers, and says so by ICMP."""
        ready(self.fd, 0, 0 if self.unreachable else 20)  # which comes just afterwards
        self.read_icmp_errors()
        cdef bint discarded = self.unreachable
        self.unreachable = False
        return discarded

    cdef inline int prepare(self, Batch* batch, int index, Datagram* datagram) noexcept nogil:
        """Says what to send for a packet, and to whom. Returns FITS, or the reason to drop it."""
        cdef int problem
        datagram[0] = Datagram(batch.data[index], batch.length[index], NULL)
        if self.payload and batch.link_type[index] != LINK_MESSAGE:
            problem = strip_headers(datagram, batch.link_type[index])
            if problem != FITS:
                return problem
        if self.listener is not None:
            datagram.peer = self.listener.sender_of(batch, index)
            if not datagram.peer:
                datagram.peer = &self.latest
            if not datagram.peer.size:
                return NO_PEER
        return TOO_BIG if datagram.length > self.longest else FITS

    cdef int gather(self, Batch* batch, int index) noexcept nogil:
        """Lays out messages up to the first packet that cannot be sent, and returns how many."""
        cdef Datagram lead, follower
        cdef iovec* iov = self.iov
        cdef msghdr* header
        cdef uint32_t total
        cdef int first, count = 0
        while count < MAX_MESSAGES and index < batch.count and self.prepare(batch, index, &lead) == FITS:
            header = &self.headers[count].msg_hdr
            header.msg_iov, header.msg_iovlen = iov, add_iovec(iov, 0, lead.data, lead.length)
            if lead.peer:
                header.msg_name, header.msg_namelen = lead.peer.address, lead.peer.size
            first, total = index, lead.length
            index += 1
            while (
                lead.length <= self.longest_segment
                and index < min(batch.count, first + GSO_MAX_SEGS)
                and self.prepare(batch, index, &follower) == FITS
                and 0 < follower.length <= lead.length
                and total + follower.length <= self.gso_max_size
                and (follower.peer == lead.peer or not memcmp(follower.peer, lead.peer, sizeof(Peer)))
            ):
                header.msg_iovlen = add_iovec(iov, header.msg_iovlen, follower.data, follower.length)
                total += follower.length
                index += 1
                if follower.length < lead.length:  # only the last may be shorter
                    break
            self.ends[count], self.gso_sizes[count], self.peers[count] = index, lead.length, lead.peer
            header.msg_control, header.msg_controllen = self.controls[count], 0
            if index - first > 1:
                (<uint16_t*>add_control(header, SOL_UDP, UDP_SEGMENT, sizeof(uint16_t)))[0] = lead.length
            if lead.peer and memcmp(lead.peer.asked, ANY_ADDRESS, sizeof(ANY_ADDRESS)):
                self.answer_from(header, lead.peer.asked)
            iov += header.msg_iovlen
            count += 1
        return count

    cdef void answer_from(self, msghdr* header, const uint8_t* address) noexcept nogil:
        cdef uint8_t* info
        if self.ipv4:
            info = add_control(header, IPPROTO_IP, IP_PKTINFO, sizeof(in_pktinfo))
            memcpy(&(<in_pktinfo*>info).ipi_spec_dst, address, 4)
        else:
            memcpy(add_control(header, IPPROTO_IPV6, IPV6_PKTINFO, sizeof(in6_pktinfo)), address, 16)

    def taken_by_peer(self):
        family, own = self.sock.family, self.sock.getsockname()[0]
        if self.answered is None:
            return [(Address(family, self.sock.getpeername()), own, self.taken)]
        return self.answered.rows(family, own)

    def unsent(self):
        self.read_icmp_errors()
        if self.refused:
            self.port.warn("sent datagrams while nothing was listening there")
        return QdiscSink.unsent(self)
