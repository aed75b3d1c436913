from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t


# What a capture says of a packet, beside its bytes. Only capture outputs read it, and all zeros is nothing.
cdef struct Annotation:
    # What follows the packet in its record: the FCS, padding and options. It lasts as long as the buffer.
    uint8_t* trailer
    uint32_t trailer_size
    uint32_t interface  # see _ports/capture/metadata.py, for this and the next
    uint64_t position
    uint16_t link_type  # as it was read
    uint8_t fcs_size  # it is in neither of the packet's lengths
    uint8_t fcs_captured
    bint swapped  # the options are in the other byte order


# Packet descriptors, as arrays with one entry a packet. All of a batch's packets come from one source.
cdef struct Batch:
    int count
    # Whether each handle is an rte_mbuf pointer. If so, the source fills in nothing else until it is
    # asked to: stages read the mbuf themselves, so the core need not touch it.
    bint mbufs
    uint64_t* handle  # what the source needs in order to take the buffer back
    uint8_t** data
    uint32_t* length  # bytes captured
    uint32_t* wire_length
    int64_t* time  # nanoseconds since 1970
    uint16_t* link_type  # a pcap LINKTYPE_ number: how to read the first layer
    int32_t* verdict  # an output's number or a negative code; see gpupkt/_packet/verdict_codes.py
    int64_t received_at  # when the first packet arrived, which stands for `time` in a batch of mbufs
    bint stamped  # unless their source has filled that in, from a NIC's timestamps
    bint annotated  # the source has filled in `annotation`
    Annotation* annotation
    int64_t time_shift  # to add to every `time`, if the source lends its `descriptors`


cdef struct Tally:  # some packets with one verdict
    int32_t verdict
    uint32_t packets
    uint64_t bytes


cdef enum:
    TALLY_BITS = 5
    TALLIES = 1 << TALLY_BITS  # as in _packet/abi.py

cdef enum:
    LINK_ETHERNET = 1
    LINK_MESSAGE = 147  # LINKTYPE_USER0: a payload with no headers


cdef class BatchStorage:
    cdef Batch batch
    cdef Batch own  # its arrays, whatever a source has pointed `batch` at
    cdef readonly int capacity
    cdef readonly object memory
    cdef object annotations


cdef inline void append(
    Batch* batch, uint64_t handle, uint8_t* data, uint32_t length, uint32_t wire_length, int64_t time,
    uint16_t link_type,
) noexcept nogil:
    cdef int i = batch.count
    batch.handle[i] = handle
    batch.data[i] = data
    batch.length[i] = length
    batch.wire_length[i] = wire_length
    batch.time[i] = time
    batch.link_type[i] = link_type
    batch.count = i + 1


cdef inline bint has_times(Batch* batch) noexcept nogil:
    return batch.stamped or not batch.mbufs


cdef inline int64_t shifted(int64_t time, int64_t shift) noexcept nogil:
    return min(time, INT64_MAX - shift) + shift


cdef inline int64_t time_of(Batch* batch, int i) noexcept nogil:
    return shifted(batch.time[i], batch.time_shift) if has_times(batch) else batch.received_at


cdef inline void copy_annotation(Batch* batch, Batch* origin, int i) noexcept nogil:
    """Gives the packet that was just appended the annotation of one in another batch."""
    batch.annotated = origin.annotated
    if origin.annotated:
        batch.annotation[batch.count - 1] = origin.annotation[i]


cdef inline uint64_t total_length(Batch* batch, int first, int end) noexcept nogil:
    cdef uint64_t total = 0
    cdef uint32_t* length = batch.length
    cdef int i
    for i in range(first, end):
        total += length[i]
    return total


cdef inline void append_unsent(Batch* batch, int first, int end, Batch* unsent) noexcept nogil:
    """Appends mbufs to those that their source is to free. Other buffers are released as a batch."""
    cdef int i
    if batch.mbufs:
        for i in range(first, end):
            unsent.handle[unsent.count + i - first] = batch.handle[i]
        unsent.count += end - first


cdef inline Batch sub_batch(Batch* batch, int first, int end) noexcept nogil:
    return Batch(
        count=end - first, mbufs=batch.mbufs, handle=batch.handle + first, data=batch.data + first,
        length=batch.length + first, wire_length=batch.wire_length + first, time=batch.time + first,
        link_type=batch.link_type + first, verdict=batch.verdict + first, received_at=batch.received_at,
        stamped=batch.stamped, annotated=batch.annotated, annotation=batch.annotation + first,
        time_shift=batch.time_shift,
    )
