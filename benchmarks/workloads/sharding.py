"""Replay in a Ray actor: one shard of ours beside RLlib's prioritised buffer, each on a Ray of its own."""

import collections
import contextlib
import os
import tempfile
import time
from functools import partial

import numpy as np

from benchmarks.harness import OURS, Contender, Figure, Target, Workload, per_call
from benchmarks.workloads import _atari
from benchmarks.workloads._libraries import ALPHA, BETA, FIELDS
from benchmarks.workloads._vectors import Vectors, priorities

SAMPLE, ADD = "sample + weights + update", "add"
SHARD_BATCH, SHARD_STEP, SHARD_MESSAGE = "shard CPU per batch", "shard CPU per step", "shard CPU per message"
DURATION = 1.0
BATCHES_PER_CALL = 16  # our default, which the peer is offered too
STEPS_PER_CALL = 256


@contextlib.contextmanager
def _own_ray():
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder:
        os.environ.update(
            HOME=folder, RAY_TMPDIR=folder, RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"
        )
        os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112
        import ray

        ray.init("local", num_cpus=1, include_dashboard=False, object_store_memory=500 << 20)
        try:
            yield ray
        finally:
            ray.shutdown()


def _ours(context, data, frames):
    source, size, _, batch_size = data(context)
    with _own_ray() as ray:
        import replaycore as rc
        from replaycore.integrations.ray import ShardedReplayBuffer

        storage = {"obs": rc.UInt8(stack_axis=0)} if frames else None
        buffer = ShardedReplayBuffer(size, 1, sampler=rc.selectors.Prioritized(ALPHA), storage=storage)
        for block in source.blocks(size):
            buffer.extend(*block)
        buffer.flush()
        (shard,), steps = buffer._shards.actors, source.transitions()

        def learn(new_priorities):
            info, _ = buffer.sample(batch_size)
            info.weights(beta=BETA)
            buffer.update_priorities(info.key, new_priorities)

        def send_one(*step):
            buffer.add(*step)
            buffer.flush()

        def shard_cpu(call, inputs, count):
            """The actor's processor time for each call, Ray's own work included."""
            clock = partial(shard.__ray_call__.remote, lambda _: time.process_time())
            start = ray.get(clock())
            for _ in range(count):
                call(*next(inputs))
            buffer.flush()
            return 1e6 * (ray.get(clock()) - start) / count

        while True:
            yield {
                SAMPLE: per_call(learn, priorities(batch_size), duration=DURATION, finish=buffer.flush),
                ADD: per_call(buffer.add, steps, duration=DURATION, finish=buffer.flush),
                SHARD_BATCH: shard_cpu(learn, priorities(batch_size), 400),
                SHARD_STEP: shard_cpu(buffer.add, steps, 10_000),
                SHARD_MESSAGE: shard_cpu(send_one, steps, 50),
            }


def _rllib(context, data, frames):
    source, _, size, batch_size = data(context)
    with _own_ray() as ray:
        from ray.rllib.policy.sample_batch import SampleBatch
        from ray.rllib.utils.replay_buffers import PrioritizedReplayBuffer

        actor = ray.remote(PrioritizedReplayBuffer).remote(size, alpha=ALPHA)
        names = dict(
            zip(FIELDS, ("obs", "actions", "rewards", "new_obs", "terminateds", "truncateds"), strict=True)
        )
        sent, gathered, steps = collections.deque(), [], source.transitions()

        def send(reply):
            sent.append(reply)
            if len(sent) > 2:
                ray.get(sent.popleft())

        def send_steps(columns):
            send(actor.add.remote(SampleBatch(dict(zip(names.values(), columns, strict=True)))))

        def add(*step):
            gathered.append(step)
            if len(gathered) == STEPS_PER_CALL:
                finish_gathering()

        def finish_gathering():
            if gathered:
                send_steps([np.array(column) for column in zip(*gathered, strict=True)])
                gathered.clear()

        def finish():
            finish_gathering()
            ray.get([sent.popleft() for _ in range(len(sent))])

        def time_learning(batches):
            """With a call always in flight, and updates that nothing waits for."""
            ahead = [actor.sample.remote(batches * batch_size, BETA)]

            def learn(new_priorities):
                ahead.append(actor.sample.remote(batches * batch_size, BETA))
                batch = ray.get(ahead.pop(0))
                send(actor.update_priorities.remote(batch["batch_indexes"].tolist(), new_priorities.tolist()))

            return (
                per_call(learn, priorities(batches * batch_size), duration=DURATION, finish=finish) / batches
            )

        for block in source.blocks(size):
            send_steps(block)
        finish()
        while True:
            yield {
                SAMPLE: min(time_learning(1), time_learning(BATCHES_PER_CALL)),
                ADD: per_call(add, steps, duration=DURATION, finish=finish),
            }


def _vectors(context):
    """The source, our size, the peer's, and the batch size. A smaller buffer only helps the peer."""
    return Vectors(), context.scaled(1_000_000), context.scaled(50_000), 256


def _frames(context):
    recording = _atari.load(context, "ms_pacman")
    return recording, len(recording), context.scaled(5000), 32


def _workload(name, title, data, frames, prepare=None):
    options = {"data": data, "frames": frames}
    return Workload(
        name,
        title,
        dict.fromkeys([SAMPLE, ADD, SHARD_BATCH, SHARD_STEP, SHARD_MESSAGE], "µs"),
        [
            Contender(
                OURS, partial(_ours, **options), "one shard", ["replaycore", "ray"], loopback_only=True
            ),
            Contender(
                "RLlib",
                partial(_rllib, **options),
                f"`PrioritizedReplayBuffer`, a tenth the size or less; pipelined calls of "
                f"{STEPS_PER_CALL} steps, and of 1 or {BATCHES_PER_CALL} batches, whichever is faster",
                ["ray"],
                environment="rllib",
                loopback_only=True,
            ),
        ],
        [
            Target(f"{measure}: RLlib / ours", Figure(measure, "RLlib"), Figure(measure), at_least=3)
            for measure in (SAMPLE, ADD)
        ],
        repeats=5,
        prepare=prepare,
    )


WORKLOADS = [
    _workload("ray-vectors", "In a Ray actor, vectors, prioritised batches of 256", _vectors, False),
    _workload(
        "ray-atari",
        "In a Ray actor, Atari, prioritised batches of 32",
        _frames,
        True,
        partial(_atari.record, games=["ms_pacman"]),
    ),
]
