"""Transitions through Reverb's trajectory writer and dataset. Reverb and replaycore run this same code."""

import numpy as np

from benchmarks.workloads._libraries import ALPHA, BETA, Library

TABLE = "transitions"


class Trajectories(Library):
    """A subclass sets `api`, the module, and has `batches(batch_size)`."""

    def __init__(self, size, example, *, prioritised=False, frames=False, port=None, serve=True, keep=None):
        """With `frames`, a step holds one frame and an item refers to five: its stack and the next."""
        api = self.api
        self.prioritised, self.frames, self.example = prioritised, frames, example
        self.span = len(example[0]) + 1 if frames else 2
        if serve:
            sampler = api.selectors.Prioritized(ALPHA) if prioritised else api.selectors.Uniform()
            table = api.Table(TABLE, sampler, api.selectors.Fifo(), size, api.rate_limiters.MinSize(1))
            self.server = api.Server([table], port=port)
            port = self.server.port
        self.client = api.Client(f"localhost:{port}")
        self.writer = self.client.trajectory_writer(num_keep_alive_refs=keep or self.span)
        self._samplers = {}

    def native(self, step):
        obs, action, reward, _, terminated, _ = step
        obs = obs[-1] if self.frames else obs
        return ({"obs": obs, "action": action, "reward": np.float32(reward), "terminated": terminated},)

    def add(self, step):
        writer = self.writer
        writer.append(step)
        if writer.episode_steps >= self.span:
            history = writer.history
            item = {
                "obs": history["obs"][-self.span :],
                "action": history["action"][-2],
                "reward": history["reward"][-2],
                "terminated": history["terminated"][-2],
            }
            writer.create_item(TABLE, 1.0, item)
        if step["terminated"]:
            writer.end_episode()

    def wait(self):
        self.writer.flush()

    def sampler(self, batch_size):
        if batch_size not in self._samplers:
            self._samplers[batch_size] = self.batches(batch_size).__next__
        sample = self._samplers[batch_size]

        def learn(priorities):
            info, data = sample()
            weights = info.probability**-BETA
            updates = dict(zip(info.key.tolist(), priorities.tolist(), strict=True))
            self.client.mutate_priorities(TABLE, updates)
            return data, weights / weights.max()

        return learn if self.prioritised else sample
