"""ReplayBuffer: one table, with a writer that makes transitions or sequences of the steps it is given."""

import contextvars
import copy
import os
from collections.abc import Iterable, Iterator, Mapping
from multiprocessing.reduction import ForkingPickler
from typing import Any, NoReturn, TypeVar

import numpy as np
import numpy.typing as npt

from replaycore import rate_limiters, selectors
from replaycore._base import arrays, checks, core
from replaycore._base.deadline import Deadline
from replaycore._buffer import episodes, pickled, rows
from replaycore._buffer.base import BufferBase
from replaycore._buffer.contents import OPERATIONS, Contents, Write
from replaycore._buffer.options import Options
from replaycore._buffer.stream import Stream
from replaycore._buffer.view import View
from replaycore._schema import edits, steps
from replaycore._schema.episode import Episode
from replaycore._schema.passes import Deal
from replaycore._schema.sample import ReplaySample
from replaycore._schema.view_plan import Request
from replaycore._store import Folder
from replaycore.errors import ReverbError

# Any others are a user's or a subclass's, and are pickled as usual.
_OWN_ATTRIBUTES = ("_config", "_contents")

# Not an argument, since a subclass may have its own __getstate__.
_is_being_lent = contextvars.ContextVar("is_being_lent", default=False)

_Self = TypeVar("_Self", bound="ReplayBuffer")


class _Closed:
    """Takes the place of the contents, so that no method has to ask."""

    fields = add = None

    def __getattr__(self, name: str) -> NoReturn:
        raise ReverbError("the buffer is closed")


