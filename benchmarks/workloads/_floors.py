"""What it costs merely to move a batch's bytes."""

import itertools

import numpy as np

from benchmarks.harness import per_call

# Above some size memcpy writes around the cache, which on some processors is the slower way. A floor
# that a peer could beat would flatter us, so a copy is timed both whole and in parts.
PARTS = (1, 16)


class Copies:
    def __init__(self, store_bytes, batch_bytes):
        self._store = np.ones((max(store_bytes // batch_bytes, 2), batch_bytes), np.uint8)
        self._out = np.ones(batch_bytes, np.uint8)
        self._rng = np.random.default_rng(0)

    def _copy(self, choose):
        times = []
        for parts in PARTS:
            rows, out = np.arange(parts), self._out.reshape(parts, -1)
            # With "clip", `take` is one memcpy per row, straight into `out`.
            inputs = (
                (self._store[choose()].reshape(parts, -1), rows, 0, out, "clip") for _ in itertools.count()
            )
            times.append(per_call(np.ndarray.take, inputs, duration=0.05))
        return min(times)

    def from_store(self):
        """A copy from a random place in as much memory as the data takes."""
        return self._copy(lambda: self._rng.integers(len(self._store)))

    def from_cache(self):
        """A copy from the same place every time."""
        return self._copy(lambda: 0)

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
