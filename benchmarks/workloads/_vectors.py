"""Random steps the size of a MuJoCo task's: 17 observations and 6 actions, in episodes of 1,000."""

import itertools

import numpy as np

OBS, ACTION, EPISODE = 17, 6, 1000


class Vectors:
    def __init__(self, seed=0):
        self._rng = np.random.default_rng(seed)

    def _episode(self, length):
        obs = self._rng.random((length + 1, OBS), np.float32)
        action = self._rng.random((length, ACTION), np.float32)
        last = np.arange(length) == length - 1
        return obs[:-1], action, self._rng.random(length, np.float32), obs[1:], last, np.zeros(length, bool)

    def blocks(self, count):
        """Yields `count` steps as columns, a block of whole episodes at a time."""
        for start in range(0, count, 50 * EPISODE):
            firsts = range(start, min(count, start + 50 * EPISODE), EPISODE)
            episodes = [self._episode(min(EPISODE, count - first)) for first in firsts]
            yield tuple(np.concatenate(column) for column in zip(*episodes, strict=True))

    def transitions(self):
        """Yields arguments for `add` without end, as an environment would: new arrays, plain scalars."""
        while True:
            first, action, reward, next_obs, terminated, truncated = self._episode(EPISODE)
            obs = first[0].copy()
            for i in range(EPISODE):
                after = next_obs[i].copy()
                yield obs, action[i].copy(), float(reward[i]), after, bool(terminated[i]), bool(truncated[i])
                obs = after


def priorities(batch_size):
    """Yields priorities without end, spread like absolute TD errors.

    They are made beforehand: a pause between calls would hide contention between processes.
    """
    batches = np.random.default_rng(0).standard_exponential((64, batch_size), np.float32) + 1e-3
    return itertools.cycle([(batch,) for batch in batches])
