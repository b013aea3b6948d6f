"""Fills a ReplayBuffer from files or from other episodes."""

import collections
import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import tqdm

from replaycore._base import checks, nests
from replaycore._buffer import ReplayBuffer
from replaycore._schema.steps import Windows
from replaycore.offline import _columns, _files, _given
from replaycore.offline._episode import Episode, transitions, with_last_step, with_real_next_obs
from replaycore.offline._options import Layout, OnBadRecord, Options, count
from replaycore.offline._source import Source, of_one_policy
from replaycore.offline._spool import Spool
from replaycore.offline._survey import Survey

_EPISODE_OVERHEAD = 2048  # bytes of Python objects, which outweigh the data of a very short episode


def load(
    path: _files.Paths | _given.Episodes,
    *,
    max_size: int | None = None,
    columns: Mapping[str, Any] | None = None,
    layout: Layout | None = None,
    resize: tuple[int, int] | None = None,
    split: str | None = None,
    keep_last_step: bool = False,
    policy_id: str | None = None,
    max_episode_steps: int | None = None,
    on_bad_record: OnBadRecord = "raise",
    storage_options: Mapping[str, Any] | None = None,
    progress: bool | None = None,
    **buffer_options: Any,
) -> ReplayBuffer:
    """Returns a new ReplayBuffer that holds the data.

    Where a file has no final observation, an episode's last step is kept only if it terminated. Otherwise it
    is dropped and the one before is marked truncated, so no learner bootstraps from an invented observation.

    Args:
        path: As for `read`, like `columns`, `layout`, `resize`, `split`, `policy_id`, `max_episode_steps`,
            `on_bad_record` and `storage_options`. Or a ReplayBuffer, or any iterable of `Episode`.
        keep_last_step: Keeps that last step after all, marked truncated and with `next_obs` repeating `obs`.
            Cloning needs no next observation. A buffer or a checkpoint always keeps the steps that it has.
        max_size: The buffer's capacity in items. The default is exactly the data, and less is an error.
        progress: Shows a progress bar. The default is to do so if stderr is a terminal.
        **buffer_options: ReplayBuffer's options, such as `n_step`, `sampler` or `storage`. With `directory`,
            the data may be far larger than memory.
    """
    window = _window(buffer_options)
    if max_size is not None:
        max_size = count("max_size", max_size)
    keep_last_step = checks.flag("keep_last_step", keep_last_step)
    options = Options(columns, policy_id, max_episode_steps, on_bad_record, layout, resize, split, progress)
    source = Source(path, options, storage_options, "load")
    usable = with_last_step if keep_last_step or source.is_buffer else with_real_next_obs
    directory = buffer_options.get("directory")
    return filled(source, usable, window, max_size, progress, directory, lambda *_: buffer_options)


