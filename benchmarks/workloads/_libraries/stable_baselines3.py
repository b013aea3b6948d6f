import numpy as np
from gymnasium import spaces
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.save_util import load_from_pkl, save_to_pkl

from benchmarks.workloads._libraries._torch import TorchLibrary


def _space(value):
    if isinstance(value, int):
        return spaces.Discrete(18)
    return spaces.Box(0, 255, value.shape, value.dtype)


class Buffer(TorchLibrary):
    has_priorities = False

    def __init__(self, size, example, *, prioritised=False, optimize_memory_usage=False):
        self.buffer = ReplayBuffer(
            size,
            _space(example[0]),
            _space(example[1]),
            device="cpu",
            optimize_memory_usage=optimize_memory_usage,
            handle_timeout_termination=False,
        )
        self.add = self.buffer.add

    def native(self, step):
        obs, action, reward, next_obs, terminated, _ = step
        return obs[None], next_obs[None], np.array([action]), np.array([reward]), np.array([terminated]), [{}]

    def fill(self, source, count):
        # It has no way to add many steps at once, so write to its arrays.
        buffer, start = self.buffer, 0
        for obs, action, reward, next_obs, terminated, _ in source.blocks(count):
            rows = slice(start, start + len(obs))
            buffer.observations[rows, 0] = obs
            buffer.actions[rows, 0] = action.reshape(len(obs), -1)
            buffer.rewards[rows, 0] = reward
            buffer.dones[rows, 0] = terminated
            if not buffer.optimize_memory_usage:
                buffer.next_observations[rows, 0] = next_obs
            start = rows.stop
        buffer.full, buffer.pos = start == buffer.buffer_size, start % buffer.buffer_size

    def sampler(self, batch_size):
        return lambda: self.buffer.sample(batch_size)

    def save(self, path):
        save_to_pkl(f"{path}.pkl", self.buffer)  # What `save_replay_buffer` calls.

    def load(self, path):
        return load_from_pkl(f"{path}.pkl")
