"""What a ReplayBuffer should do, in plain Python, and a driver that holds a real one against it.

Every step's action is a number that no other step has, so a row says which item it claims to be.
"""

import dataclasses
import itertools
import math
from collections.abc import Mapping

import numpy as np
import pytest
import replaycore as rc
from replaycore.selectors import Fifo, Lifo, MaxHeap, MinHeap, Prioritized, Uniform

SELECTORS = [Uniform(), Prioritized(0.7), Fifo(), Lifo(), MaxHeap(), MinHeap()]


def flat(nest, path=()):
    """A nest's leaves by their paths."""
    if not isinstance(nest, (Mapping, tuple, list)):
        return {path: nest}
    pairs = nest.items() if isinstance(nest, Mapping) else enumerate(nest)
    return {key: leaf for name, part in pairs for key, leaf in flat(part, (*path, name)).items()}


def stack(nests):
    if isinstance(nests[0], dict):
        return {key: stack([nest[key] for nest in nests]) for key in nests[0]}
    return np.array(nests)


def assert_same(actual, expected):
    """Bit for bit, with the same structure, dtypes and shapes."""
    actual, expected = flat(actual), flat(expected)
    assert actual.keys() == expected.keys()
    for path, array in expected.items():
        assert (actual[path].dtype, actual[path].shape) == (array.dtype, array.shape), path
        assert actual[path].tobytes() == array.tobytes(), (path, actual[path], array)


def contents(buffer):
    """Every item, in order of action. It counts as no sample."""
    everything = next(buffer.epochs(len(buffer)))
    order = np.argsort(everything.data["action"].reshape(len(buffer), -1)[:, 0], kind="stable")

    def take(nest):
        if isinstance(nest, dict):
            return {key: take(part) for key, part in nest.items()}
        return tuple(map(take, nest)) if isinstance(nest, tuple) else nest[order]

    return rc.ReplaySample(rc.SampleInfo._make(map(take, everything.info)), take(everything.data))


@dataclasses.dataclass
class Item:
    number: int
    row: dict
    priority: float
    ranked_at: int
    times_sampled: int = 0


