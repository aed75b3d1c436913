"""The step between a worker's stages and its delivery, where packets leave for arrays."""


cdef class Intake:
    """Copies from the packets that passed every stage. It may give them a verdict of its own."""

    cdef int place(self, int slot, Batch* batch) except -1 nogil:
        """Starts the copies. Returns False to be called again, before any later batch."""
        return True

    cdef int done(self, int slot) except -1 nogil:
        """Whether a placed batch's buffers may go back."""
        return True

    cdef void idle(self) noexcept nogil:
        """Called while the worker holds no packet."""

    def end(self, bint failed):
        """Called last. If the worker `failed`, copies in flight will never be done."""
