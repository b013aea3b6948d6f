"""The ring of arrays that people write themselves: no checks, no locks, no priorities."""

import numpy as np

from benchmarks.workloads._libraries import Library


class Buffer(Library):
    has_priorities = False

    def __init__(self, size, example, *, prioritised=False):
        rows = [np.asarray(value, np.float32 if isinstance(value, float) else None) for value in example]
        self.columns = [np.zeros((size, *row.shape), row.dtype) for row in rows]
        self.obs, self.action, self.reward, self.next_obs, self.terminated, self.truncated = self.columns
        self.size, self.position = size, 0
        self.rng = np.random.default_rng()

    def add(self, obs, action, reward, next_obs, terminated, truncated):
        i = self.position
        self.obs[i] = obs
        self.action[i] = action
        self.reward[i] = reward
        self.next_obs[i] = next_obs
        self.terminated[i] = terminated
        self.truncated[i] = truncated
        self.position = (i + 1) % self.size

    def extend(self, *steps):
        end = self.position + len(steps[0])
        for column, values in zip(self.columns, steps, strict=True):
            column[self.position : end] = values
        self.position = end % self.size

    def fill(self, source, count):
        for block in source.blocks(count):
            self.extend(*block)

    def sampler(self, batch_size):
        def sample():
            rows = self.rng.integers(self.size, size=batch_size)
            return [column.take(rows, axis=0) for column in self.columns]

        return sample
