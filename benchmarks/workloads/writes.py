"""W8: many steps in one call, from parallel environments or from one."""

import itertools
from functools import partial

import numpy as np

from benchmarks.harness import OURS, Contender, Figure, Target, Workload, per_call
from benchmarks.workloads._libraries import contender

SIZE, OBS, ACTION, EPISODE = 1_000_000, 64, 20, 1000
ENVIRONMENTS = (128, 1024, 4096)
EXTEND, RUN = "extend", 1000
BY_ENVIRONMENT, BY_TIME = "numpy, [env, time]", "numpy, [time, env]"


def _batches(environments):
    """Yields one step of each environment without end, in new arrays. Episodes end at different times."""
    rng = np.random.default_rng(0)
    pool = rng.random((7, environments, OBS + ACTION + 1), np.float32)
    obs, ages = pool[-1, :, :OBS].copy(), rng.integers(EPISODE, size=environments)
    for values in itertools.cycle(pool):
        next_obs, action, reward = values[:, :OBS].copy(), values[:, OBS:-1].copy(), values[:, -1].copy()
        ages = (ages + 1) % EPISODE
        yield obs, action, reward, next_obs, ages == 0, np.zeros(environments, bool)
        obs = next_obs


def _ours(size, environments, threads=1):
    import replaycore as rc

    rc.set_num_threads(threads)
    return rc.ReplayBuffer(size, n_step=3).add_batch


def _ring(size, environments, by_time):
    length, times = size // environments, itertools.count()
    shape = (length, environments) if by_time else (environments, length)
    columns = [np.zeros((*shape, *values.shape[1:]), values.dtype) for values in next(_batches(environments))]

    def add(*batch):
        time = next(times) % length
        where = time if by_time else (slice(None), time)
        for column, values in zip(columns, batch, strict=True):
            column[where] = values

    return add


def _add_batch(context, make):
    size, adders = max(context.scaled(SIZE), 4 * max(ENVIRONMENTS)), {}
    for environments in ENVIRONMENTS:
        add, batches = adders[f"{environments:,}"] = make(size, environments), _batches(environments)
        for batch in itertools.islice(batches, 2 * size // environments):
            add(*batch)
    while True:
        yield {name: per_call(add, batches, max_block=1) for name, (add, batches) in adders.items()}


def _runs():
    """W6's steps: episodes of 500, with 39 observations and 4 actions."""
    rng, ends = np.random.default_rng(0), np.arange(RUN) % 500 == 499
    pool = rng.random((7, RUN + 1, 39 + 4 + 1), np.float32)
    for values in itertools.cycle(pool):
        obs = values[:, :39].copy()
        yield (
            obs[:-1],
            values[1:, 39:-1].copy(),
            values[1:, -1].copy(),
            obs[1:].copy(),
            ends,
            np.zeros(RUN, bool),
        )


def _extend(context, library):
    size, runs = context.scaled(SIZE), _runs()
    buffer = library(size, tuple(column[0] for column in next(runs)))
    for run in itertools.islice(runs, 2 * size // RUN):
        buffer.extend(*run)
    while True:
        yield {EXTEND: per_call(buffer.extend, runs, max_block=1)}


_MEASURES = [f"{environments:,}" for environments in ENVIRONMENTS]
_RING = "a bare ring with `next_obs`, which leaves n-step windows to the sampler"

WORKLOADS = [
    Workload(
        "w8",
        "One step of each of many environments, into a full buffer of 1,000,000 three-step transitions",
        dict.fromkeys(_MEASURES, "µs"),
        [
            Contender(OURS, partial(_add_batch, make=_ours), packages=[OURS]),
            Contender(f"{OURS}, 2 threads", partial(_add_batch, make=partial(_ours, threads=2))),
            Contender(BY_ENVIRONMENT, partial(_add_batch, make=partial(_ring, by_time=False)), _RING),
            Contender(BY_TIME, partial(_add_batch, make=partial(_ring, by_time=True)), _RING),
        ],
        [
            Target(f"{measure}: {ring} / ours", Figure(measure, ring), Figure(measure), at_least=least)
            for ring, least in ((BY_ENVIRONMENT, 1), (BY_TIME, 0.5))
            for measure in _MEASURES
        ],
    ),
    Workload(
        "w8-extend",
        "1,000 consecutive steps, into a full buffer of 1,000,000",
        {EXTEND: "µs"},
        [contender(OURS, _extend), contender("cpprb", _extend, "`next_of`"), contender("numpy", _extend)],
        [
            Target("cpprb / ours", Figure(EXTEND, "cpprb"), Figure(EXTEND), at_least=2.5),
            Target("numpy / ours", Figure(EXTEND, "numpy"), Figure(EXTEND)),
        ],
    ),
]
