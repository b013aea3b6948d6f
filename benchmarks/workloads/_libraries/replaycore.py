import replaycore as rc

from benchmarks.workloads._libraries import ALPHA, BETA, Library
from benchmarks.workloads._libraries._trajectories import TABLE, Trajectories


class Buffer(Library):
    def __init__(
        self, size, example, *, prioritised=False, frames=False, compress=True, threads=1, **options
    ):
        if threads > 1:
            rc.set_num_threads(threads)
        self.prioritised = prioritised
        if frames:
            options["storage"] = {"obs": rc.UInt8(stack_axis=0, compress=compress)}
        sampler = rc.selectors.Prioritized(ALPHA) if prioritised else rc.selectors.Uniform()
        self.buffer = rc.ReplayBuffer(size, sampler=sampler, **options)
        self.add, self.extend = self.buffer.add, self.buffer.extend

    def fill(self, source, count):
        for block in source.blocks(count):
            self.buffer.extend(*block)

    def sampler(self, batch_size):
        return sampler(self.buffer, batch_size, self.prioritised)

    def save(self, path):
        self.buffer.save(path)

    def load(self, path):
        return rc.ReplayBuffer.load(path)


class Tables(Trajectories):
    api = rc

    def batches(self, batch_size):
        return iter(rc.TrajectoryDataset(self.client.server_address, TABLE).batch(batch_size))


def sampler(source, batch_size, prioritised):
    """`Library.sampler` for a buffer or a mix."""

    def learn(priorities):
        info, data = source.sample(batch_size)
        weights = info.weights(beta=BETA)
        source.update_priorities(info.key, priorities)
        return data, weights

    return learn if prioritised else lambda: source.sample(batch_size)
