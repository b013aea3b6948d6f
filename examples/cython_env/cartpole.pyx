# cython: language_level=3, cdivision=True, freethreading_compatible=True
"""A cart and pole (Barto, Sutton and Anderson, 1983) whose actor writes to a buffer without the GIL."""

from libc.math cimport cos, fabs, sin
from libc.stdint cimport int64_t, uint64_t

from replaycore cimport rc_add, rc_check, rc_close, rc_field, rc_open, rc_step, rc_writer

cdef double GRAVITY = 9.8, POLE_MASS = 0.1, TOTAL_MASS = 1.1, HALF_LENGTH = 0.5, FORCE = 10, TICK = 0.02
cdef double TRACK = 2.4, TILT = 0.20943951
cdef int TIME_LIMIT = 500


cdef class CartPole:
    cdef float[4] state  # position, velocity, angle, angular velocity
    cdef uint64_t random
    cdef int age

    def __init__(self, uint64_t seed):
        self.random = seed
        self.restart()

    cdef double uniform(self) noexcept nogil:
        self.random = self.random * 6364136223846793005ULL + 1442695040888963407ULL
        return (self.random >> 11) / 9007199254740992.0

    cdef void restart(self) noexcept nogil:
        cdef int i
        for i in range(4):
            self.state[i] = 0.1 * self.uniform() - 0.05
        self.age = 0

    cdef bint advance(self, int64_t action) noexcept nogil:
        """Returns whether the pole fell or the cart left the track."""
        cdef double sine = sin(self.state[2]), cosine = cos(self.state[2]), spin = self.state[3]
        cdef double push = ((FORCE if action else -FORCE) + POLE_MASS * HALF_LENGTH * spin * spin * sine) / TOTAL_MASS
        cdef double inertia = HALF_LENGTH * (4.0 / 3.0 - POLE_MASS * cosine * cosine / TOTAL_MASS)
        cdef double turn = (GRAVITY * sine - cosine * push) / inertia
        self.state[0] += TICK * self.state[1]
        self.state[1] += TICK * (push - POLE_MASS * HALF_LENGTH * turn * cosine / TOTAL_MASS)
        self.state[2] += TICK * spin
        self.state[3] += TICK * turn
        self.age += 1
        return fabs(self.state[0]) > TRACK or fabs(self.state[2]) > TILT

    def run(self, buffer, int64_t steps):
        """Takes random actions and adds each step to `buffer`."""
        cdef rc_field[2] fields = [rc_field(b"float32", 4), rc_field(b"int64", 1)]
        cdef float[4] obs
        cdef int64_t action = 0, _
        cdef const void* obs_pointer = obs
        cdef const void* action_pointer = &action
        cdef const void* next_obs_pointer = self.state
        cdef rc_step step = rc_step(&obs_pointer, &action_pointer, 1.0, &next_obs_pointer, False, False, NULL, NULL)
        cdef rc_writer* writer = rc_open(buffer, fields, 2)
        try:
            with nogil:
                for _ in range(steps):
                    obs[:] = self.state
                    action = self.uniform() < 0.5
                    step.terminated = self.advance(action)
                    step.truncated = self.age >= TIME_LIMIT
                    rc_check(writer, rc_add(writer, &step, 0, 10.0))
                    if step.terminated or step.truncated:
                        self.restart()
        finally:
            rc_close(writer)

    # The same simulator, for an actor written in Python.

    def observe(self):
        """The bytes of four float32."""
        return (<char*>self.state)[:sizeof(self.state)]

    def reset(self):
        self.restart()

    def step(self, int64_t action):
        """Returns whether it terminated, and whether it was truncated."""
        cdef bint terminated = self.advance(action)
        return terminated, self.age >= TIME_LIMIT
