cdef void* driver_function(str driver, str name) except NULL
