"""What it costs merely to move a batch's bytes."""

import itertools

import numpy as np

from benchmarks.harness import per_call


class Copies:
    def __init__(self, store_bytes, batch_bytes):
        self._store = np.ones(max(store_bytes, 2 * batch_bytes), np.uint8)
        self._out = np.ones(batch_bytes, np.uint8)
        self._rng = np.random.default_rng(0)

    def _pieces(self):
        size = self._out.size
        starts = (64 * self._rng.integers((self._store.size - size) // 64) for _ in itertools.count())
        return ((self._out, self._store[start : start + size]) for start in starts)

    def from_store(self):
        """One memcpy from a random place in as much memory as the data takes."""
        return per_call(np.copyto, self._pieces())

    def from_cache(self):
        """One memcpy from the same place every time."""
        return per_call(np.copyto, itertools.repeat(next(self._pieces())))

    def fill(self):
        """One memset, which reads nothing."""
        return per_call(self._out.fill, itertools.repeat((7,)))


def floor(way, measure, store_bytes, batch_bytes):
    """A contender's `run` that times one method of Copies."""

    def run(context):
        copies = Copies(context.scaled(store_bytes), batch_bytes)
        while True:
            yield {measure: way(copies)}

    return run
