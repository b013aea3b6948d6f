"""The steps, or the priority updates, on their way from one handle to one shard.

Steps wait in a small local ReplayBuffer, which checks them as any buffer would and stores each frame once.
A thread sends what has gathered, with one message in flight.
"""

import functools
import itertools
import math
import pickle
import secrets
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import replaycore as rc
from replaycore.integrations.ray._config import Config
from replaycore.integrations.ray._shard import Message
from replaycore.integrations.ray._shards import (
    LEAST_WAIT_SECONDS,
    OUTAGE_SECONDS,
    POLL_SECONDS,
    SILENCE_SECONDS,
    Deadline,
    Shards,
)

STEP_DELAY_SECONDS = 1.0  # A message costs a shard as much as hundreds of steps.
UPDATE_DELAY_SECONDS = 0.02
_MESSAGE_STEPS = 4096
_MESSAGE_BYTES = 32 << 20  # of observations as they are sampled, which the shard unpacks at once
_MOST_STAGED = 2**24
_MOST_UPDATES = 256
_IDLE_SECONDS = 2.0


def new_staging(config: Config, signature: Any) -> rc.ReplayBuffer:
    """A buffer that gives back its steps once each, in order."""
    return rc.ReplayBuffer(
        _MOST_STAGED,
        sampler=rc.selectors.Fifo(),
        rate_limiter=rc.rate_limiters.Queue(_MOST_STAGED),
        max_times_sampled=1,
        storage=config.options["storage"],
        signature=signature,
    )


@functools.total_ordering
class Applied:
    """How many priorities an update set. Using it as a number waits for the shards to say."""

    def __init__(self) -> None:
        self._counts: list[int] = []
        self._lanes: list[Lane] = []

    def __index__(self) -> int:
        for lane in self._lanes if len(self._counts) < len(self._lanes) else ():
            lane.drain(Deadline("update_priorities", math.inf))
        return sum(self._counts)

    def __eq__(self, other: object) -> bool:
        return bool(other == int(self))

    def __lt__(self, other: Any) -> bool:
        return bool(other > int(self))

    def __add__(self, other: Any) -> Any:
        return other + int(self)

    __radd__ = __add__

    def __bool__(self) -> bool:
        return int(self) != 0

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)

    def __repr__(self) -> str:
        return str(int(self))


