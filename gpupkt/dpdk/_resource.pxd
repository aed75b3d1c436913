cdef class Resource:
    cdef readonly bint closed
    cdef bint live  # whether the C object exists
    cdef int holds
    cdef object __weakref__

    cdef opened(self)
    cdef check_open(self)
    cdef unused(self)
    cdef destroy(self)
