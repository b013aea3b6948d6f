import torch
from tensordict import TensorDict
from torchrl import data

from benchmarks.workloads._libraries import ALPHA, BETA, FIELDS
from benchmarks.workloads._libraries._torch import TorchLibrary


def _tensors(values):
    return {name: torch.as_tensor(value) for name, value in zip(FIELDS, values, strict=True)}


class Buffer(TorchLibrary):
    def __init__(self, size, example, *, prioritised=False, compressed_frames=False, dicts=False):
        self.prioritised, self.compressed_frames = prioritised, compressed_frames
        self._pack = (lambda tensors, _: tensors) if dicts else TensorDict
        sampler = data.PrioritizedSampler(size, ALPHA, BETA) if prioritised else data.RandomSampler()
        storage = data.CompressedListStorage(size) if compressed_frames else data.LazyTensorStorage(size)
        self.buffer = data.ReplayBuffer(storage=storage, sampler=sampler)
        self.add = self.buffer.add

    def native(self, step):
        if self.compressed_frames:  # Each entry costs it a tensor or more, so it is given the frame alone.
            return (torch.from_numpy(step[0][-1]),)
        return (self._pack(_tensors(step), []),)

    def fill(self, source, count):
        if self.compressed_frames:
            return super().fill(source, count)
        for block in source.blocks(count):
            self.buffer.extend(self._pack(_tensors(block), [len(block[0])]))

    def sampler(self, batch_size):
        def learn(priorities):
            batch, info = self.buffer.sample(batch_size, return_info=True)
            self.buffer.update_priority(info["index"], torch.from_numpy(priorities))
            return batch, info

        return learn if self.prioritised else lambda: self.buffer.sample(batch_size)
