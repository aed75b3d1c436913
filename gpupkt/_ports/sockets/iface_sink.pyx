"""Sends frames on an AF_PACKET socket with sendmmsg, which says exactly which of them the kernel took."""

from libc.errno cimport EAGAIN, EINTR, EMSGSIZE, ENETDOWN, ENOBUFS, errno
from libc.string cimport strncpy
from posix.uio cimport iovec

from gpupkt._engine.batch cimport LINK_ETHERNET
from gpupkt._ports.sockets.layers cimport is_raw_ip
from gpupkt._ports.sockets.linux cimport (
    IFF_RUNNING, MSG_DONTWAIT, SIOCGIFFLAGS, ifreq, ioctl, mmsghdr, sendmmsg,
)

cdef enum:
    BURST = 256


cdef class InterfaceSink(QdiscSink):
    """Knows which frames an interface cannot carry."""

    def __init__(self, port, sock, int mtu, bint backpressure):
        self.ethernet = port.link_type == LINK_ETHERNET
        self.shortest, self.longest = 14 if self.ethernet else 20, mtu + 14 * self.ethernet
        kind = "Ethernet frames" if self.ethernet else "raw IP packets"
        super().__init__(port, sock, backpressure, {
            "too_big": f"its MTU of {mtu:,} allows {kind} of {self.longest:,} bytes",
            "too_short": f"a header alone has {self.shortest} bytes",
            "not_ethernet" if self.ethernet else "not_raw_ip": f"it carries only {kind}",
            "link_down": "the interface was down, or had no link",
        })

    cdef int drop_reason(self, Batch* batch, int index) noexcept nogil:
        cdef int link_type = batch.link_type[index]
        if not (link_type == LINK_ETHERNET if self.ethernet else is_raw_ip(link_type)):
            return WRONG_LINK
        return TOO_SHORT if batch.length[index] < self.shortest else FITS


cdef class FrameSink(InterfaceSink):
    cdef mmsghdr headers[BURST]
    cdef iovec frames[BURST]
    cdef ifreq interface

    def __init__(self, port, sock, int mtu, bint backpressure):
        cdef int i
        super().__init__(port, sock, mtu, backpressure)
        cdef bytes name = port.interface_name.encode()
        strncpy(self.interface.ifr_name, name, sizeof(self.interface.ifr_name) - 1)
        for i in range(BURST):
            self.headers[i].msg_hdr.msg_iov, self.headers[i].msg_hdr.msg_iovlen = &self.frames[i], 1

    cdef int send(self, Batch* batch, int first) except -1 nogil:
        cdef int count = 0, most = min(BURST, self.burst, batch.count - first)
        if not self.has_room():
            return 0
        while count < most and self.drop_reason(batch, first + count) == FITS:
            self.frames[count] = iovec(batch.data[first + count], batch.length[first + count])
            count += 1
        if not count:
            return self.refuse(self.drop_reason(batch, first))
        if not ioctl(self.fd, SIOCGIFFLAGS, &self.interface) and not self.interface.ifr_flags & IFF_RUNNING:
            return self.refuse(LINK_DOWN)  # the kernel would discard the frame, and report it as sent
        cdef int sent = sendmmsg(self.fd, self.headers, count, MSG_DONTWAIT), error = errno
        if sent > 0:
            self.partial_sends += sent < count
            return self.took(batch, first, sent)
        if error in (EAGAIN, ENOBUFS, EINTR):
            return self.not_taken(error, batch.length[first])
        if error in (EMSGSIZE, ENETDOWN):
            return self.refuse(TOO_BIG if error == EMSGSIZE else LINK_DOWN)
        return self.fail(error)
