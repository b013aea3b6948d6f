from tianshou.data import Batch, PrioritizedReplayBuffer, ReplayBuffer

from benchmarks.workloads._libraries import ALPHA, BETA, Library


class Buffer(Library):
    def __init__(self, size, example, *, prioritised=False, frames=False):
        self.prioritised, self.frames = prioritised, frames
        options = {}
        if frames:
            options = {"stack_num": len(example[0]), "save_only_last_obs": True, "ignore_obs_next": True}
        if prioritised:
            self.buffer = PrioritizedReplayBuffer(size, ALPHA, BETA, **options)
        else:
            self.buffer = ReplayBuffer(size, **options)
        self.add = self.buffer.add

    def native(self, step):
        names = ("obs", "act", "rew", "obs_next", "terminated", "truncated")
        return (Batch(dict(zip(names, step, strict=True))),)

    def fill(self, source, count):
        if self.frames:
            return super().fill(source, count)
        for obs, action, reward, next_obs, terminated, truncated in source.blocks(count):
            done = terminated | truncated
            self.buffer.update(
                ReplayBuffer.from_data(obs, action, reward, terminated, truncated, done, next_obs)
            )

    def sampler(self, batch_size):
        def learn(priorities):
            batch, rows = self.buffer.sample(batch_size)
            self.buffer.update_weight(rows, priorities)
            return batch

        return learn if self.prioritised else lambda: self.buffer.sample(batch_size)
