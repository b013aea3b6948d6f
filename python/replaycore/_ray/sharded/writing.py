"""Checks steps and updates in the process that makes them, and routes them to the shards' lanes."""

import itertools
import math
import secrets
import threading
from typing import Any

import numpy as np

from replaycore._base import arrays, checks, core, nests
from replaycore._base.deadline import Deadline
from replaycore._buffer import ReplayBuffer, Write
from replaycore._ray.link import running_ray
from replaycore._ray.sharded import registry
from replaycore._ray.sharded.config import Config
from replaycore._ray.sharded.lane import Applied, Lane, new_staging
from replaycore._ray.sharded.rows import as_write, write_to
from replaycore._ray.sharded.shards import Shards
from replaycore._schema.steps import count_rows, infer_reward

_STREAM_BITS = 32
_BOOLEANS = (bool, np.bool_)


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

    def write(self, operation: str, write: Write) -> None:
        seconds = checks.seconds(f"{operation}: timeout", write.timeout)
        if operation == "add_batch":
            self._add_batch(write, seconds)
        elif operation == "add":
            self._continue_stream(operation, write, write.stream_or_mask, seconds)
        else:
            self._extend(write, seconds)

    def add_if_usual(self, step: tuple[Any, ...], extras: Any, stream: Any) -> bool:
        """A short way for a step in the middle of an episode, whose lane has room."""
        thread, terminated, truncated = self._thread, step[4], step[5]
        if type(terminated) not in _BOOLEANS or type(truncated) not in _BOOLEANS or terminated or truncated:
            return False
        shard = thread.homes.get(stream, -1) if type(stream) is int else -1
        if (lane := self._lanes.get((shard, True))) is None:
            return False
        with lane.changed:
            if lane.staging is None or lane.must_wait() or shard in self._shards.down:
                return False
            lane.staging.add(*step, extras=extras, stream=stream)
            lane.note_steps([thread.first_stream + stream], False)
        return True

    def _extend(self, write: Write, seconds: float) -> None:
        stored = 0
        parts = (
            self._divided(write) if self._config.num_shards > 1 and self._spans_episodes(write) else [write]
        )
        try:
            for part in parts:
                stored += self._continue_stream("extend", part, write.stream_or_mask, seconds)
                seconds = math.inf  # A timeout must not leave half of the call stored.
        except BaseException as error:
            vars(error)["rows_stored"] = stored
            raise

    def _continue_stream(self, operation: str, write: Write, stream: Any, seconds: float) -> int:
        """Returns the number of steps."""
        if type(stream) is not int or not 0 <= stream < 2**_STREAM_BITS:
            stream = checks.strict_integer(f"{operation}: stream", stream, 0, 2**_STREAM_BITS - 1)
        if self._signature is None or write.priority is not None:
            self._check(operation, write)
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
                write_to(lane.staging, operation, write, stream=stream)
                count = 1 if operation == "add" else self._count(operation, write)
                lane.note_steps([thread.first_stream + stream] * count, write.priority is not None)
                break
        if _is_last(write) if operation == "add" else count and _ends(write)[-1]:
            del thread.homes[stream]
        return count

    def _divided(self, write: Write) -> list[Write]:
        """Several episodes go to several shards, since together they may be more than one can hold."""
        self._check("extend", write)
        staging = new_staging(self._config, self._signature)
        write_to(staging, "extend", write)
        steps = staging.sample(count := len(staging))
        ends = np.append(np.flatnonzero(np.broadcast_to(_ends(write), count)) + 1, count)
        even = np.linspace(0, count, self._config.num_shards + 1)[1:]
        bounds = itertools.pairwise([0, *np.unique(ends[np.searchsorted(ends, even)]).tolist()])
        return [as_write(nests.rows(steps, slice(*each)), write.priority is not None) for each in bounds]

    def _spans_episodes(self, write: Write) -> bool:
        try:
            ends = _ends(write)
            return bool(ends[0] and self._count("extend", write) > 1 if len(ends) == 1 else ends[:-1].any())
        except (TypeError, ValueError):
            return False  # The buffer will say what is wrong.

    def _count(self, operation: str, write: Write) -> int:
        specs = self._signature or infer_reward(operation, write.reward, write.obs, write.action)
        return count_rows(operation, write.reward, specs["reward"].shape if "reward" in specs else ())

    def _add_batch(self, write: Write, seconds: float) -> None:
        thread, mask = self._thread, write.stream_or_mask
        self._check("add_batch", write, mask=mask)
        count = self._count("add_batch", write)
        kept = np.ones(count, bool) & (mask is None or _flags(mask))
        homes = np.fromiter(map(thread.homes.get, range(count), itertools.repeat(-1)), np.intp, count)
        homeless = np.flatnonzero(kept & np.isin(homes, [-1, *self._shards.down]))
        if len(homeless):
            homes[homeless] = self._assign(homeless.tolist(), Deadline("add_batch", seconds))
        lanes = {shard: self._lane(shard, for_steps=True) for shard in np.unique(homes[kept]).tolist()}
        self._make_room(lanes, Deadline("add_batch", seconds))
        for shard, lane in lanes.items():
            rows = kept & (homes == shard)
            with lane.changed:
                write_to(lane.staging, "add_batch", write, mask=rows)
                lane.note_steps(
                    (thread.first_stream + np.flatnonzero(rows)).tolist(), write.priority is not None
                )
        for stream in np.flatnonzero(kept & _ends(write)).tolist():
            del thread.homes[stream]

    def end_episode(self, stream: int | None) -> None:
        thread = self._thread
        only = (
            None
            if stream is None
            else checks.strict_integer("end_episode: stream", stream, 0, 2**_STREAM_BITS - 1)
        )
        for each in [each for each in thread.homes if only in (None, each)]:
            lane = self._lane(thread.homes.pop(each), for_steps=True)
            with lane.changed:
                lane.note_episode_end(thread.first_stream + each)

    def update(self, keys: Any, priorities: Any, deadline: Deadline) -> Applied:
        keys, priorities = arrays.as_updates(keys, priorities, "update_priorities")
        self._checker.update_priorities(keys, priorities)
        tags, applied = keys >> np.uint64(core.KEY_BITS), Applied()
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

    def _new_checker(self, signature: Any = None) -> ReplayBuffer:
        """A buffer of one item, which refuses what a shard would."""
        options = {name: self._config.options[name] for name in ("sampler", "remover", "storage")}
        return ReplayBuffer(1, signature=signature, **options)

    def _check(self, operation: str, write: Write, **route: Any) -> None:
        """The first step that any handle adds fixes the fields for all."""
        if self._signature is None:
            running_ray(operation)
            entry = f"{self._config.token}/signature"
            if registry.get(entry) is None:
                trial = self._new_checker()
                write_to(trial, operation, write, **route)
                registry.put(entry, trial.signature, overwrite=False)
            signature = registry.get(entry)
            self._checker, self._signature = self._new_checker(signature), signature
        write_to(self._checker, operation, write, **route)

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
            specs = nests.leaves(self._signature)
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


def _flags(flags: Any) -> Any:
    return arrays.as_array(flags, "a flag").astype(bool).ravel()


def _is_last(step: Write) -> Any:
    if isinstance(step.terminated, (list, tuple)) or isinstance(step.truncated, (list, tuple)):
        return _flags(step.terminated) | _flags(step.truncated)
    return step.terminated or step.truncated


def _ends(write: Write) -> Any:
    """A flag for each row, or one for them all."""
    return _flags(write.terminated) | _flags(write.truncated)
