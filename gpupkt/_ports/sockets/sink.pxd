from gpupkt._engine.port cimport Sink


cdef class SocketSink(Sink):
    cdef object port
    cdef list explanations
    cdef unsigned int explained  # a bit for each reason

    cdef int refuse(self, int reason) except -1 nogil
    cdef int fail(self, int error) except -1 nogil