def filled(
    source: Source,
    usable: Callable[[Episode], Episode | None],
    window: tuple[int, int],
    max_size: int | None,
    progress: bool | None,
    directory: _files.Path | None,
    options_for: Callable[[Survey, int], Mapping[str, Any]],
) -> ReplayBuffer:
    """Takes stock of the episodes, makes a buffer with `options_for` their form and steps, and fills it.

    With a `directory`, little waits in memory between the two passes.
    """
    length, period = window
    with Spool(directory) as spool:
        first = _usable(_counted(source.episodes(skims=True), "Reading", None, progress), source.name, usable)
        survey, lengths, kept = _first_pass(first, source, spool)
        has_skimmed, skipped = source.has_skimmed, source.skipped
        # Windows start every `period` steps, until one reaches the episode's end.
        items_in = {n: min(1 - (-max(n - length, 0) // period), -(-n // period)) for n in lengths}
        items = sum(count * items_in[steps] for steps, count in lengths.items())
        if items == 0:
            raise ValueError(
                f"{source.name}: every episode is one step with no next observation. "
                "keep_last_step=True keeps such steps"
            )
        if max_size is not None and max_size < items:
            raise ValueError(f"load: max_size is {max_size:,}, but {source.name} holds {items:,} items")

        changed = f"{source.name}: the data changed while it was being loaded"
        total = sum(steps * count for steps, count in lengths.items())
        buffer = ReplayBuffer(items if max_size is None else max_size, **options_for(survey, total))
        try:
            episodes = _usable(source.episodes(), source.name, usable) if kept is None else kept
            for episode in _counted(episodes, "Loading", total, progress):
                lengths[len(episode)] -= 1
                if kept is None and (lengths[len(episode)] < 0 or not survey.fits(episode)):
                    raise ValueError(changed)
                _add(buffer, survey.conform(episode))
            # Damage within a video shows only once it is decoded.
            if any(lengths.values()) and not (has_skimmed and source.skipped > skipped):
                raise ValueError(changed)
            items -= sum(count * items_in[steps] for steps, count in lengths.items())
            source.give_warnings(depth=2)
            if len(buffer) < items:
                warnings.warn(
                    f"load: the buffer kept {len(buffer):,} of the {items:,} items in {source.name}. "
                    "Raise max_bytes to keep them all",
                    stacklevel=3,
                )
        except BaseException:
            buffer.close()
            raise
    return buffer


def _add(buffer: ReplayBuffer, episode: Episode) -> None:
    """Only `add_episode` can tell views that a final observation is missing."""
    if episode.has_final_obs:
        buffer.extend(*transitions(episode), extras=episode.extras or None)
        buffer.end_episode()
    else:
        buffer.add_episode(episode)


def _window(options: Mapping[str, Any]) -> tuple[int, int]:
    """An item's length and period in steps. A transition counts as a window of one."""
    try:  # A misspelt option or folder should not wait for the data to be read.
        bound = inspect.signature(ReplayBuffer).bind(1, **options)
    except TypeError as error:
        raise TypeError(f"load: {error}") from None
    bound.apply_defaults()
    if options.get("directory") is not None:
        ReplayBuffer(1, directory=options["directory"]).close()
    windows = Windows.checked(*map(bound.arguments.get, ("n_step", "gamma", "sequence_length", "period")))
    return windows.sequence_length or 1, windows.period


def _usable(
    episodes: Iterator[Episode], name: str, with_end: Callable[[Episode], Episode | None]
) -> Iterator[Episode]:
    for episode in of_one_policy(episodes, name):
        if (usable := with_end(episode)) is not None:
            yield usable


def _first_pass(
    episodes: Iterable[Episode], source: Source, spool: Spool
) -> tuple[Survey, collections.Counter[int], Iterable[Episode] | None]:
    """Learns the schema and the episodes' lengths. Keeps the episodes too, or None to read them again."""
    survey, lengths = Survey(), collections.Counter[int]()
    kept: collections.deque[Episode] = collections.deque()
    kept_bytes = 0
    for episode in episodes:
        if not lengths:
            _refuse_text(episode)
        survey.add(episode)
        lengths[len(episode)] += 1
        kept_bytes += _EPISODE_OVERHEAD + _columns.nbytes((episode.obs, episode.action, episode.extras))
        if not source.can_repeat:  # Its maker may also reuse the arrays.
            spool.append(episode)
        elif kept_bytes <= spool.memory_bytes and not source.has_skimmed:
            kept.append(episode)
        else:
            kept.clear()
    return survey, lengths, spool if not source.can_repeat else _draining(kept) if kept else None


def _refuse_text(episode: Episode) -> None:
    for role in ("obs", "action"):
        for name, leaf in nests.named_leaves(getattr(episode, role), role):
            if leaf.dtype.kind == "U":
                raise ValueError(
                    f"load: {name} is text, which a buffer cannot hold. "
                    f"Pick the other fields, as in columns={{{role!r}: 'COLUMN/FIELD'}}"
                )


def _draining(kept: collections.deque[Episode]) -> Iterator[Episode]:
    while kept:
        yield kept.popleft()


def _counted(
    episodes: Iterable[Episode], what: str, total: int | None, show: bool | None
) -> Iterator[Episode]:
    disable = None if show is None else not show
    with tqdm.tqdm(
        desc=what, total=total, unit=" steps", unit_scale=True, leave=False, disable=disable
    ) as bar:
        for episode in episodes:
            yield episode
            bar.update(len(episode))