class ReplayBuffer(BufferBase):
    """Stores steps and samples transitions or sequences. Any thread may call any method at any time.

    Args:
        max_size: The most items it holds: transitions, or windows with `sequence_length`.
        sampler: Which item a draw picks. The default is `Uniform()`.
        remover: Which item goes when it is full. The default is `Fifo()`.
        storage: `rc.UInt8` for the fields to keep as bytes, such as `{"obs": rc.UInt8(stack_axis=0)}`.
        n_step, gamma: An item spans up to `n_step` steps, whose rewards are summed with this discount.
        sequence_length, period: An item is a padded window of per-step values, one every `period` steps.
        signature: `rc.Spec`s or Gymnasium spaces for "obs", "action", any "extras", and a "reward" that is
            not a scalar. By default the first step fixes dtypes and shapes.
        rate_limiter: When sampling and adding may proceed. The default is `MinSize(1)`.
        max_times_sampled: Removes an item after this many draws. 0 never does.
        max_bytes: A limit on `nbytes`, at which the remover evicts.
        shared: Puts it in shared memory, so that in another process it is the same buffer.
        seed: Makes the draws repeatable.
        mutable: The paths that `update` may change, such as `["reward", "extras/state"]`.
        directory: A folder in which to keep the steps, in a file with no name. The index stays in memory.

    A `timeout` is in seconds. By default a shared buffer waits for ever, and any other not at all.
    """

    _contents: Contents

    def __init__(
        self,
        max_size: int,
        *,
        sampler: selectors.Selector | None = None,
        remover: selectors.Selector | None = None,
        storage: Mapping[str, Any] | None = None,
        n_step: int = 1,
        gamma: float = 0.99,
        sequence_length: int | None = None,
        period: int | None = None,
        signature: Mapping[str, Any] | None = None,
        rate_limiter: rate_limiters.RateLimiter | None = None,
        max_times_sampled: int = 0,
        max_bytes: int | None = None,
        shared: bool = False,
        seed: int | None = None,
        mutable: Iterable[Any] | None = None,
        directory: str | os.PathLike[str] | None = None,
    ) -> None:
        options = Options(
            max_size=max_size,
            sampler=sampler,
            remover=remover,
            rate_limiter=rate_limiter,
            max_times_sampled=max_times_sampled,
            seed=seed,
            n_step=n_step,
            gamma=gamma,
            sequence_length=sequence_length,
            period=period,
            storage=storage,
            max_bytes=max_bytes,
            shared=shared,
            mutable=mutable,
            directory=directory,
        )
        contents = self._adopt(Contents.create(options))
        if signature is not None:
            contents.fix_fields(steps.checked_signature(signature))
        contents.engine.open_to_others()

    def add(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any,
        *,
        priority: Any = None,
        extras: Any = None,
        stream: int = 0,
        timeout: float | None = None,
    ) -> None:
        """Adds one step. If `obs` is not the stream's last `next_obs`, no window crosses the break.

        Args:
            obs, action, next_obs: Numbers, arrays or tensors, or nests of them. They are copied.
            reward: A number, or an array of a fixed shape. It is stored as float32.
            terminated: The episode reached a terminal state, so the item's `discount` is 0.
            truncated: The episode was cut short, as by a time limit.
            priority: That of the item that starts at this step. The default is `default_priority`.
            extras: A nest of further values, which samples have as `data["extras"]`.
            stream: Which of this thread's environments the step is from.
            timeout: How many seconds to wait for the rate limiter.

        Raises:
            ValueError: Or `TypeError`, if a value does not fit its field. Nothing has changed.
            DeadlineExceededError: If the rate limiter held it back for all of `timeout`.
        """
        add = self._contents.add or self._contents.adder_for(
            obs, action, reward, next_obs, terminated, truncated, priority, extras, stream, timeout
        )
        add(obs, action, reward, next_obs, terminated, truncated, priority, extras, stream, timeout)

    def end_episode(self, stream: int | None = None, *, timeout: float | None = None) -> None:
        """Completes the open windows of one of this thread's streams, or of them all."""
        if fields := self._contents.known_fields():
            fields.native.end_episode(stream, timeout)

    def add_episode(self, episode: Episode, *, priority: Any = None, timeout: float | None = None) -> None:
        """Adds an `rc.offline.Episode` as one run, in a stream that has only such episodes.

        With no final observation, its last step is kept and marked as truncated.
        """
        self._write("add_episode", episodes.as_write(self._contents, episode, priority, timeout))

    def stream(self) -> Stream:
        """A stream of its own, with `add`, `extend`, `end_episode` and `close`, which any thread may use."""
        return Stream(self)

    def sample(
        self,
        batch_size: int,
        *,
        timeout: float | None = None,
        out: Any = None,
        fields: Any = None,
        n_step: int | None = None,
        gamma: float | None = None,
    ) -> ReplaySample:
        """Draws rows independently. `out`, arrays like a sample's `data`, is filled in place of new ones.

        `data` has obs, action, reward, next_obs, terminated, truncated, discount and any extras; sequences
        also have mask and is_first. The target of a transition is `reward + discount * V(next_obs)`.

        Args:
            batch_size: The number of rows, which is the first axis of every array.
            timeout: How many seconds to wait for items, or for the rate limiter.
            fields: Paths such as "obs/pixels". `data` then has only those parts.
            n_step, gamma: For this call. `n_step` may be at most the constructor's.

        Raises:
            DeadlineExceededError: If it is empty, or the rate limiter holds it back, for all of `timeout`.
        """
        known = self._contents.fields or self._contents.await_fields(
            core.check_batch_size("sample", batch_size), timeout
        )
        reader = known.items if fields is None else known.reader("sample", fields)
        if n_step is None and gamma is None:
            return reader.sample(batch_size, timeout, out)
        return reader.sample_ahead(batch_size, timeout, out, *known.schema.windows.horizon(n_step, gamma))

    def view(
        self,
        reads: Mapping[Any, Any],
        *,
        edge: str = "repeat",
        margin: tuple[int, int] = (0, 0),
        episodes: Any = None,
        fresh: int | None = None,
    ) -> View:
        """Another way to sample this buffer, which copies and stores nothing.

        Args:
            reads: Maps each name in `data` to a `Read`, a `Mask` or an `Offset` from `rc.views`. An offset, a
                sequence of offsets or a draw is short for `Read(name, at)`.
            edge: What a position outside the episode gives: the nearest value ("repeat"), "zeros", nothing,
                as such a step is not drawn ("fit"), or the stream's previous or next episode ("cross").
            margin: How many of an episode's first and last steps are never drawn.
            episodes: The ids of the only episodes to draw from.
            fresh: Gives every so many steps of each stream once, oldest first, ahead of the random draws.
        """
        self._config.require_episodes("view")
        fields = self._contents.known_fields()
        return View(
            self, Request.checked(fields.schema if fields else None, reads, edge, margin, episodes, fresh)
        )

    def keys(self) -> npt.NDArray[np.uint64]:
        """The keys of its items, oldest first."""
        fields = self._contents.known_fields()
        return core.keys(fields.native) if fields else np.empty(0, np.uint64)

    def get(self, keys: Any, *, fields: Any = None, skip_missing: bool = False) -> ReplaySample:
        """The rows of these items, in order, which is not sampling. A key that has gone is a KeyError."""
        missing = "are not in the buffer"
        return rows.by_key(
            self._contents, lambda known: known.reader("get", fields), keys, skip_missing, missing
        )

    def episode_table(self) -> dict[str, npt.NDArray[Any]]:
        """Each episode's id, length, reward_sum, terminated, truncated and finished, oldest first."""
        return episodes.table(self._contents)

    def episodes(self, ids: Any = None) -> Iterator[Episode]:
        """Yields the steps that remain of these episodes, or of all, as `rc.offline.Episode`s."""
        return episodes.export(lambda: self._contents, ids)

    def stats(self) -> dict[str, Any]:
        """Counts of its items, steps, episodes and unflagged_breaks, and its stored bytes by path."""
        return episodes.stats(self._contents)

    def update_priorities(self, keys: Any, priorities: Any, *, timeout: float | None = None) -> int:
        """Sets the priorities of the items that `keys`, usually a sample's `info.key`, name.

        Returns how many it applied: evicted keys are ignored. Of repeated keys the last wins.
        """
        engine = self._contents.engine
        applied = engine.mutate(0, keys, priorities, None, timeout)
        if applied is None:
            applied = engine.mutate(
                0, *arrays.as_updates(keys, priorities, "update_priorities"), None, timeout
            )
        return applied or 0

    def update(self, keys: Any, values: Mapping[Any, Any], *, timeout: float | None = None) -> int:
        """Replaces stored values, given by path, at each item's own step or at its sequence's real steps.

        Returns how many rows it applied: evicted keys are ignored. Of overlapping rows the last wins.
        """
        return rows.update(
            self._contents,
            keys,
            lambda known, count: edits.of_items(known.schema, values, count),
            edits.Reach.ITEM,
            timeout,
        )

    def min_probability(self) -> float:
        """The smallest probability with which any item is drawn. It scans the table."""
        return self._contents.engine.min_probability(0)

    def clear(self, *, timeout: float | None = None) -> None:
        """Drops items and open windows, and resets the limiter and `default_priority`."""
        self._contents.engine.clear(0, timeout)

    def close(self) -> None:
        """Frees this process's hold on the memory. Later calls, and those now waiting, raise."""
        contents = self._contents
        if not isinstance(contents, _Closed):
            self._contents = _Closed()  # type: ignore[assignment]
            contents.engine.close()

    def save(self, path: str | os.PathLike[str], *, timeout: float | None = None) -> None:
        """Writes a checkpoint to the folder `path`, atomically. Saving there again writes what is new."""
        deadline = Deadline("save", timeout)
        save = self._contents.save  # A closed buffer raises before any folder is made.
        with Folder.for_saving(path, deadline) as folder:
            save(folder, deadline)

    @classmethod
    def load(
        cls: type[_Self],
        path: str | os.PathLike[str],
        *,
        mmap: bool = False,
        verify: bool = False,
        **options: Any,
    ) -> _Self:
        """Reads a checkpoint. `max_size` and `max_bytes` may be larger, and `shared` may differ.

        `mutable` adds to the saved paths, and `directory` keeps the steps there. Any other option of the
        constructor must be as it was saved.

        Args:
            mmap: Reads the steps where they lie. The buffer can then be sampled and reprioritised, but
                takes no new steps and no edits.
            verify: With `mmap`, checks every byte now, as any other load does.
        """
        mmap, verify = checks.flag("load: mmap", mmap), checks.flag("load: verify", verify)
        buffer = cls.__new__(cls)
        with Folder.for_loading(path) as folder:
            contents = Contents.load(folder, options, None, folder.name if mmap else None)
            if verify and contents.mapped is not None:
                contents.mapped.verify(range(len(contents.mapped.segments)))
        buffer._adopt(contents)
        return buffer

    @property
    def default_priority(self) -> float:
        """The priority of items added without one: the highest seen so far, starting at 1. It can be set."""
        return self._contents.engine.default_priority(0)

    @default_priority.setter
    def default_priority(self, priority: float) -> None:
        self._contents.engine.set_default_priority(0, checks.real("default_priority", priority))

    @property
    def nbytes(self) -> int:
        """What steps and their index take, in memory or in `directory`. Mapped steps count as nothing."""
        return self._contents.engine.nbytes()

    @property
    def max_size(self) -> int:
        """The most items that it holds. `len(buffer)` is how many it holds now."""
        return self._config.table.max_size

    @property
    def options(self) -> dict[str, Any]:
        """The constructor's arguments, `signature` aside."""
        return copy.deepcopy(self._config.arguments())

    @property
    def signature(self) -> dict[str, Any] | None:
        """Specs of one step's "obs", "action" and any "extras" as sampled, or None before the first."""
        fields = self._contents.known_fields()
        return fields.schema.sampled_signature() if fields else None

    def __len__(self) -> int:
        return self._contents.engine.size(0)

    def __repr__(self) -> str:
        state = (
            "closed" if isinstance(self._contents, _Closed) else f"{len(self):,} of {self.max_size:,} items"
        )
        return f"<ReplayBuffer: {state}, {self._config.table.sampler}{', shared' * self._config.shared}>"

    def __getstate__(self) -> dict[str, Any]:
        attributes = {name: value for name, value in vars(self).items() if name not in _OWN_ATTRIBUTES}
        return {"attributes": attributes, **pickled.state_of(self._contents, _is_being_lent.get())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state["attributes"])
        self._adopt(pickled.contents_from(state))

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        ForkingPickler.register(cls, _reduce_for_process)

    def _adopt(self, contents: Contents) -> Contents:
        self._config, self._contents = contents.options, contents
        return contents

    def _write(self, operation: str, write: Write) -> None:
        fields = self._contents.fields or self._contents.fields_for(operation, write)
        fields.native.write(OPERATIONS.index(operation), write, False)

    def _one_epoch(self, batch_size: int, deal: Deal | None, fields: Any = None) -> Iterator[ReplaySample]:
        return rows.one_pass(
            lambda: self._contents, lambda known: known.reader("epochs", fields), batch_size, deal
        )


def contents_of(buffer: ReplayBuffer) -> Contents:
    """For code that works on the core directly. Keep nothing of it, or `close` cannot free the memory."""
    return buffer._contents


def _reduce_for_process(buffer: ReplayBuffer) -> Any:
    token = _is_being_lent.set(pickled.is_lent_to_process(buffer._contents))
    try:
        state = {**buffer.__getstate__(), **pickled.for_process(buffer._contents)}
    finally:
        _is_being_lent.reset(token)
    return object.__new__, (type(buffer),), state


ForkingPickler.register(ReplayBuffer, _reduce_for_process)
