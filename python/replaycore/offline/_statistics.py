"""The figures by which observations and actions are normalised."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from replaycore._base import nests
from replaycore._base.arrays import Array
from replaycore._schema import paths
from replaycore.offline import _cameras, _files, _given, _limits
from replaycore.offline._options import Layout, OnBadRecord, Options
from replaycore.offline._source import Source, of_one_policy
from replaycore.offline._survey import Survey

_QUANTILES = {"q01": 0.01, "q99": 0.99}
_BLOCK = 1 << 18  # values at a time, so that their float64 copies stay in the cache
_LEAST_SAMPLE = 256  # rows
_BYTES = np.arange(256.0)[:, None]


def statistics(
    source: _files.Paths | _given.Episodes,
    *,
    columns: Mapping[str, Any] | None = None,
    layout: Layout | None = None,
    resize: tuple[int, int] | None = None,
    split: str | None = None,
    policy_id: str | None = None,
    max_episode_steps: int | None = None,
    on_bad_record: OnBadRecord = "raise",
    storage_options: Mapping[str, Any] | None = None,
) -> dict[Any, dict[str, Array]]:
    """Returns `mean`, `std`, `min`, `max`, `q01` and `q99` for each path of `obs` and `action`.

    Each is a float64 array with the shape of one step, or with one value a channel for a camera. Final
    observations count. Text is left out, and so are NaN and infinity, with a warning. The quantiles of a
    field with very many values come from a sample of its steps.

    Args:
        source: A path as for `read`, whose other options are the same; a ReplayBuffer; or an iterable of
            `Episode`.

    Returns:
        A dict by path, such as "action" or "obs/images/top". A path is a tuple if a key has a "/" in it, or
        is text that spells a whole number.
    """
    options = Options(columns, policy_id, max_episode_steps, on_bad_record, layout, resize, split)
    opened = Source(source, options, storage_options, "statistics")
    tallies: dict[nests.Path, Tally] = {}
    survey = Survey()
    for episode in of_one_policy(opened.episodes(), opened.name):
        survey.add(episode)  # It refuses a change of form.
        obs = episode.obs if episode.has_final_obs else nests.rows(episode.obs, slice(-1))
        for path, leaf in [*nests.flatten(obs, ("obs",)), *nests.flatten(episode.action, ("action",))]:
            if leaf.dtype.kind != "U":
                if path not in tallies:
                    tallies[path] = Tally(leaf, str(path))
                tallies[path].add(leaf)
    opened.give_warnings()
    named = {paths.spell(path): tally for path, tally in tallies.items()}
    for name, tally in named.items():
        if tally.not_finite:
            message = (
                f"statistics: {tally.not_finite:,} values of {name} are NaN or infinite, and are left out"
            )
            warnings.warn(message, stacklevel=2)
    return {name: tally.figures() for name, tally in named.items()}


class Tally:
    """One field's figures, in bounded memory.

    Attributes:
        size: The number of elements or channels.
    """

    def __init__(self, rows: Array, name: str) -> None:
        self._axis = _cameras.height_axis(rows.shape[1:], rows.dtype, name)
        self.is_by_channel = self._axis is not None
        self._shape = (
            rows.shape[1:] if self._axis is None else _cameras.by_channel(rows, self._axis).shape[-1:]
        )
        self.size, self.not_finite = math.prod(self._shape), 0
        self._count, self._mean, self._squares = np.zeros((3, self.size))
        self._low, self._high = np.full(self.size, np.inf), np.full(self.size, -np.inf)
        self._bytes = np.zeros((256, self.size if self.is_by_channel else 0), np.int64)  # how often each came
        self._sample: list[Array] = []  # Each other row is here with the chance `_share`.
        self._sampled, self._share, self._random = 0, 1.0, np.random.default_rng(0)

    def add(self, rows: Array) -> None:
        if not rows.size:
            return
        step = max(1, _BLOCK // rows[0].size)
        for start in range(0, len(rows), step):
            block = rows[start : start + step]
            block = (block if self._axis is None else _cameras.by_channel(block, self._axis)).reshape(
                -1, self.size
            )
            if self.is_by_channel and block.dtype == np.uint8:
                for channel in range(self.size):
                    self._bytes[:, channel] += np.bincount(block[:, channel], minlength=256)
            else:
                self._add_numbers(block.astype(np.float64))

    def _add_numbers(self, values: Array) -> None:
        is_finite = np.isfinite(values)
        if not is_finite.all():
            self.not_finite += values.size - int(np.count_nonzero(is_finite))
            values[~is_finite] = np.nan
        count = is_finite.sum(axis=0)
        mean = np.nansum(values, axis=0) / np.maximum(count, 1)
        self._merge(count, mean, np.nansum((values - mean) ** 2, axis=0))
        self._low = np.fmin(self._low, np.fmin.reduce(values))
        self._high = np.fmax(self._high, np.fmax.reduce(values))
        self._sample.append(values if self._share == 1 else self._thinned(values, self._share))
        self._sampled += len(self._sample[-1])
        if self._sampled > max(_LEAST_SAMPLE, _limits.QUANTILE_VALUES // self.size):
            self._sample, self._share = [self._thinned(np.concatenate(self._sample), 0.5)], self._share / 2
            self._sampled = len(self._sample[0])
        elif len(self._sample) > 4096:  # Many short episodes would cost more as objects than as values.
            self._sample = [np.concatenate(self._sample)]

    def _thinned(self, values: Array, share: float) -> Array:
        return np.asarray(values[self._random.random(len(values)) < share])

    def _merge(self, count: Array, mean: Array, squares: Array) -> None:
        """Sums of squares are about each part's own mean, so a large offset costs no precision."""
        total, shift = self._count + count, mean - self._mean
        share = count / np.maximum(total, 1)
        self._squares = self._squares + squares + shift**2 * self._count * share
        self._count, self._mean = total, self._mean + shift * share

    def figures(self) -> dict[str, Array]:
        """Ends the tally."""
        quantiles = self._byte_figures() if self._bytes.any() else self._sampled_quantiles()
        figures = {
            "mean": self._mean,
            "std": np.sqrt(self._squares / np.maximum(self._count, 1)),
            "min": self._low,
            "max": self._high,
            **dict(zip(_QUANTILES, quantiles, strict=True)),
        }
        return {
            name: np.where(self._count, values, np.nan).reshape(self._shape)
            for name, values in figures.items()
        }

    def _sampled_quantiles(self) -> Array:
        values = np.concatenate([np.empty((0, self.size)), *self._sample])
        if not values.size:
            return np.full((len(_QUANTILES), self.size), np.nan)
        values[:, np.isnan(values).all(axis=0)] = 0
        quantile = np.nanquantile if self.not_finite else np.quantile
        return np.asarray(quantile(values, list(_QUANTILES.values()), axis=0, overwrite_input=True))

    def _byte_figures(self) -> Array:
        """Merges the counts of bytes into the moments, and returns the quantiles."""
        counts, total = self._bytes, self._bytes.sum(axis=0)
        mean = (counts * _BYTES).sum(axis=0) / total
        self._merge(total, mean, (counts * (_BYTES - mean) ** 2).sum(axis=0))
        self._low = np.fmin(self._low, np.where(counts, _BYTES, np.inf).min(axis=0))
        self._high = np.fmax(self._high, np.where(counts, _BYTES, -np.inf).max(axis=0))
        if not self._sample:
            return self._at_ranks(np.array(list(_QUANTILES.values())) * (total[0] - 1))
        # Some episodes had floats, so the bytes join their sample.
        share = min(self._share, _limits.QUANTILE_VALUES / total.sum())
        self._sample = [self._thinned(values, share / self._share) for values in self._sample]
        self._sample.append(self._at_ranks(np.linspace(0, total[0] - 1, round(total[0] * share))))
        return self._sampled_quantiles()

    def _at_ranks(self, ranks: Array) -> Array:
        """The bytes at those places in sorted order, interpolated as numpy does."""
        below, above = (
            np.stack(
                [np.searchsorted(ends, whole, side="right") for ends in self._bytes.cumsum(axis=0).T], axis=1
            )
            for whole in (np.floor(ranks), np.ceil(ranks))
        )
        return np.asarray(below + (above - below) * (ranks % 1)[:, None])
