"""MixedInput: batches with a set share of rows from each of several sources."""

import copy
import itertools
import math
import operator
import os
import types
from collections.abc import Callable, Iterable, Mapping
from multiprocessing.reduction import ForkingPickler
from typing import Any, NamedTuple

import numpy as np

from replaycore._base import arrays, checks, core
from replaycore._base.deadline import Deadline
from replaycore._base.pickling import Rebuilt
from replaycore._buffer import View, same_view_of
from replaycore._mix import entries
from replaycore._mix.columns import Columns, Offer
from replaycore._mix.feeds import EndedError, Feed, Rows, feed_for
from replaycore._mix.shares import within_supply
from replaycore._schema.sample import ReplaySample
from replaycore.errors import DeadlineExceededError

_MOST_TAGS = 2 ** (64 - core.KEY_BITS)
_MOST_NESTING = 32
_MOST_RACES = 100
_SUM_TOLERANCE = 1e-6  # enough for shares that were float32
_POLL_SECONDS = 0.002


class _Layout(NamedTuple):
    """What follows from the sources' fields, as far as those are known."""

    specs: list[dict[Any, Any] | None]
    columns: Columns | None
    mixer: core.Mixer
    is_routed: list[bool]  # for each source, whether the mixer can draw from it by itself
    is_native: bool  # the same of them all


