"""Checks steps and updates in the process that makes them, and routes them to the shards' lanes."""

import itertools
import math
import secrets
import threading
from typing import Any

import numpy as np
import optree

import replaycore as rc
from replaycore.integrations.ray import _registry
from replaycore.integrations.ray._config import Config, integer
from replaycore.integrations.ray._lane import Applied, Lane, new_staging
from replaycore.integrations.ray._rows import KEY_BITS, STEP_FIELDS, Rows
from replaycore.integrations.ray._shards import Deadline, Shards

_STREAM_BITS = 32


class _Thread(threading.local):
    """A thread's streams, and the shard of each that is within an episode."""

    numbers = itertools.count()

    def __init__(self) -> None:
        self.first_stream = next(self.numbers) << _STREAM_BITS
        self.homes: dict[int, int] = {}


class Writer:
    """A stream stays on one shard for an episode, and then moves on, so that any writers fill all shards."""

    def __init__(self, shards: Shards, config: Config) -> None:
        self._shards, self._config = shards, config
        # Updates have lanes of their own, or a learner would queue behind steps that wait for its sampling.
        self._lanes: dict[tuple[int, bool], Lane] = {}
        self._thread = _Thread()
        self._turns = itertools.count(secrets.randbelow(config.num_shards))
        self._signature: Any = None
        self._checker = self._new_checker()

    def write(
        self, operation: str, step: tuple[Any, ...], priority: Any, extras: Any, stream: Any, seconds: float
    ) -> None:
        """`operation` is "add" or "extend"."""
        if type(stream) is not int or not 0 <= stream < 2**_STREAM_BITS:
            stream = integer(f"{operation}: stream", stream, 0, 2**_STREAM_BITS - 1)
        if self._signature is None or priority is not None:
            self._check(operation, step, priority=priority, extras=extras)
        thread = self._thread
        while True:
            shard = thread.homes.get(stream)
            if shard is None or shard in self._shards.down:
                shard = self._assign([stream], Deadline(operation, seconds))[0]
            lane = self._lane(shard, for_steps=True)
            with lane.changed:
                lane.make_room(operation, seconds)
                if shard in self._shards.down:
                    continue
                getattr(lane.staging, operation)(*step, priority=priority, extras=extras, stream=stream)
                count = 1 if operation == "add" else len(step[2])
                lane.note_steps([thread.first_stream + stream] * count, priority is not None)
                break
        if (step[4] or step[5]) if operation == "add" else count and (step[4][-1] or step[5][-1]):
            del thread.homes[stream]

    def extend(self, step: tuple[Any, ...], priority: Any, extras: Any, stream: Any, seconds: float) -> None:
        """Divides several episodes among the shards, since together they may be more than one can hold."""
        if self._config.num_shards == 1 or not _spans_episodes(step):
            return self.write("extend", step, priority, extras, stream, seconds)
        self._check("extend", step, priority=priority, extras=extras)
        staging = new_staging(self._config, self._signature)
        staging.extend(*step, priority=priority, extras=extras)
        rows = Rows.of(whole := staging.sample(len(staging)))
        ends = np.append(np.flatnonzero(whole.data["terminated"] | whole.data["truncated"]) + 1, rows.size)
        even = np.linspace(0, rows.size, self._config.num_shards + 1)[1:]
        for start, stop in itertools.pairwise([0, *np.unique(ends[np.searchsorted(ends, even)]).tolist()]):
            info, data = rows.cut(start, stop).sample()
            part, priorities = (
                tuple(data[name] for name in STEP_FIELDS),
                None if priority is None else info.priority,
            )
            self.write("extend", part, priorities, data.get("extras"), stream, seconds)
            seconds = math.inf  # A timeout must not leave half of the call stored.

    def add_batch(self, step: tuple[Any, ...], priority: Any, extras: Any, mask: Any, seconds: float) -> None:
        self._check("add_batch", step, priority=priority, extras=extras, mask=mask)
        thread, count = self._thread, len(step[2])
        kept = np.ones(count, bool) if mask is None else np.asarray(mask).astype(bool)
        homes = np.fromiter(map(thread.homes.get, range(count), itertools.repeat(-1)), np.intp, count)
        homeless = np.flatnonzero(kept & np.isin(homes, [-1, *self._shards.down]))
        if len(homeless):
            homes[homeless] = self._assign(homeless.tolist(), Deadline("add_batch", seconds))
        lanes = {shard: self._lane(shard, for_steps=True) for shard in np.unique(homes[kept]).tolist()}
        self._make_room(lanes, Deadline("add_batch", seconds))
        for shard, lane in lanes.items():
            rows = kept & (homes == shard)
            with lane.changed:
                lane.staging.add_batch(*step, priority=priority, extras=extras, mask=rows)
                lane.note_steps((thread.first_stream + np.flatnonzero(rows)).tolist(), priority is not None)
        for stream in np.flatnonzero(kept & np.logical_or(np.asarray(step[4]), np.asarray(step[5]))).tolist():
            del thread.homes[stream]

    def end_episode(self, stream: int | None) -> None:
        thread = self._thread
        only = None if stream is None else integer("end_episode: stream", stream, 0, 2**_STREAM_BITS - 1)
        for each in [each for each in thread.homes if only in (None, each)]:
            lane = self._lane(thread.homes.pop(each), for_steps=True)
            with lane.changed:
                lane.note_episode_end(thread.first_stream + each)

    def update(self, keys: Any, priorities: Any, deadline: Deadline) -> Applied:
        self._checker.update_priorities(keys, priorities)
        keys = np.array(keys, np.uint64).ravel()
        priorities = np.broadcast_to(np.asarray(priorities, np.float64).ravel(), keys.shape)
        tags, applied = keys >> np.uint64(KEY_BITS), Applied()
        counts = np.bincount(tags.astype(np.intp), minlength=self._config.num_shards)
        live = self._shards.await_live(deadline)
        lanes = {shard: self._lane(shard) for shard in live if counts[shard]}
        self._make_room(lanes, deadline)
        for shard, lane in lanes.items():
            rows = tags == shard
            with lane.changed:
                lane.note_update(keys[rows], priorities[rows], applied)
        return applied

    def flush(self, deadline: Deadline) -> None:
        lanes = list(self._lanes.values())
        for lane in lanes:
            lane.hurry()
        for lane in lanes:
            lane.drain(deadline)

    def discard(self) -> None:
        for lane in list(self._lanes.values()):
            lane.discard()

    def check_priority(self, priority: float) -> float:
        checker = self._new_checker()
        checker.default_priority = priority
        return checker.default_priority

    def _new_checker(self, signature: Any = None) -> rc.ReplayBuffer:
        """A buffer of one item, which refuses what a shard would."""
        options = {name: self._config.options[name] for name in ("sampler", "remover", "storage")}
        return rc.ReplayBuffer(1, signature=signature, **options)

    def _check(self, operation: str, step: tuple[Any, ...], **options: Any) -> None:
        """The first step that any handle adds fixes the fields for all."""
        if self._signature is None:
            _registry.check_cluster(operation)
            key = f"{self._config.token}/signature"
            if _registry.get(key) is None:
                trial = self._new_checker()
                getattr(trial, operation)(*step, **options)
                _registry.put(key, trial.signature, overwrite=False)
            signature = _registry.get(key)
            self._checker, self._signature = self._new_checker(signature), signature
        getattr(self._checker, operation)(*step, **options)

    def _assign(self, streams: list[int], deadline: Deadline) -> list[int]:
        live = self._shards.await_live(deadline)
        homes = [live[next(self._turns) % len(live)] for _ in streams]
        self._thread.homes.update(zip(streams, homes, strict=True))
        return homes

    def _lane(self, shard: int, for_steps: bool = False) -> Lane:
        lane = self._lanes.get((shard, for_steps)) or self._lanes.setdefault(
            (shard, for_steps), Lane(self._shards, shard, self._config)
        )
        if for_steps and lane.staging is None:
            specs: list[Any] = optree.tree_leaves(self._signature)
            with lane.changed:
                if lane.staging is None:
                    lane.prepare(self._signature, sum(math.prod(s.shape) * s.dtype.itemsize for s in specs))
        return lane

    @staticmethod
    def _make_room(lanes: dict[int, Lane], deadline: Deadline) -> None:
        """In all of them before any is written, so that a timeout changes nothing."""
        for lane in lanes.values():
            with lane.changed:
                lane.make_room(deadline.operation, deadline.seconds)


def _spans_episodes(step: tuple[Any, ...]) -> bool:
    try:
        return bool(np.logical_or(np.asarray(step[4]), np.asarray(step[5]))[:-1].any())
    except (TypeError, ValueError, IndexError):
        return False  # The buffer will say what is wrong.
