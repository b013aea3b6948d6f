"""Sources whose rows say where they came from: `reward` is the source's label and `action` the step."""

import numpy as np
import pytest
import replaycore as rc


def steps(label, first, count, dtype=np.float32):
    obs = np.stack([np.arange(first, first + count + 1), np.full(count + 1, label)], axis=1).astype(dtype)
    never = np.zeros(count, bool)
    return {
        "obs": obs[:-1],
        "action": np.arange(first, first + count),
        "reward": np.full(count, float(label)),
        "next_obs": obs[1:],
        "terminated": never,
        "truncated": never,
    }


def filled(label, count=20, dtype=np.float32, changes=None, **options):
    buffer = rc.ReplayBuffer(1000, seed=label, **options)
    if count:
        buffer.extend(**{**steps(label, 0, count, dtype), **(changes or {})})
    return buffer


def queue(label, count, **options):
    limiter = rc.rate_limiters.Queue(1000)
    return filled(
        label, count, sampler=rc.selectors.Fifo(), max_times_sampled=1, rate_limiter=limiter, **options
    )


def assert_whole(data, labels=None):
    """Every column of a row is from one step of the source that the row names."""
    labels = data["source"] if labels is None else labels
    np.testing.assert_array_equal(data["reward"], labels)
    np.testing.assert_array_equal(data["obs"], np.stack([data["action"], labels], axis=1))
    np.testing.assert_array_equal(data["next_obs"], np.stack([data["action"] + 1, labels], axis=1))


class Remote:
    """Has only the methods of a buffer, so that a mix cannot read it natively."""

    def __init__(self, buffer):
        self.buffer, self.options = buffer, buffer.options
        self.sample, self.update_priorities = buffer.sample, buffer.update_priorities

    def __len__(self):
        return len(self.buffer)


either_path = pytest.mark.parametrize("wrap", [lambda buffer: buffer, Remote], ids=["native", "general"])