class MixedInput(Rebuilt):
    """Samples from several sources in set shares. Any thread may call any method at any time.

    Args:
        dist: Maps each source to its share. The shares sum to 1. A key is "sampler", a path, glob or URL,
            a name given to `register_input`, a callable that takes `ioctx` and returns a source, or a source
            itself: a buffer, a view, a dataset, another mix, or an iterator of batches.
        ioctx: Passed to the callables.
        sampler: The source that "sampler" stands for. The default is `ioctx.default_sampler_input()`.
        seed: Makes `next`'s choice of source, and the draws from paths, repeatable. Buffers have their own.
        skip_empty: Divides the rows that an empty source or a short queue lacks among the other sources.

    Paths are loaded at once, with the `n_step`, `gamma`, `sequence_length`, `period` and `storage` of the
    first buffer, or else are read as the first view reads. Where a method takes `timeout`, in seconds, the
    default is each source's own.
    """

    _OWN_ATTRIBUTES = ("_entries", "_shares", "_skip_empty", "_random", "_feeds", "_process", "_layout")
    _process: int

    def __init__(
        self,
        dist: Mapping[Any, float],
        ioctx: Any = None,
        *,
        sampler: Any = None,
        seed: int | None = None,
        skip_empty: bool = False,
    ) -> None:
        if not isinstance(dist, Mapping):
            raise TypeError(f"MixedInput: dist must map sources to shares, got {type(dist).__name__}")
        _check_tags(len(dist))
        self._entries = list(dist)
        self.shares = dist
        self._skip_empty = checks.flag("MixedInput: skip_empty", skip_empty)
        self._random = np.random.default_rng(checks.seed("MixedInput: seed", seed))
        self._adopt(self._open([entries.resolve(entry, ioctx, sampler) for entry in dist]))
        _check_tags(self._key_tags)
        if (depth := self._depth()) > _MOST_NESTING:
            raise ValueError(f"MixedInput: mixes may be nested {_MOST_NESTING} deep, got {depth}")
        self._known_layout()  # so that sources which disagree say so now

    @property
    def shares(self) -> Mapping[Any, float]:
        """Each key's share. To change them, assign a dict with the same keys, or a list in the same order."""
        return types.MappingProxyType(dict(zip(self._entries, self._shares, strict=True)))

    @shares.setter
    def shares(self, shares: Mapping[Any, float] | Iterable[float]) -> None:
        checks.instance("MixedInput: shares", shares, Iterable, "a dict or a list")
        if isinstance(shares, Mapping) and set(shares) != set(self._entries):
            raise ValueError(f"MixedInput: shares must have the keys {self._entries}, got {list(shares)}")
        values = [shares[entry] for entry in self._entries] if isinstance(shares, Mapping) else list(shares)
        if len(values) != len(self._entries):
            raise ValueError(f"MixedInput: there must be {len(self._entries)} shares, got {len(values)}")
        values = [
            checks.real(f"MixedInput: the share of {name}", value, 0, 1 + _SUM_TOLERANCE)
            for name, value in zip(self._names(), values, strict=True)
        ]
        if abs(math.fsum(values) - 1) > _SUM_TOLERANCE:
            raise ValueError(f"MixedInput: the shares must sum to 1, got {math.fsum(values)} from {values}")
        self._shares = values

    def sample(self, batch_size: int, *, timeout: float | None = None, out: Any = None) -> ReplaySample:
        """Gives each source its share of the rows, to within one, spread evenly through the batch.

        `data` has the columns that all the sources have, and "source": each row's position in `dist`.
        `info` is each source's own, but for the keys. `out` is as for a buffer.
        """
        layout = self._layout
        if layout.is_native and not self._skip_empty:
            return layout.mixer.sample(batch_size, self._shares, timeout, out, None)
        rows = core.check_batch_size("sample", batch_size)
        if layout.is_native and all(feed.can_give(rows) for feed in self._feeds):
            try:
                return layout.mixer.sample(rows, self._shares, timeout, out, None)
            except DeadlineExceededError:  # Another consumer was quicker.
                timeout = 0
        deadline = self._deadline("sample", timeout)
        return self._attempt(
            deadline,
            lambda: self._shares_for(rows),
            lambda layout, shares: self._mix(layout, shares, rows, out, deadline),
        )

    def next(self, batch_size: int | None = None, *, timeout: float | None = None) -> ReplaySample:
        """Draws one source, with its share as the probability, and returns a whole batch of it.

        `batch_size` is for the sources that have no batches of their own.
        """
        rows = None if batch_size is None else core.check_batch_size("next", batch_size)
        if rows is None and (feed := self._needing_batch_size()) is not None:
            raise TypeError(f"next: batch_size is needed, since {feed.name} has no batches of its own")
        deadline = self._deadline("next", timeout)
        if self._process != os.getpid():  # Forked workers would all choose alike.
            self._random, self._process = np.random.default_rng(), os.getpid()

        def draw(layout: _Layout, shares: list[float]) -> ReplaySample:
            bounds = np.cumsum(shares)
            chosen = int(np.searchsorted(bounds / bounds[-1], self._random.random(), "right"))
            only = [float(position == chosen) for position in range(len(shares))]
            if not self._feeds[chosen].has_batches:
                return self._mix(layout, only, rows or 1, None, deadline)
            run = self._feeds[chosen].take_batch(rows, deadline)
            return self._mix(layout, only, run.stop - run.start, None, deadline, run)

        return self._attempt(deadline, lambda: self._shares_of_whole_batches(rows or 1), draw)

    def update_priorities(self, keys: Any, priorities: Any, *, timeout: float | None = None) -> int:
        """Passes each update to the source of its key, and returns how many they applied."""
        mixer = self._layout.mixer
        applied = mixer.update(keys, priorities, timeout, self._feeds, False)
        if applied is None:
            keys, priorities = arrays.as_updates(keys, priorities, "update_priorities")
            applied = mixer.update(keys, priorities, timeout, self._feeds, False)
        return applied or 0

    def __repr__(self) -> str:
        parts = (f"{name}: {share:g}" for name, share in zip(self._names(), self._shares, strict=True))
        return f"<MixedInput of {', '.join(parts)}>"

    @property
    def _key_tags(self) -> int:
        return sum(feed.key_tags for feed in self._feeds)

    def _pickled(self) -> dict[str, Any]:
        return {
            "entries": self._entries,
            "shares": self._shares,
            "skip_empty": self._skip_empty,
            "random": self._random,
            "feeds": [feed.pickled() for feed in self._feeds],
        }

    def _unpickle(self, state: dict[str, Any]) -> None:
        self._entries, self._shares = state["entries"], state["shares"]
        self._skip_empty, self._random = state["skip_empty"], state["random"]
        self._adopt(
            [_feed_for(name, **feed) for name, feed in zip(self._names(), state["feeds"], strict=True)]
        )

    def _adopt(self, feeds: list[Feed]) -> None:
        self._feeds, self._process = feeds, os.getpid()
        for feed in feeds:
            feed.draws_ahead = not self._skip_empty
        self._layout = self._lay_out([None] * len(feeds), None)

    def _names(self) -> list[str]:
        return [entries.name_of(position, entry) for position, entry in enumerate(self._entries)]

    def _depth(self) -> int:
        return 1 + max(feed.depth if isinstance(feed, _MixFeed) else 0 for feed in self._feeds)

    def _deadline(self, operation: str, timeout: float | None) -> Deadline:
        return Deadline(operation, timeout, max(feed.usual_timeout for feed in self._feeds))

    def _open(self, sources: list[Any]) -> list[Feed]:
        named = list(zip(self._names(), sources, strict=True))
        feeds = {name: _feed_for(name, source) for name, source in named if not entries.is_path(source)}
        options = entries.options_for_files(feeds.values())
        view = next((source for source in sources if isinstance(source, View)), None)
        if view is not None:
            options = entries.options_for_viewed_files(view)
        for name, path in named:
            if name not in feeds:
                from replaycore import offline  # Most programs never need it.

                buffer = offline.load(path, seed=int(self._random.integers(2**63)), **options)
                feeds[name] = feed_for(
                    name, buffer if view is None else same_view_of(view, buffer), is_file=True
                )
        return [feeds[name] for name, _ in named]

    def _known_layout(self) -> _Layout:
        layout, specs = self._layout, [feed.specs() for feed in self._feeds]
        if not all(map(operator.is_, specs, layout.specs)):
            layout = self._layout = self._lay_out(specs, layout.mixer)
        return layout

    def _lay_out(self, specs: list[Any], previous: core.Mixer | None) -> _Layout:
        pairs = list(zip(self._feeds, specs, strict=True))
        offers = [Offer(feed.name, own, feed.is_file) for feed, own in pairs if own is not None]
        columns = Columns(offers) if offers else None
        described = [
            (feed.name, feed.key_tags, *feed.for_mixer(None if own is None else columns))
            for feed, own in pairs
        ]
        # The core cannot hold rows over, so it takes at most one source that could lose them, and that last.
        consumed = [position for position, feed in enumerate(self._feeds) if feed.is_consumed]
        mixer = core.Mixer(previous, columns.output if columns else None, described, max(consumed, default=0))
        is_routed = [bool(routes) and len(consumed) < 2 for *_, routes in described]
        return _Layout(specs, columns, mixer, is_routed, all(is_routed))

    def _await_sources(
        self, deadline: Deadline, plan: Callable[[], list[float]]
    ) -> tuple[_Layout, list[float]]:
        """Returns the shares to use now, with a layout that covers every source that has one."""
        while not any(shares := plan()):
            deadline.pause("items: every source that has a share is empty, or has too few", _POLL_SECONDS)
        for feed in itertools.compress(self._feeds, shares):
            feed.await_specs(deadline)
        return self._known_layout(), shares

    def _shares_for(self, rows: int) -> list[float]:
        if not self._skip_empty:
            return self._shares
        return self._or_the_only_one(within_supply(self._feeds, self._shares, rows))

    def _shares_of_whole_batches(self, rows: int) -> list[float]:
        if not self._skip_empty:
            return self._shares
        pairs = zip(self._feeds, self._shares, strict=True)
        return self._or_the_only_one([share and share * feed.has_whole_batch(rows) for feed, share in pairs])

    def _or_the_only_one(self, shares: list[float]) -> list[float]:
        """A short source with no other to help it waits by itself, and knows if that would be in vain."""
        is_alone = not any(shares) and sum(map(bool, self._shares)) == 1
        return self._shares if is_alone and not self._is_empty() else shares

    def _is_empty(self) -> bool:
        empty = (feed.is_empty() for feed in itertools.compress(self._feeds, self._shares))
        return all(empty) if self._skip_empty else any(empty)

    def _needing_batch_size(self) -> Feed | None:
        sharing = itertools.compress(self._feeds, self._shares)
        return next((feed for feed in sharing if feed.needs_batch_size()), None)

    def _attempt(
        self,
        deadline: Deadline,
        plan: Callable[[], list[float]],
        draw: Callable[[_Layout, list[float]], ReplaySample],
    ) -> ReplaySample:
        """Plans again if a source turns out to have ended, or another consumer has just taken its rows."""
        for _ in range(self._key_tags + _MOST_RACES if self._skip_empty else 0):
            shares = None
            try:
                layout, shares = self._await_sources(deadline, plan)
                return draw(layout, shares)
            except EndedError:
                if self._is_empty() and not any(plan()):
                    raise
            except DeadlineExceededError:
                if shares is None or not any(now := plan()) or now == shares:
                    raise
        return draw(*self._await_sources(deadline, plan))

    def _mix(
        self,
        layout: _Layout,
        shares: list[float],
        rows: int,
        out: Any,
        deadline: Deadline,
        ready: Rows | None = None,
    ) -> ReplaySample:
        """`ready` has the rows of the only source, if they have been drawn."""
        if all(itertools.compress(layout.is_routed, shares)):
            return layout.mixer.sample(rows, shares, deadline.timeout(), out, None)
        taken: dict[Feed, list[Rows]] = {}

        def fill(position: int, places: Any, sample: Any, leaves: list[arrays.Array]) -> None:
            assert layout.columns is not None
            feed = self._feeds[position]
            runs = taken[feed] = [ready] if ready and len(places) else feed.take(len(places), deadline)
            try:
                for (info, data), start, stop in runs:
                    here, places = places[: stop - start], places[stop - start :]
                    columns = layout.columns.fit(data, len(info.key), feed.label(deadline))
                    parts: tuple[arrays.Array, ...] = (*info, *columns)
                    for target, values in zip((*sample.info, *leaves), parts, strict=True):
                        target[here] = values[start:stop] if np.ndim(values) else values
            except (TypeError, ValueError):
                del taken[feed]  # Held over, rows that do not fit would fail later calls too.
                raise

        try:
            return layout.mixer.sample(rows, shares, None, out, fill)
        except BaseException:
            for feed, runs in taken.items():
                feed.put_back(runs)
            raise


