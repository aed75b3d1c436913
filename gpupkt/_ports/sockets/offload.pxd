from libc.stdint cimport uint8_t, uint16_t, uint32_t

from gpupkt._ports.sockets.layers cimport Layers
from gpupkt._ports.sockets.linux cimport virtio_net_hdr


# An offloaded frame on its way to becoming the frames that a wire would carry.
cdef struct Cutter:
    const uint8_t* frame
    uint32_t length
    uint32_t headers  # the bytes that every segment repeats
    uint32_t step  # the payload of each segment but the last
    uint32_t done  # the payload that has been cut so far
    Layers outer
    Layers inner  # the same as `outer`, except in a tunnel


cdef void finish_checksum(
    uint8_t* frame, uint32_t length, uint16_t link_type, virtio_net_hdr* offload
) noexcept nogil
cdef bint start_cutting(
    Cutter* cutter, const uint8_t* frame, uint32_t length, uint16_t link_type, virtio_net_hdr* offload
) noexcept nogil
cdef void cut(Cutter* cutter, uint8_t* segment) noexcept nogil


cdef inline uint32_t next_length(Cutter* cutter) noexcept nogil:
    """The length of the segment that `cut` would make, or 0 after the last."""
    cdef uint32_t left = cutter.length - cutter.headers - cutter.done
    return cutter.headers + min(left, cutter.step) if left else 0
