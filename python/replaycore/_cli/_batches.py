"""The batches that `replaycore clone` learns from."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

import replaycore as rc
from replaycore._base import nests
from replaycore._base.arrays import Array
from replaycore._cli._demonstrations import Demonstrations


class Batches:
    """Mixes some episodes of each source in the given shares.

    The mix draws only the numbers of steps, counted through all the sources. So training and validation
    share one copy of the data, which may be a mapped checkpoint.
    """

    def __init__(
        self,
        sources: list[Demonstrations],
        episodes: Sequence[list[int]],
        shares: list[float],
        sequence_length: int | None,
        rng: np.random.Generator,
    ) -> None:
        self._sources = sources
        self._firsts = [0, *itertools.accumulate(source.steps for source in sources)]
        self._shares: dict[Any, float] = {}
        for source, first, own, share in zip(sources, self._firsts, episodes, shares, strict=False):
            if own:
                spans = first + source.starts[own], source.lengths[own]
                self._shares[_numbers(*spans, sequence_length, int(rng.integers(2**32)))] = share
        total = sum(self._shares.values())
        self._mix = rc.MixedInput(
            {buffer: share / total for buffer, share in self._shares.items()}, seed=int(rng.integers(2**32))
        )

    def close(self) -> None:
        for buffer in self._shares:
            buffer.close()

    def sample(self, size: int) -> dict[str, Any]:
        """Has "obs" and "action", and for sequences "mask" and "is_first". Padding holds some other step."""
        drawn = self._mix.sample(size).data
        numbers = drawn["obs"]
        data = nests.apply(
            lambda rows: rows.reshape(numbers.shape + rows.shape[1:]), self._fetch(numbers.ravel())
        )
        return {**data, **{name: drawn[name] for name in ("mask", "is_first") if name in drawn}}

    def _fetch(self, numbers: Array) -> Any:
        if len(self._sources) == 1:
            return self._sources[0].fetch(numbers)
        owners = np.searchsorted(self._firsts, numbers, side="right") - 1
        parts = [self._sources[i].fetch(numbers[owners == i] - self._firsts[i]) for i in np.unique(owners)]
        return nests.rows(nests.join(parts), np.argsort(np.argsort(owners, kind="stable")))


def _numbers(starts: Array, lengths: Array, sequence_length: int | None, seed: int) -> rc.ReplayBuffer:
    """A buffer of episodes in which each observation is the number of its step."""
    size = int(np.sum(-(-lengths // (sequence_length or 1))))
    buffer = rc.ReplayBuffer(size, sequence_length=sequence_length, seed=seed)
    for start, length in zip(starts.tolist(), lengths.tolist(), strict=True):
        numbers, blank = np.arange(start, start + length + 1), np.zeros(length, bool)
        buffer.extend(numbers[:-1], blank, np.zeros(length, np.float32), numbers[1:], blank, blank)
        buffer.end_episode()
    return buffer
