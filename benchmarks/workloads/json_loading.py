"""Reading RLlib's JSON files, against RLlib's own reader, and at ten times the size."""

import base64
import json
import os
import pickle

import numpy as np

from benchmarks.harness import OURS, PEERS, Contender, Figure, Target, Workload, peak_bytes, seconds

EPISODE_STEPS = 200
# Each file's steps, steps on a line, observation shape, and whether observations are packed as by default.
FILES = {
    "packed vectors": (50_000, EPISODE_STEPS, (17,), True),
    "plain vectors": (20_000, EPISODE_STEPS, (17,), False),
    "one step a line": (10_000, 1, (17,), True),
    "packed images": (2_000, EPISODE_STEPS, (84, 84, 4), True),
}
CALLS = ("load", "read")  # One keeps the steps in memory, and the other streams them.
MEASURES = [f"{call} {name}" for call in CALLS for name in FILES]
LEAST = {"load packed images": 0.6}  # RLlib only lists its batches, where we copy every frame into a buffer.
LARGE = f"{OURS}, ten times the size"


def _episode(rng, number, shape):
    """The columns that a policy-gradient run records."""
    if len(shape) == 1:
        obs = rng.standard_normal((EPISODE_STEPS + 1, *shape), np.float32)
    else:  # Blocks of one shade, which compress about as game frames do.
        obs = rng.integers(0, 256, (EPISODE_STEPS + 1, 7, 7, 4), np.uint8).repeat(12, 1).repeat(12, 2)
    t = np.arange(EPISODE_STEPS)
    floats = ("rewards", "action_prob", "action_logp", "vf_preds")
    return {
        "obs": obs[:-1],
        "new_obs": obs[1:],
        "actions": rng.integers(0, 4, len(t)),
        **{name: rng.random(len(t), np.float32) for name in floats},
        "action_dist_inputs": rng.random((len(t), 4), np.float32),
        "terminateds": t == t[-1],
        "truncateds": t < 0,
        "infos": np.array([{}] * len(t)),
        "t": t,
        "eps_id": np.full(len(t), number),
        "agent_index": 0 * t,
        "unroll_id": np.full(len(t), number),
    }


def _write(context, name, factor=1):
    """Returns the file's path and steps."""
    import lz4.frame

    steps, line_steps, shape, is_packed = FILES[name]
    episodes = context.scaled(steps // EPISODE_STEPS) * factor
    rng, path = np.random.default_rng(0), context.scratch / f"{name}.json"
    with path.open("w") as file:
        for number in range(episodes):
            columns = _episode(rng, number, shape)
            for start in range(0, EPISODE_STEPS, line_steps):
                record = {key: column[start : start + line_steps] for key, column in columns.items()}
                for key in ("obs", "new_obs") if is_packed else ():
                    record[key] = base64.b64encode(lz4.frame.compress(pickle.dumps(record[key], 5))).decode()
                print(json.dumps({"type": "SampleBatch", **record}, default=np.ndarray.tolist), file=file)
    return str(path), episodes * EPISODE_STEPS


def _load(path):
    from replaycore import offline

    return len(offline.load(path, progress=False))


def _read(path):
    from replaycore import offline

    return sum(map(len, offline.read(path)))


def _rllib_batches(path):
    os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"  # The reader needs no cluster, so none may start.
    from ray.rllib.offline import JsonReader

    return JsonReader([path]).read_all_files()


def _rllib_load(path):
    return sum(map(len, list(_rllib_batches(path))))


def _rllib_read(path):
    return sum(map(len, _rllib_batches(path)))


def _microseconds_a_step(count_steps, path, steps):
    found = []
    elapsed = seconds(lambda: found.append(count_steps(path)))
    if found != [steps]:
        raise RuntimeError(f"{path} holds {steps} steps, but {found[0]} were read")
    return 1e6 * elapsed / steps


def _speed(calls):
    def run(context):
        files = {name: _write(context, name) for name in FILES}
        while True:
            yield {
                f"{call} {name}": _microseconds_a_step(count_steps, *file)
                for call, count_steps in zip(CALLS, calls, strict=True)
                for name, file in files.items()
            }

    return run


def _growth(factor):
    def run(context):
        _load(_write(context, "one step a line")[0])  # Imports are not part of the load.
        path, steps = _write(context, "packed vectors", factor)
        while True:
            start = peak_bytes(reset=True)
            time = _microseconds_a_step(_load, path, steps)
            yield {"time a step": time, "peak memory a step": (peak_bytes() - start) / steps}

    return run


WORKLOADS = [
    Workload(
        "json",
        "Reading RLlib JSON, time a step",
        dict.fromkeys(MEASURES, "µs"),
        [
            Contender(
                OURS, _speed([_load, _read]), "load fills a buffer", ["replaycore", "orjson", "pybase64"]
            ),
            Contender(
                "RLlib",
                _speed([_rllib_load, _rllib_read]),
                "JsonReader; load lists its batches",
                ["ray"],
                "rllib",
            ),
        ],
        [
            Target(f"{m}: RLlib / ours", Figure(m, PEERS), Figure(m), at_least=LEAST.get(m, 1))
            for m in MEASURES
        ],
        repeats=5,
    ),
    Workload(
        "json-growth",
        "Loading 50,000 and 500,000 steps of RLlib JSON with packed vectors",
        {"time a step": "µs", "peak memory a step": "B"},
        [
            Contender(OURS, _growth(1), packages=["replaycore"]),
            Contender(LARGE, _growth(10), packages=["replaycore"]),
        ],
        [
            Target(f"{measure}: large / small", Figure(measure, LARGE), Figure(measure), at_most=1.25)
            for measure in ("time a step", "peak memory a step")
        ],
        repeats=3,
        warm_allocator=False,
    ),
]