class Model:
    """`limits` is (samples_per_insert, min_size, min_diff, max_diff)."""

    def __init__(
        self,
        max_size,
        sampler=SELECTORS[0],
        remover=SELECTORS[2],
        n_step=1,
        gamma=0.99,
        sequence_length=None,
        period=None,
        max_times_sampled=0,
        limits=(1, 1, -math.inf, math.inf),
    ):
        self.max_size, self.sampler, self.remover, self.gamma = max_size, sampler, remover, gamma
        self.sequences, self.max_times_sampled = sequence_length is not None, max_times_sampled
        self.length, self.period = sequence_length or n_step, period or sequence_length or 1
        self.limits, self.clock = limits, itertools.count()
        self.clear()

    def clear(self):
        self.items, self.runs, self.default_priority = {}, {}, 1.0
        self.inserts = self.samples = 0

    def write(self, steps, ends=()):
        """Takes (stream, step, priority) triples, then ends streams. False if the rate limiter refuses."""
        runs = {stream: list(run) for stream, run in self.runs.items()}
        highest, made = self.default_priority, []
        for stream, step, priority in steps:
            if stream in runs and not self._continues(runs[stream][-1][0], step):
                made += self._last_windows(runs.pop(stream))
            run = runs.setdefault(stream, [])
            if priority is not None and len(run) % self.period == 0:
                highest = max(highest, priority)
            step = step | {"is_first": np.bool_(not run)}
            run.append((step, self.default_priority if priority is None else priority))
            if len(run) >= self.length and (len(run) - self.length) % self.period == 0:
                made.append(run[-self.length :])
            if step["terminated"] or step["truncated"]:
                made += self._last_windows(runs.pop(stream))
        for stream in sorted(set(ends) & set(runs)):
            made += self._last_windows(runs.pop(stream))

        ratio, min_size, _, max_diff = self.limits
        balance = (self.inserts + len(made)) * ratio - self.samples
        if made and len(self.items) + len(made) > min_size and balance > max_diff:
            return False
        self.runs, self.default_priority = runs, highest
        for window in made:
            self._insert(window)
        return True

    @staticmethod
    def _continues(last, step):
        pairs = zip(flat(last["next_obs"]).values(), flat(step["obs"]).values(), strict=True)
        return all(a.tobytes() == b.tobytes() for a, b in pairs)

    def _last_windows(self, run):
        """The windows that the end of a run cuts short."""
        starts = range(0, len(run), self.period)
        if self.sequences:
            starts = [start for start in starts if start + self.length >= len(run)][:1]
        return [run[start:] for start in starts if start + self.length > len(run)]

    def _insert(self, window):
        steps, number = [step for step, _ in window], int(window[0][0]["action"])
        row = self._sequence(steps) if self.sequences else self._transition(steps)
        self.items[number] = Item(number, row, window[0][1], next(self.clock))
        self.inserts += 1
        if len(self.items) > self.max_size and self.remover.is_deterministic:
            del self.items[self.pick(self.remover).number]

    def _transition(self, steps):
        row = {name: value for name, value in steps[0].items() if name != "is_first"}
        row |= {name: steps[-1][name] for name in ("next_obs", "terminated", "truncated")}
        row["reward"] = np.float32(sum(self.gamma**k * float(step["reward"]) for k, step in enumerate(steps)))
        row["discount"] = np.float32(0 if row["terminated"] else self.gamma ** len(steps))
        return flat(row)

    def _sequence(self, steps):
        row = flat(stack([step | {"mask": np.True_} for step in steps]))
        row[("discount",)] = np.where(row[("terminated",)], 0, self.gamma).astype(np.float32)
        padding = self.length - len(steps)
        return {
            path: np.concatenate([a, np.zeros((padding, *a.shape[1:]), a.dtype)]) for path, a in row.items()
        }

    def pick(self, selector):
        """What a deterministic selector picks."""
        items = list(self.items.values())
        if isinstance(selector, (Fifo, Lifo)):
            return items[0 if isinstance(selector, Fifo) else -1]
        sign = -1 if isinstance(selector, MaxHeap) else 1
        return min(items, key=lambda item: (sign * item.priority, item.ranked_at))

    def probability(self, item):
        if self.sampler.is_deterministic:
            return float(item is self.pick(self.sampler))
        exponent = getattr(self.sampler, "priority_exponent", 0)
        total = sum(other.priority**exponent for other in self.items.values())
        return item.priority**exponent / total if total else 1 / len(self.items)

    def can_sample(self, count):
        ratio, min_size, min_diff, _ = self.limits
        supply = sum(self.max_times_sampled - item.times_sampled for item in self.items.values())
        return (
            len(self.items) >= min_size
            and self.inserts * ratio - self.samples - count >= min_diff
            and (self.max_times_sampled == 0 or count <= supply)
        )

    def count_draw(self, item):
        self.samples += 1
        item.times_sampled += 1
        if item.times_sampled == self.max_times_sampled:
            del self.items[item.number]

    def update(self, numbers, priorities):
        found = [(self.items[n], p) for n, p in zip(numbers, priorities, strict=True) if n in self.items]
        for item, priority in found:
            item.priority, item.ranked_at = priority, next(self.clock)
            self.default_priority = max(self.default_priority, priority)
        return len(found)


class Vectors:
    """A kind of observation: how it is stored, starts, changes, and comes back."""

    storage = None

    def first(self, rng):
        return rng.standard_normal(3).astype(np.float32)

    def after(self, obs, rng):
        return self.first(rng)

    def sampled(self, obs):
        return obs


@dataclasses.dataclass
class Frames(Vectors):
    """`change` is the share of pixels that differ from frame to frame. A stack slides by `slide` frames."""

    shape: tuple = (9, 13)
    depth: int = 0
    axis: int = 0
    slide: int = 1
    change: float = 0.03
    bounds: tuple = ()
    compress: bool | str = True

    @property
    def storage(self):
        axis = self.axis if self.depth else None
        return {"obs": rc.UInt8(*self.bounds, stack_axis=axis, compress=self.compress)}

    def first(self, rng):
        frame = rng.integers(0, 256, self.shape, np.uint8)
        padding = [frame, np.zeros_like(frame)][rng.integers(2)]
        return self._value([*[padding] * (self.depth - 1), frame], rng)

    def after(self, obs, rng):
        if rng.random() < 0.03:  # Nothing obliges a stack to slide.
            return self.first(rng)
        levels = self._levels(obs)
        frames = list(np.moveaxis(levels, self.axis, 0)) if self.depth else [levels]
        for _ in range(self.slide):
            noise = rng.integers(0, 256, self.shape, np.uint8)
            frames = [*frames[1:], np.where(rng.random(self.shape) < self.change, noise, frames[-1])]
        return self._value(frames, rng)

    def sampled(self, obs):
        if not self.bounds:
            return obs
        low, high = self.bounds
        return (low + self._levels(obs) * ((high - low) / 255)).astype(np.float32)

    def _levels(self, obs):
        low, high = self.bounds or (0, 255)
        return np.rint((obs.astype(np.float64) - low) / (high - low) * 255).astype(np.uint8)

    def _value(self, frames, rng):
        levels = np.stack(frames, self.axis) if self.depth else frames[0]
        if not self.bounds:
            return levels
        low, high = self.bounds
        off_level = np.clip(levels + rng.uniform(-0.45, 0.45, levels.shape), 0, 255)
        return np.clip(low + off_level / 255 * (high - low), low, high)


