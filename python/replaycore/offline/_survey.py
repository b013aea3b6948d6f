"""Finds the one set of fields and dtypes that fits every episode, for outputs that need a fixed schema."""

import dataclasses

import numpy as np

from replaycore._base import nests
from replaycore._base.arrays import Array
from replaycore.offline import _columns
from replaycore.offline._columns import Nest
from replaycore.offline._episode import Episode


class Survey:
    """JSON has no dtypes, so a first episode of whole numbers must not make the later ones integers."""

    def __init__(self) -> None:
        # Arrays of no rows stand for each field's dtype and shape.
        self._core: dict[str, Nest] = {}
        self._extras: dict[str, Nest] = {}

    def add(self, episode: Episode) -> None:
        core = _core_of(episode)
        if not self._core:
            self._core, self._extras = _columns.without_rows((core, episode.extras))
            return
        for name, known in self._core.items():
            if _columns.layout(core[name]) != _columns.layout(known):
                found, wanted = _columns.describe(core[name], name), _columns.describe(known, name)
                raise ValueError(f"an episode has {found}, but the first has {wanted}")
        shared = {name: self._extras[name] for name in _columns.shared([self._extras, episode.extras])}
        self._core = nests.apply(_widened, self._core, core)
        self._extras = nests.apply(_widened, shared, episode.extras)

    @property
    def forms(self) -> dict[str, Nest]:
        """Arrays of no rows for `obs`, `action`, `reward` and `extras`."""
        return {**self._core, "extras": self._extras}

    def fits(self, episode: Episode) -> bool:
        """Whether it has every field that was found, in the same form."""
        pairs = (self._core, _core_of(episode)), (self._extras, episode.extras)
        return all(_columns.shared(pair) == list(pair[0]) for pair in pairs)

    def conform(self, episode: Episode) -> Episode:
        """Widens the episode's dtypes to the common ones, and keeps the extras that every episode has."""
        core = nests.apply(_cast, self._core, _core_of(episode))
        return dataclasses.replace(episode, **core, extras=nests.apply(_cast, self._extras, episode.extras))


def _core_of(episode: Episode) -> dict[str, Nest]:
    return {"obs": episode.obs, "action": episode.action, "reward": episode.reward}


def _widened(known: Array, leaf: Array) -> Array:
    return known if known.dtype == leaf.dtype else known.astype(np.promote_types(known.dtype, leaf.dtype))


def _cast(known: Array, leaf: Array) -> Array:
    return leaf.astype(known.dtype, casting="safe", copy=False)
