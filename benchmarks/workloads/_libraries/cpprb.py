import cpprb
import numpy as np

from benchmarks.workloads._libraries import ALPHA, BETA, Library


class Buffer(Library):
    def __init__(self, size, example, *, prioritised=False, frames=False, shared=False):
        self.prioritised, self.frames = prioritised, frames
        obs, action = self.native(example)[0], np.asarray(example[1])
        fields = {
            "obs": {"shape": obs.shape, "dtype": obs.dtype},
            "act": {"shape": action.shape or 1, "dtype": action.dtype},
            "rew": {},
            "done": {},
        }
        options = {"alpha": ALPHA} if prioritised else {}
        if frames:
            options["stack_compress"] = "obs"
        if shared:  # Its multi-process buffers lack `next_of`, which is smaller and as fast or faster.
            fields["next_obs"] = fields["obs"]
        else:
            options["next_of"] = "obs"
        kind = getattr(cpprb, f"{'MP' * shared}{'Prioritized' * prioritised}ReplayBuffer")
        self.empty = lambda: kind(size, fields, **options)
        self.buffer = self.empty()

    def native(self, step):
        obs, action, reward, next_obs, terminated, truncated = step
        if self.frames:  # `stack_compress` wants the stack on the last axis.
            obs, next_obs = (np.stack(tuple(stack), axis=-1) for stack in (obs, next_obs))
        return obs, action, reward, next_obs, terminated, truncated

    def add(self, obs, action, reward, next_obs, terminated, truncated):
        self.buffer.add(obs=obs, act=action, rew=reward, next_obs=next_obs, done=terminated)
        if terminated or truncated:
            self.buffer.on_episode_end()

    def fill(self, source, count):
        if self.frames:
            return super().fill(source, count)
        for block in source.blocks(count):
            self.extend(*block)

    def extend(self, obs, action, reward, next_obs, terminated, truncated):
        self.buffer.add(obs=obs, act=action, rew=reward, next_obs=next_obs, done=terminated)

    def sampler(self, batch_size):
        def learn(priorities):
            batch = self.buffer.sample(batch_size, BETA)
            self.buffer.update_priorities(batch["indexes"], priorities)
            return batch

        return learn if self.prioritised else lambda: self.buffer.sample(batch_size)

    def save(self, path):
        self.buffer.save_transitions(f"{path}.npz", safe=not self.frames)

    def load(self, path):
        buffer = self.empty()
        buffer.load_transitions(f"{path}.npz")
        return buffer