class Nested(Vectors):
    """Two stacks and a vector. Often only one of them shows that an observation is new."""

    def __init__(self):
        self._parts = {
            "front": Frames(depth=3),
            "side": Frames((5, 8), 2, -1, change=0.5),
            "state": Vectors(),
        }
        self.storage = {"obs": {name: self._parts[name].storage["obs"] for name in ("front", "side")}}

    def first(self, rng):
        return {name: part.first(rng) for name, part in self._parts.items()}

    def after(self, obs, rng):
        return {
            name: part.after(obs[name], rng) if rng.random() < 0.6 else obs[name]
            for name, part in self._parts.items()
        }


class Driver:
    """Makes the same random calls of a buffer and a model, and asserts that they agree."""

    def __init__(self, seed, max_size, *, kind=None, streams=3, endings=0.08, buffer_options=None, **options):
        self.rng, self.kind = np.random.default_rng(seed), kind or Vectors()
        self.model = Model(max_size, **options)
        options.pop("limits", None)
        options |= buffer_options or {}
        self.buffer = rc.ReplayBuffer(max_size, storage=self.kind.storage, seed=seed, **options)
        self.streams, self.endings, self.numbers, self.latest = streams, endings, itertools.count(1), {}
        self.keys, self.draws, self.refusals, self.rows_checked = {}, [], 0, 0
        self.loses_items = not self.model.remover.is_deterministic or "max_bytes" in options

    def run(self, calls, clears=True):
        moves = [
            self.add,
            self.extend,
            self.add_batch,
            self.sample,
            self.update,
            self.end_episode,
            self.clear,
        ]
        shares = np.array([30, 12, 12, 25, 15, 3, 0.5 * clears])
        for choice in self.rng.choice(len(moves), calls, p=shares / shares.sum()):
            moves[choice]()
            if self.rng.random() < 0.05 or len(self.buffer) != len(self.model.items):
                self.check_contents()
            assert self.buffer.default_priority == self.model.default_priority
        self.check_contents()

    def add(self):
        stream, priority, before = self._stream(), self._priorities(None), dict(self.latest)
        step = self._step(stream)
        self._write(self.buffer.add, {**step, "stream": stream}, priority, [(stream, step, priority)], before)

    def extend(self):
        stream, before = self._stream(), dict(self.latest)
        steps = [self._step(stream) for _ in range(self.rng.integers(1, 12))]
        priorities = self._priorities(len(steps))
        written = [(stream, step, priorities and priorities[i]) for i, step in enumerate(steps)]
        self._write(self.buffer.extend, {**stack(steps), "stream": stream}, priorities, written, before)

    def add_batch(self):
        before, priorities = dict(self.latest), self._priorities(self.streams)
        steps = [self._step(stream) for stream in range(self.streams)]
        mask = self.rng.random(self.streams) < 0.7 if self.rng.random() < 0.5 else None
        kept = [i for i in range(self.streams) if mask is None or mask[i]]
        self.latest = before | {i: self.latest[i] for i in kept}
        written = [(i, steps[i], priorities and priorities[i]) for i in kept]
        self._write(self.buffer.add_batch, {**stack(steps), "mask": mask}, priorities, written, before)

    def end_episode(self):
        stream = self._stream() if self.rng.random() < 0.7 else None
        if self.model.write([], range(self.streams) if stream is None else [stream]):
            self.buffer.end_episode(stream)
        else:
            self._refused(self.buffer.end_episode, stream)

    def clear(self):
        self.buffer.clear()
        self.model.clear()

    def sample(self):
        count = int(self.rng.integers(1, 7))
        if not self.model.can_sample(count):
            return self._refused(self.buffer.sample, count)
        info, data = self.buffer.sample(count)
        items = []
        for i, number in enumerate(data["action"].reshape(count, -1)[:, 0].tolist()):
            items.append(self.model.items[number])
            assert 0 < info.probability[i] == pytest.approx(self.model.probability(items[-1]), rel=1e-5)
            assert info.table_size[i] == len(self.model.items)
            self.model.count_draw(items[-1])
            assert info.times_sampled[i] == items[-1].times_sampled
        self._check_rows(info, data, items)
        self.draws.append((info[1:], data))

    def update(self):
        """With keys of items that have gone, and keys that repeat."""
        known = list(self.keys)[-2 * self.model.max_size :]
        numbers = self.rng.choice(known, self.rng.integers(1, 9)).tolist() if known else []
        priorities = [self._priority() for _ in numbers]
        keys = np.array([self.keys[number] for number in numbers], np.uint64)
        assert self.buffer.update_priorities(keys, np.array(priorities)) == self.model.update(
            numbers, priorities
        )

    def check_contents(self):
        if len(self.buffer) == 0:
            assert not self.model.items
            return
        info, data = contents(self.buffer)
        numbers = data["action"].reshape(len(info.key), -1)[:, 0].tolist()
        if self.loses_items:
            self._follow_evictions(numbers)
        assert numbers == sorted(self.model.items)
        items = [self.model.items[number] for number in numbers]
        assert info.times_sampled.tolist() == [item.times_sampled for item in items]
        self._check_rows(info, data, items)

    def _follow_evictions(self, numbers):
        """The model cannot know which items chance removes, or how many max_bytes does."""
        if not self.model.remover.is_deterministic:
            assert len(numbers) == min(len(self.model.items), self.model.max_size)
            self.model.items = {n: item for n, item in self.model.items.items() if n in numbers}
        while len(self.model.items) > len(numbers):
            del self.model.items[self.model.pick(self.model.remover).number]

    def _check_rows(self, info, data, items):
        data = flat(data)
        expected = {path: np.array([item.row[path] for item in items]) for path in items[0].row}
        for path in [("reward",), ("discount",)] if self.model.length > 1 else []:
            np.testing.assert_allclose(data[path], expected[path], rtol=1e-6, atol=1e-6)
            expected[path] = data[path].astype(np.float32)
        assert_same(data, expected)
        assert info.priority.tolist() == [item.priority for item in items]
        for item, key in zip(items, info.key.tolist(), strict=True):
            assert self.keys.setdefault(item.number, key) == key
        assert len(set(self.keys.values())) == len(self.keys), "a key was used twice"
        self.rows_checked += len(items)

    def _write(self, method, arguments, priority, written, latest_before):
        def stored(step):
            return step | {name: self.kind.sampled(step[name]) for name in ("obs", "next_obs")}

        if self.model.write([(stream, stored(step), given) for stream, step, given in written]):
            method(**arguments, priority=priority)
        else:
            self._refused(method, **arguments, priority=priority)
            self.latest = latest_before

    def _refused(self, method, *arguments, **options):
        with pytest.raises((rc.DeadlineExceededError, ValueError), match="rate limiter|could never"):
            method(*arguments, **options, timeout=0)
        self.refusals += 1

    def _stream(self):
        return int(self.rng.integers(self.streams))

    def _priority(self):
        """Ties and zeros are common."""
        return float(self.rng.integers(4) if self.rng.random() < 0.5 else self.rng.uniform(0, 9))

    def _priorities(self, count):
        if self.rng.random() < 0.4:
            return None
        return self._priority() if count is None else [self._priority() for _ in range(count)]

    def _step(self, stream):
        rng, obs = self.rng, self.latest.get(stream)
        if obs is None:
            obs = self.kind.first(rng)
        elif rng.random() < self.endings / 2:  # A break, which no flag announces.
            obs = self.kind.after(obs, rng)
        terminated, truncated = rng.random(2) < self.endings / 2
        next_obs, number = self.kind.after(obs, rng), next(self.numbers)
        # An episode may also start from the very observation that the last one ended on.
        self.latest[stream] = None if (terminated or truncated) and rng.random() < 0.7 else next_obs
        return {
            "obs": obs,
            "action": np.int64(number),
            "reward": np.float32(rng.standard_normal()),
            "next_obs": next_obs,
            "terminated": terminated,
            "truncated": truncated,
            "extras": {"value": rng.random(2).astype(np.float16)},
        }
