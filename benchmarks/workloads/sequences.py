"""W3: windows of consecutive steps, as world models and recurrent agents read them."""

from functools import partial

import numpy as np

from benchmarks.harness import OURS, PEERS, Contender, Figure, Target, Workload, per_call
from benchmarks.workloads._floors import Copies, floor
from benchmarks.workloads._libraries import contender
from benchmarks.workloads._vectors import ACTION, Vectors

STEPS, EPISODE, BATCH, LENGTH = 100_000, 1024, 16, 64
IMAGE = (64, 64, 3)
IMAGE_BYTES = int(np.prod(IMAGE))
SAMPLE, ADD_AND_SAMPLE = "sample", "add + sample"


def _episode_count(context):
    return -(-context.scaled(STEPS) // EPISODE)


def _episodes(context):
    """Yields episodes as dicts of columns, each with its final observation."""
    rng = np.random.default_rng(0)
    for _ in range(_episode_count(context)):
        images = rng.bit_generator.random_raw((EPISODE + 1) * IMAGE_BYTES // 8)
        obs = images.view(np.uint8).reshape(-1, *IMAGE)
        columns = {
            "obs": obs[:-1],
            "action": rng.random((EPISODE, ACTION), np.float32),
            "reward": rng.random(EPISODE, np.float32),
            "done": np.arange(EPISODE) == EPISODE - 1,
        }
        yield columns, obs[1:]


def _columns(context):
    episodes = [columns for columns, _ in _episodes(context)]
    return {name: np.concatenate([episode[name] for episode in episodes]) for name in episodes[0]}


def _windows(columns):
    return {name: values.reshape(-1, LENGTH, *values.shape[1:]) for name, values in columns.items()}


def _filled(context, size, **options):
    import replaycore as rc

    buffer = rc.ReplayBuffer(_episode_count(context) * size, **options)
    for columns, next_obs in _episodes(context):
        obs, action, reward, done = columns.values()
        buffer.extend(obs, action, reward, next_obs, done, np.zeros_like(done))
    return buffer


def _ours(context):
    buffer = _filled(context, EPISODE - LENGTH + 1, sequence_length=LENGTH, period=1)
    return lambda: buffer.sample(BATCH)


def _our_view(context, threads=1):
    import replaycore as rc

    rc.set_num_threads(threads)
    reads = dict.fromkeys(["obs", "action", "reward", "terminated"], range(LENGTH))
    view = _filled(context, EPISODE).view(reads, edge="fit")
    return lambda: view.sample(BATCH)


def _numpy(context):
    columns, rng = _columns(context), np.random.default_rng(0)
    starts = np.flatnonzero(np.arange(len(columns["done"])) % EPISODE <= EPISODE - LENGTH)

    def sample():
        rows = starts[rng.integers(len(starts), size=(BATCH, 1))] + np.arange(LENGTH)
        return {name: values.take(rows, axis=0) for name, values in columns.items()}

    return sample


def _cpprb(context):
    import cpprb

    windows = _windows(_columns(context))
    fields = {name: {"shape": values.shape[1:], "dtype": values.dtype} for name, values in windows.items()}
    buffer = cpprb.ReplayBuffer(len(windows["obs"]), fields)
    buffer.add(**windows)
    return lambda: buffer.sample(BATCH)


def _tianshou(context):
    from tianshou.data import ReplayBuffer

    obs, action, reward, done = _windows(_columns(context)).values()
    buffer = ReplayBuffer.from_data(obs, action, reward, done, done, done, np.zeros(len(obs), np.uint8))
    return lambda: buffer.sample(BATCH)


def _stable_baselines3(context):
    from gymnasium import spaces
    from stable_baselines3.common.buffers import ReplayBuffer

    # Every row has two observations, so each holds half of a window.
    windows = _windows(_columns(context))
    half = spaces.Box(0, 255, (LENGTH // 2, *IMAGE), np.uint8)
    buffer = ReplayBuffer(len(windows["obs"]), half, spaces.Box(0, 1, (LENGTH * ACTION,)), device="cpu")
    for obs, action in zip(windows["obs"], windows["action"], strict=True):
        buffer.add(*np.split(obs, 2), action, np.zeros(1), np.zeros(1), [{}])
    return lambda: buffer.sample(BATCH)


def _torchrl(context):
    from tensordict import TensorDict
    from torchrl import data

    sampler = data.SliceSampler(slice_len=LENGTH, end_key="done", truncated_key=None, cache_values=True)
    storage = data.LazyTensorStorage(_episode_count(context) * EPISODE)
    buffer = data.ReplayBuffer(storage=storage, sampler=sampler, batch_size=BATCH * LENGTH)
    for columns, _ in _episodes(context):
        buffer.extend(TensorDict(columns, [EPISODE]))
    return buffer.sample


def _flashbax(context):
    import flashbax
    import jax

    buffer = flashbax.make_trajectory_buffer(
        add_batch_size=1,
        sample_batch_size=BATCH,
        sample_sequence_length=LENGTH,
        period=1,
        min_length_time_axis=LENGTH,
        max_length_time_axis=_episode_count(context) * EPISODE,
    )
    state = jax.jit(buffer.init)(jax.tree.map(lambda x: x[0], next(_episodes(context))[0]))
    add = jax.jit(buffer.add, donate_argnums=0)
    for columns, _ in _episodes(context):
        state = add(state, jax.tree.map(lambda x: x[None], columns))
    draw = jax.jit(lambda state, seed: buffer.sample(state, jax.random.key(seed)))
    rng = np.random.default_rng(0)
    return lambda: jax.block_until_ready(draw(state, rng.integers(2**31)))


def _sample(context, library, make):
    sample = make(context)
    while True:
        yield {SAMPLE: library.time_batches(sample)}


def _add_and_sample(context, library, size):
    buffer = library.full(Vectors(), size, sequence_length=4, period=1).buffer
    steps = Vectors(1).transitions()

    def add_and_sample(*step):
        buffer.add(*step)
        buffer.sample(256)

    while True:
        yield {ADD_AND_SAMPLE: per_call(add_and_sample, steps)}


_VIEW = f"{OURS}, view"
_WHOLE = "stores whole windows, so they start only at every 64th step"
_OBS_BYTES = BATCH * LENGTH * IMAGE_BYTES
_floor = partial(floor, measure=SAMPLE, store_bytes=STEPS * IMAGE_BYTES)

WORKLOADS = [
    Workload(
        "w3",
        "Sequences, 100,000 steps of 64 x 64 x 3 images, 16 windows of 64",
        {SAMPLE: "µs"},
        [
            contender(OURS, _sample, "`sequence_length=64, period=1`", make=_ours),
            contender(_VIEW, _sample, "just what the peers return, with no `next_obs`", make=_our_view),
            contender(f"{_VIEW}, 2 threads", _sample, make=partial(_our_view, threads=2)),
            contender("numpy", _sample, "`take` from precomputed starts", make=_numpy),
            contender("cpprb", _sample, _WHOLE, make=_cpprb),
            contender("Tianshou", _sample, _WHOLE, make=_tianshou),
            contender("Stable-Baselines3", _sample, _WHOLE, make=_stable_baselines3),
            contender("TorchRL", _sample, "`SliceSampler(cache_values=True)`", make=_torchrl),
            contender("Flashbax", _sample, "CPU, jitted; windows may cross episodes", make=_flashbax),
            Contender(
                "memcpy",
                _floor(Copies.from_store, batch_bytes=2 * _OBS_BYTES),
                "our images, `obs` and `next_obs`, from a random place in a store of the same size",
                peer=False,
            ),
            Contender(
                "memcpy, obs only",
                _floor(Copies.from_store, batch_bytes=_OBS_BYTES),
                "half of that, which is all that the peers return",
                peer=False,
            ),
        ],
        [
            Target("ours / memcpy", Figure(SAMPLE), Figure(SAMPLE, "memcpy"), at_most=1.5),
            Target("ours / memcpy, obs only", Figure(SAMPLE), Figure(SAMPLE, "memcpy, obs only")),
            Target("best peer / ours", Figure(SAMPLE, PEERS), Figure(SAMPLE)),
            Target("best peer / our view", Figure(SAMPLE, PEERS), Figure(SAMPLE, _VIEW), at_least=1),
        ],
    ),
    Workload(
        "w3-growth",
        "Sequences, one add and then 256 windows of 4 vector steps, in a small and a large buffer",
        {ADD_AND_SAMPLE: "µs"},
        [contender(f"{OURS}, {size:,} steps", _add_and_sample, size=size) for size in (10_000, 1_000_000)],
        [
            Target(
                "large / small",
                Figure(ADD_AND_SAMPLE, f"{OURS}, 1,000,000 steps"),
                Figure(ADD_AND_SAMPLE, f"{OURS}, 10,000 steps"),
                at_most=5,
            )
        ],
    ),
]