class Lane:
    """Hold `changed` while calling `make_room`, writing to `staging`, and calling a `note_` method."""

    def __init__(self, shards: Shards, shard: int, config: Config) -> None:
        self.changed = threading.Condition()
        self.staging: Any = None
        self._shards, self._shard, self._config = shards, shard, config
        self._name, self._numbers = secrets.token_hex(16), itertools.count()
        self._most_steps = _MESSAGE_STEPS
        self._streams: list[int] = []
        self._has_priority: list[bool] = []
        self._episode_ends: list[tuple[int, int]] = []
        self._updates: list[tuple[Any, Any, Applied]] = []
        self._due = math.inf  # when what has gathered must go
        self._begun = self._finished = 0  # messages
        self._has_thread = self._is_limited = False
        self._failure: Exception | None = None

    def prepare(self, signature: dict[str, Any], step_bytes: int) -> None:
        self.staging, limits = new_staging(self._config, signature), self._config.limits
        # A message passes the rate limiter whole, so it should be small beside the limiter's range.
        allowance = (limits.max_diff - limits.min_diff) / limits.samples_per_insert / 4
        self._most_steps = int(max(min(_MESSAGE_STEPS, _MESSAGE_BYTES / max(step_bytes, 1), allowance), 1))

    def make_room(self, operation: str, seconds: float) -> None:
        if self._is_full() or self._failure is not None:
            self._wait(
                lambda: not self._is_full() or self._shard in self._shards.down, Deadline(operation, seconds)
            )

    def note_steps(self, streams: list[int], has_priority: bool) -> None:
        self._streams += streams
        self._has_priority += [has_priority] * len(streams)
        self._send_within(0 if self._is_full() else STEP_DELAY_SECONDS)

    def note_episode_end(self, stream: int) -> None:
        self._episode_ends.append((len(self._streams), stream))
        self._send_within(STEP_DELAY_SECONDS)

    def note_update(self, keys: Any, priorities: Any, applied: Applied) -> None:
        self._updates.append((keys, priorities, applied))
        applied._lanes.append(self)
        self._send_within(0 if self._is_full() else UPDATE_DELAY_SECONDS)

    def hurry(self) -> None:
        with self.changed:
            if self._due < math.inf:
                self._send_within(0)

    def drain(self, deadline: Deadline) -> None:
        """Waits for what has gathered so far to be stored, or given up."""
        with self.changed:
            self.hurry()
            last = self._begun + (self._due < math.inf)
            self._wait(lambda: self._finished >= last, deadline)

    def discard(self) -> None:
        with self.changed:
            self._streams, self._has_priority, self._episode_ends = [], [], []
            if self.staging is not None:
                self.staging.clear()

    def _is_full(self) -> bool:
        return len(self._streams) >= self._most_steps or len(self._updates) >= _MOST_UPDATES

    def _wait(self, is_done: Callable[[], bool], deadline: Deadline) -> None:
        while self._failure is None and not is_done():
            if deadline.left(0 if self._is_limited else LEAST_WAIT_SECONDS) == 0:
                limited = "the rate limiter to admit more items, which takes more sampling"
                raise deadline.expired(limited if self._is_limited else f"shard {self._shard} to answer")
            self.changed.wait(POLL_SECONDS)
        failure, self._failure = self._failure, None
        if failure is not None:
            kind = MemoryError if isinstance(failure, MemoryError) else rc.ReverbError
            raise kind(
                f"{deadline.operation}: an earlier write to shard {self._shard} failed: {failure}"
            ) from failure

    def _send_within(self, seconds: float) -> None:
        due = time.monotonic() + seconds
        if due < self._due:
            self._due = due
            self.changed.notify_all()
            if not self._has_thread:
                self._has_thread = True
                threading.Thread(target=self._run, name="replaycore-shard-writer", daemon=True).start()

    def _run(self) -> None:
        while self._await_turn():
            results: list[Applied] = []
            counts: list[int] = []
            try:
                with self.changed:
                    self._begun, self._due = self._begun + 1, math.inf
                    results = [applied for _, _, applied in self._updates]
                    message = self._pack()
                if self._config.has_ratio and len(message.streams):
                    self._await_rate_limiter()
                counts = self._deliver(message)
            except Exception as error:
                self._failure = error
            with self.changed:
                for applied, count in zip(results, counts or [0] * len(results), strict=True):
                    applied._counts.append(count)
                self._finished, self._is_limited = self._finished + 1, False
                self.changed.notify_all()

    def _await_turn(self) -> bool:
        """False if the thread has had nothing to do for a while."""
        with self.changed:
            self._has_thread = self.changed.wait_for(lambda: self._due < math.inf, _IDLE_SECONDS)
            while self._has_thread and (left := self._due - time.monotonic()) > 0:
                self.changed.wait(left)
            return self._has_thread

    def _pack(self) -> Message:
        try:
            return Message(
                self._name,
                next(self._numbers),
                pickle.dumps(self.staging) if self._streams else b"",
                np.array(self._streams, np.int64),
                np.array(self._has_priority, bool),
                self._episode_ends,
                [(keys, priorities) for keys, priorities, _ in self._updates],
            )
        finally:
            self._updates = []
            self.discard()
            self.changed.notify_all()

    def _await_rate_limiter(self) -> None:
        shards, limits = self._shards, self._config.limits
        while True:
            live = shards.ask(Deadline("add", math.inf), "status")
            balance = (shards.total(live, "inserts") + 1) * limits.samples_per_insert - shards.total(
                live, "samples"
            )
            self._is_limited = (
                balance > limits.max_diff and shards.total(live, "size") >= limits.min_size_to_sample
            )
            if not self._is_limited:
                return
            time.sleep(POLL_SECONDS)

    def _deliver(self, message: Message) -> list[int]:
        """Retries until the shard answers or has been down too long. It ignores what it has had."""
        shards, shard = self._shards, self._shard
        give_up = time.monotonic() + OUTAGE_SECONDS
        first = call = shards.send(shard, "write", message, None)
        while True:
            answered, result = shards.result(shard, call, SILENCE_SECONDS)
            if isinstance(result, Exception):
                raise result
            if answered:
                return list(result)
            shards.lose(shard, call)
            if time.monotonic() > give_up:
                return []
            time.sleep(10 * POLL_SECONDS)
            call = shards.send(shard, "write", message, first.life or -1)
