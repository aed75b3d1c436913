cdef class Handle:
    cdef readonly bint closed
    cdef bint initialized
    cdef long users
    cdef list parents  # None before the C object is made and after it is destroyed

    cdef begin(self, tuple parents)
    cdef check_open(self)
    cdef use(self)
    cdef done(self)
    cdef destroy(self)
