"""The steps, or the priority updates, on their way from one handle to one shard.

Steps wait in a small local ReplayBuffer, which checks them as any buffer would and stores each frame once.
"""

import dataclasses
import math
import pickle
import secrets
import time
from typing import Any

import numpy as np

from replaycore import rate_limiters, selectors
from replaycore._base import nests
from replaycore._base.deadline import POLL_SECONDS, Deadline
from replaycore._buffer import ReplayBuffer
from replaycore._ray.sender import Awaited, Sender
from replaycore._ray.sharded.config import Config
from replaycore._ray.sharded.shard import Message
from replaycore._ray.sharded.shards import OUTAGE_SECONDS, SILENCE_SECONDS, Shards

STEP_DELAY_SECONDS = 1.0  # A message costs a shard as much as hundreds of steps.
UPDATE_DELAY_SECONDS = 0.02
_MESSAGE_STEPS = 4096
_MESSAGE_BYTES = 32 << 20  # of observations as they are sampled, which the shard unpacks at once
_MOST_STAGED = 2**24
_MOST_UPDATES = 256


def new_staging(config: Config, signature: Any) -> ReplayBuffer:
    """A buffer that gives back its steps once each, in order."""

    def quick(kept: Any) -> Any:  # The shard encodes the frames again.
        return kept and dataclasses.replace(kept, compress=bool(kept.compress))

    return ReplayBuffer(
        _MOST_STAGED,
        sampler=selectors.Fifo(),
        rate_limiter=rate_limiters.Queue(_MOST_STAGED),
        max_times_sampled=1,
        storage=nests.apply(quick, config.options["storage"]),
        signature=signature,
    )


class Applied(Awaited):
    """How many priorities an update set."""

    def __init__(self) -> None:
        self._counts: list[int] = []
        self._lanes: list[Lane] = []

    def __index__(self) -> int:
        for lane in self._lanes if len(self._counts) < len(self._lanes) else ():
            lane.drain(Deadline("update_priorities"))
        return sum(self._counts)

    def __bool__(self) -> bool:
        return int(self) != 0

    def __repr__(self) -> str:
        return str(int(self))


class Lane(Sender):
    """Hold `changed` while calling `make_room`, writing to `staging`, and calling a `note_` method."""

    def __init__(self, shards: Shards, shard: int, config: Config) -> None:
        super().__init__(f"shard {shard}")
        self.staging: Any = None
        self._shards, self._shard, self._config = shards, shard, config
        self._name = secrets.token_hex(16)
        self._most_steps = _MESSAGE_STEPS
        self._streams: list[int] = []
        self._has_priority: list[bool] = []
        self._episode_ends: list[tuple[int, int]] = []
        self._updates: list[tuple[Any, Any, Applied]] = []
        self._in_flight: list[Applied] = []
        self._begun = self._finished = 0  # messages

    def prepare(self, signature: dict[str, Any], step_bytes: int) -> None:
        self.staging, limits = new_staging(self._config, signature), self._config.limits
        # A message passes the rate limiter whole, so it should be small beside the limiter's range.
        allowance = (limits.max_diff - limits.min_diff) / limits.samples_per_insert / 4
        self._most_steps = int(max(min(_MESSAGE_STEPS, _MESSAGE_BYTES / max(step_bytes, 1), allowance), 1))

    def must_wait(self) -> bool:
        """For room, or to hear of a failure."""
        return self._is_full() or self._failure is not None

    def make_room(self, operation: str, seconds: float) -> None:
        if self.must_wait():
            self.wait(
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
            self.wait(lambda: self._finished >= last, deadline)

    def discard(self) -> None:
        with self.changed:
            self._streams, self._has_priority, self._episode_ends = [], [], []
            if self.staging is not None:
                self.staging.clear()

    def _is_full(self) -> bool:
        return len(self._streams) >= self._most_steps or len(self._updates) >= _MOST_UPDATES

    def _take_failure(self) -> Exception | None:
        """It is reported once, and the lane carries on."""
        failure, self._failure = self._failure, None
        return failure

    def _pack(self) -> Message:
        self._begun += 1
        self._in_flight = [applied for _, _, applied in self._updates]
        try:
            return Message(
                self._name,
                self._begun,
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

    def _deliver(self, message: Message) -> list[int] | None:
        """Retries until the shard answers or has been down too long. It ignores what it has had."""
        if self._config.has_ratio and len(message.streams):
            self._await_rate_limiter()
        shards, shard, outage = self._shards, self._shard, Deadline("add", OUTAGE_SECONDS)
        first = call = shards.send(shard, "write", message, None)
        while True:
            answered, result = shards.result(shard, call, SILENCE_SECONDS)
            if isinstance(result, Exception):
                raise result
            if answered:
                return list(result)
            shards.lose(shard, call)
            if outage.left() == 0:
                return None
            time.sleep(10 * POLL_SECONDS)
            call = shards.send(shard, "write", message, first.life or -1)

    def _finish(self, counts: list[int] | None) -> None:
        for applied, count in zip(self._in_flight, counts or [0] * len(self._in_flight), strict=True):
            applied._counts.append(count)
        self._finished, self._obstacle = self._finished + 1, ""

    def _await_rate_limiter(self) -> None:
        limits = self._config.limits
        while True:
            total = self._shards.total(self._shards.ask(Deadline("add"), "ping"))
            balance = (total.inserts + 1) * limits.samples_per_insert - total.samples
            if balance <= limits.max_diff or total.size < limits.min_size_to_sample:
                self._obstacle = ""
                return
            self._obstacle = "the rate limiter to admit more items, which takes more sampling"
            time.sleep(POLL_SECONDS)