class _MixFeed(Feed):
    source: MixedInput
    has_batches = True

    def __init__(self, name: str, source: MixedInput) -> None:
        super().__init__(name, source)
        self.options = next((feed.options for feed in source._feeds if feed.options), {})
        self.usual_timeout = max(feed.usual_timeout for feed in source._feeds)
        self.depth = source._depth()

    def is_empty(self) -> bool:
        return self.source._is_empty()

    def has_whole_batch(self, batch_size: int) -> bool:
        mix = self.source
        have = (feed.has_whole_batch(batch_size) for feed in itertools.compress(mix._feeds, mix._shares))
        return any(have) if mix._skip_empty else all(have)

    def specs(self) -> dict[Any, Any] | None:
        columns = self.source._known_layout().columns
        return None if columns is None else columns.specs

    def await_specs(self, deadline: Deadline) -> None:
        mix = self.source
        mix._await_sources(mix._deadline(deadline.operation, deadline.timeout()), lambda: mix._shares_for(1))

    def take_batch(self, batch_size: int | None, deadline: Deadline) -> Rows:
        batch = self.source.next(batch_size, timeout=deadline.timeout())
        return Rows(batch, 0, len(batch.info.key))

    def needs_batch_size(self) -> bool:
        return self.source._needing_batch_size() is not None

    def keep_part(self, worker: int, workers: int, has_share: bool) -> None:
        keep_part(self.source, worker, workers, has_share)

    def check_update(self, keys: Any, priorities: Any) -> None:
        self.source._layout.mixer.update(keys, priorities, None, self.source._feeds, True)

    def _undrawn(self, most: int) -> int:
        mix = self.source
        pairs = zip(mix._feeds, mix._shares, strict=True)
        supplies = [(feed.supply(most), share) for feed, share in pairs if share]
        if mix._skip_empty:
            return min(most, sum(has for has, _ in supplies))
        total = math.fsum(mix._shares)
        return min([most, *(int(has * total / share) for has, share in supplies if has < most)])


def _feed_for(name: str, source: Any, **progress: Any) -> Feed:
    return _MixFeed(name, source) if isinstance(source, MixedInput) else feed_for(name, source, **progress)


def keep_part(mix: MixedInput, worker: int, workers: int, has_share: bool = True) -> None:
    """Makes one of several workers' copies give only its part of the sources that have an end."""
    for feed, share in zip(mix._feeds, mix._shares, strict=True):
        feed.keep_part(worker, workers, has_share and share > 0)


def _reduce_for_process(mix: MixedInput) -> Any:
    """Gives each worker a random generator of its own."""
    sent = copy.copy(mix)
    sent._random = mix._random.spawn(1)[0]
    return object.__new__, (type(mix),), sent.__getstate__()


ForkingPickler.register(MixedInput, _reduce_for_process)


def _check_tags(count: int) -> None:
    if not 1 <= count <= _MOST_TAGS:
        raise ValueError(
            f"MixedInput: a mix may have 1 to {_MOST_TAGS} sources, nested ones included, got {count}"
        )
