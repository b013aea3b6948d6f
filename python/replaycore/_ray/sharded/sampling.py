"""Draws from all the shards as from one table."""

import contextlib
import secrets
import threading
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from replaycore._base.deadline import Deadline
from replaycore._ray.sharded.config import Config
from replaycore._ray.sharded.reading import Reading, Supply, shares_of
from replaycore._ray.sharded.rows import RowQueue, interleave, row_bytes
from replaycore._ray.sharded.shards import Call, Shards
from replaycore._schema.sample import ReplaySample
from replaycore.errors import DeadlineExceededError, ReverbError

_MOST_REQUEST_BYTES = 32 << 20
_MOST_REQUEST_ROWS = 65536


class _Request(NamedTuple):
    calls: dict[int, Call]
    shares: dict[int, float]


class Sampler:
    """Serves one reading. Rows are independent, so they come in blocks of several batches, one block ahead.

    A shard is picked by the weight of what the reading can draw there, which gives the odds of one table.
    """

    def __init__(self, shards: Shards, config: Config, reading: Reading, random: np.random.Generator) -> None:
        self._shards, self._config, self._reading, self._random = shards, config, reading, random
        self._uses_items_up = config.options["max_times_sampled"] > 0
        self._prefetches = config.prefetch > 0 and not self._uses_items_up and not config.has_ratio
        self._lock = threading.Lock()
        self._rows = RowQueue()
        self._request: _Request | None = None
        self._supplies: dict[int, Supply] = {}  # as each shard last answered
        self._row_bytes = 0
        self._era = (0, 0)
        # A discount on a schedule is new with every call, and rows drawn ahead for it would be wasted.
        self._may_recur = not reading.keywords

    def sample(self, count: int, deadline: Deadline) -> ReplaySample:
        limits = self._config.limits
        highest = max(limits.max_diff, limits.samples_per_insert * limits.min_size_to_sample)
        if count > highest - limits.min_diff:
            raise ValueError(f"sample: the rate limiter could never allow {count} samples at once")
        if not self._lock.acquire(timeout=min(deadline.left(1), threading.TIMEOUT_MAX)):
            raise deadline.expired("another thread's sample")
        try:
            era = self._shards.clears, 0 if self._uses_items_up else self._shards.flushes
            if era != self._era:
                self._era, self._rows, self._request = era, RowQueue(), None
            while self._rows.size < count:
                if self._request is None:
                    self._request = self._send(count - self._rows.size, self._await_items(count, deadline))
                shares, replies = self._request.shares, self._receive(self._request, deadline)
                known = [shard for shard in self._shards.live() if shard in self._supplies]
                if self._prefetches and self._may_recur and self._obstacle(known, count) is None:
                    self._request = self._send(self._block_size(count), known)
                if any(replies.values()):  # Unpacked last, so that the shards work meanwhile.
                    self._rows.put(self._merged(replies, shares))
            self._may_recur = True
            return self._rows.take(count)
        finally:
            self._lock.release()

    def one_pass(self, batch_size: int, deadline: Deadline) -> Iterator[ReplaySample]:
        shards, name, rows = self._shards, secrets.token_hex(16), RowQueue()
        sizes = shards.ask(deadline, "begin_pass", self._reading, name, batch_size)
        members, left = list(sizes), np.array(list(sizes.values()))
        total, random = shards.total(members).size, self._random.spawn(1)[0]
        if not left.any():
            raise ValueError(
                f"epochs: {'there is no step that can be drawn' if total else 'the buffer is empty'}"
            )
        while left.any():
            # Counts drawn with replacement are close enough where numpy's exact method gives up.
            size = min(self._block_size(batch_size), int(left.sum()))
            if left.sum() < 10**9:
                counts = random.multivariate_hypergeometric(left, size)
            else:
                counts = np.minimum(random.multinomial(size, left / left.sum()), left)
            calls = {
                shard: shards.send(shard, "continue_pass", name, int(count))
                for shard, count in zip(members, counts, strict=True)
                if count
            }
            parts = {
                shard: part for shard, part in shards.receive(calls, deadline).items() if part is not None
            }
            left = np.where([shard in calls and shard not in parts for shard in members], 0, left - counts)
            if parts:
                block, _ = interleave(parts, random)
                block.info.probability[:], block.info.table_size[:] = 1 / total, total
                rows.put(block)
            while rows.size >= batch_size or (rows.size and not left.any()):
                yield rows.take(min(batch_size, rows.size))
        with contextlib.suppress(ReverbError):
            shards.ask(deadline, "end_pass", name)

    def _block_size(self, count: int) -> int:
        most = min(_MOST_REQUEST_BYTES // self._row_bytes, _MOST_REQUEST_ROWS) if self._row_bytes else count
        return count * max(min(self._config.prefetch, most // count), 1)

    def _obstacle(self, live: list[int], count: int) -> str | None:
        total, limits = self._shards.total(live), self._config.limits
        if total.size < (needed := limits.min_size_to_sample):
            return f"items: the shards have {total.size} and the rate limiter needs at least {needed}"
        if total.inserts * limits.samples_per_insert - total.samples - count < limits.min_diff:
            return f"the rate limiter to allow {count} sample(s), which takes more inserts"
        if not any(self._supplies[shard].size for shard in live):
            return f"a step that the view can draw: none of the shards' {total.size} has all that it reads"
        return None

    def _await_items(self, count: int, deadline: Deadline) -> list[int]:
        while True:
            supplies = self._shards.ask(deadline, "supply", self._reading)
            self._supplies |= supplies
            if (obstacle := self._obstacle(list(supplies), count)) is None:
                return list(supplies)
            deadline.pause(obstacle)

    def _send(self, count: int, live: list[int]) -> _Request:
        """Every shard is called, even for no rows, since the answer brings its new mass."""
        shares = shares_of([self._supplies[shard] for shard in live])
        counts = self._random.multinomial(count, shares).tolist()
        calls = {
            shard: self._shards.send(shard, "sample", self._reading, count, self._uses_items_up)
            for shard, count in zip(live, counts, strict=True)
        }
        return _Request(calls, dict(zip(live, shares, strict=True)))

    def _receive(self, request: _Request, deadline: Deadline) -> dict[int, ReplaySample | None]:
        try:
            results = self._shards.receive(request.calls, deadline)
        except (DeadlineExceededError, KeyboardInterrupt):
            raise  # The request stands, and the next call goes on waiting for it.
        except BaseException:
            self._request = None
            raise
        self._request = None
        self._supplies |= {shard: supply for shard, (supply, _) in results.items()}
        replies = {shard: rows for shard, (_, rows) in results.items()}
        self._row_bytes = next(map(row_bytes, filter(None, replies.values())), self._row_bytes)
        return replies

    def _merged(self, replies: dict[int, ReplaySample | None], asked: dict[int, float]) -> ReplaySample:
        parts = {shard: rows for shard, rows in replies.items() if rows is not None}
        block, origins = interleave(parts, self._random)
        # The chance that this shard was picked, among those that could have given rows.
        shares, sizes = np.zeros(len(self._shards.actors)), np.zeros(len(self._shards.actors), np.int64)
        for shard in replies:
            sizes[shard] = self._shards.statuses[shard].size
            shares[shard] = asked[shard] if shard in parts or self._supplies[shard].size else 0
        shares /= shares.sum()
        if self._reading.view is not None:
            shares[list(replies)] *= self._to_whole_buffer(list(replies))
        block.info.probability[:] *= shares[origins]
        block.info.table_size[:] += sizes.sum() - sizes[origins]
        return block

    def _to_whole_buffer(self, shards: list[int]) -> list[float]:
        """A view reports the buffer's probabilities. These factors take each shard's share of it to those."""
        of_view = shares_of([self._supplies[shard] for shard in shards])
        pairs = zip(self._shards.shares(shards), of_view, strict=True)
        return [whole / part if part else 1 for whole, part in pairs]
