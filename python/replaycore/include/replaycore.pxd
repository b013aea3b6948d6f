# Cython's view of replaycore.h, which documents each call.

from libc.stdint cimport uint64_t


cdef extern from "replaycore.h":
    enum:
        RC_API_VERSION
        RC_OK
        RC_INVALID
        RC_TIMEOUT
        RC_CLOSED
        RC_NO_MEMORY
        RC_FAILED

    ctypedef struct rc_field:
        const char* dtype
        size_t size

    ctypedef struct rc_step:
        const void** obs
        const void** action
        float reward
        const void** next_obs
        bint terminated
        bint truncated
        const void** extras
        const double* priority

    ctypedef struct rc_writer:
        pass

    rc_writer* rc_open(object buffer, const rc_field* fields, size_t count) except NULL
    void rc_close(rc_writer* writer) noexcept
    int rc_add(rc_writer* writer, const rc_step* step, uint64_t stream, double timeout) noexcept nogil
    int rc_end_episode(rc_writer* writer, uint64_t stream, double timeout) noexcept nogil
    const char* rc_error(const rc_writer* writer) noexcept nogil
    int rc_check(const rc_writer* writer, int status) except -1 nogil
