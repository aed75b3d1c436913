from libc.stdint cimport int64_t
from posix.time cimport CLOCK_MONOTONIC, CLOCK_REALTIME, clock_gettime, nanosleep, timespec


cdef inline int64_t clock_ns(int clock) noexcept nogil:
    cdef timespec now
    clock_gettime(clock, &now)
    return now.tv_sec * 1_000_000_000LL + now.tv_nsec


cdef inline int64_t monotonic_ns() noexcept nogil:
    return clock_ns(CLOCK_MONOTONIC)


cdef inline int64_t wall_ns() noexcept nogil:
    return clock_ns(CLOCK_REALTIME)


cdef inline void sleep_ns(int64_t duration) noexcept nogil:
    cdef timespec pause
    pause.tv_sec, pause.tv_nsec = duration // 1_000_000_000LL, duration % 1_000_000_000LL
    nanosleep(&pause, NULL)
