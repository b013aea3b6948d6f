"""Prepares recorded episodes for `replaycore clone`: where they lie, their specs and their action range."""

import dataclasses
import math
import os
import reprlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import replaycore as rc
from replaycore._base import nests
from replaycore._base.arrays import Array
from replaycore._schema import paths
from replaycore._store import Folder
from replaycore.offline import Episode, _compact  # type: ignore[attr-defined]
from replaycore.views import Mask, Read

_SLACK = 1e-5  # Bounds that passed through text or another dtype are not exact.
_BLOCK_BYTES = 4 << 20
_Change = Callable[[Array], Array]


class Demonstrations:
    """The steps of one DATA argument, episode after episode in a buffer. A `role` is "obs" or "action".

    The buffer keeps them as they were recorded. They are made to fit the specs as they are fetched.
    """

    def __init__(self, name: str, buffer: rc.ReplayBuffer, *, is_copy: bool) -> None:
        self.name, self._buffer, self._keys = name, buffer, buffer.keys()
        table = buffer.episode_table()
        self.steps, self.lengths = len(self._keys), table["length"]
        self.starts = np.cumsum(self.lengths) - self.lengths
        if is_copy:
            returns = buffer.get(self._keys[self.starts], fields="extras").data["extras"]["return"]
        else:
            returns = table["reward_sum"].reshape(len(self.lengths), -1).sum(axis=1)
        finished = table["terminated"] | table["truncated"]
        # Of the finished episodes, or of all if the file marks no ends
        self.mean_return = float(np.mean(returns[finished] if finished.any() else returns))
        stored = buffer.signature or {}
        self.stored = {role: nests.with_tuples(stored[role]) for role in ("obs", "action")}
        self._specs = dict(self.stored)
        self._rescalings: dict[nests.Path, _Change] = {}
        self._telling: dict[nests.Path, Array] = {}

    @classmethod
    def open(cls, path: str, scratch: Path, options: dict[str, Any]) -> "Demonstrations":
        """A checkpoint is used where it lies if it can be. Other data is copied, to `scratch` if large."""
        folder = os.path.expanduser(path)
        is_as_saved = all(value in (None, {}) for name, value in options.items() if name != "on_bad_record")
        if is_as_saved and os.path.isdir(folder) and Folder.has_checkpoint(folder):
            buffer = rc.ReplayBuffer.load(folder, mmap=True, verify=True, shared=False)
            if _has_episodes_in_turn(buffer):
                return cls(path, buffer, is_copy=False)
            buffer.close()
        return cls(path, _compact(path, scratch, True, _for_cloning, **options), is_copy=True)

    def close(self) -> None:
        self._buffer.close()

    def fetch(self, steps: Array) -> dict[str, Any]:
        """The observations and actions of these steps, as the specs have them."""
        data = self._buffer.get(self._keys[steps], fields=("obs", "action")).data
        fetched = {role: nests.apply(_cast, specs, data[role]) for role, specs in self._specs.items()}
        if self._rescalings:
            fetched["action"] = nests.map_leaves(
                lambda path, rows: self._rescalings.get(path, np.asarray)(rows), fetched["action"], "action"
            )
        return fetched

    def _blocks(self, role: str, path: nests.Path) -> Iterator[Array]:
        """Every row of one leaf as it is stored, and the final observations."""
        spec = nests.at(self.stored[role], path)
        size = max(1, _BLOCK_BYTES // max(256, 8 * math.prod(spec.shape)))
        last_keys = self._keys[self.starts + self.lengths - 1]
        for root, keys in ((role, self._keys), ("next_obs", last_keys))[: 1 + (role == "obs")]:
            for start in range(0, len(keys), size):
                data = self._buffer.get(keys[start : start + size], fields=[(root, *path)]).data
                yield nests.at(data[root], path)

    @np.errstate(all="ignore")
    def telling_rows(self, role: str, path: nests.Path) -> Array:
        """Four rows that stand for all of a leaf's in every check.

        For each element they have its extremes and, if it has them, a fraction and a value beyond float32.
        """
        if (role, *path) not in self._telling:
            found = None
            for block in self._blocks(role, path):
                rows = block if found is None else np.concatenate([found, block])
                odd = [rows[:2]]
                if rows.dtype.kind == "f" or rows.itemsize > 2:
                    tests = np.floor(rows) != rows, rows.astype(np.float32) != rows
                    odd = [np.take_along_axis(rows, test.argmax(axis=0)[None], 0) for test in tests]
                found = np.concatenate([rows.min(axis=0)[None], rows.max(axis=0)[None], *odd])
            assert found is not None
            self._telling[(role, *path)] = found
        return self._telling[(role, *path)]

    def check_structure(self, role: str, expected: Any) -> None:
        """It must have an array of numbers wherever `expected` has a leaf."""
        where = f"{self.name}: {role}"
        nests.conform(self.stored[role], expected, where)
        for path, _ in nests.flatten(expected):
            spec = nests.at(self.stored[role], path)
            if nests.is_container(spec) or spec.dtype.kind not in "biuf":
                label = nests.path_name(where, path)
                raise ValueError(f"{label}: expected an array of numbers, got {reprlib.repr(spec)}")

    def conformed_rows(self, role: str, path: nests.Path, spec: rc.Spec) -> Array:
        """The telling rows in the spec's shape and dtype. Raises if any value would not survive that."""
        return _conformed(self.telling_rows(role, path), spec, f"{self.name}: {nests.path_name(role, path)}")

    def conform(self, role: str, specs: Any) -> None:
        """Gives the observations or actions the specs' shapes and dtypes, without changing a value."""
        self.check_structure(role, specs)
        for path, spec in nests.flatten(specs):
            stored = nests.at(self.stored[role], path)
            # That spares a pass over the cameras.
            if stored.dtype.kind == "f" or (stored.shape, stored.dtype) != (spec.shape, spec.dtype):
                self.conformed_rows(role, path, spec)
        self._specs[role] = specs

    def fit_actions(self, specs: Any, rescale: list[float] | None, warn: Callable[[str], None]) -> None:
        """Brings conformed actions into the environment's range.

        `rescale` is None to clip them, [low, high] to map that range onto the environment's, or [] to map
        whichever range they seem to have, if they don't fit.
        """
        for path, spec in nests.flatten(specs):
            rows, label = self.conformed_rows("action", path, spec), nests.path_name("action", path)
            what = f"{self.name}: {label} runs from {_span(rows, rows)}"
            if spec.dtype.kind == "f":
                low, high = _bounds(spec)
                blocks = (_cast(spec, block) for block in self._blocks("action", path))
                count = sum(
                    np.count_nonzero((each < low - _SLACK) | (each > high + _SLACK)) for each in blocks
                )
                outside = count / (self.steps * rows[0].size)
                self._rescalings[path] = _rescaling(rows, outside, spec, what, rescale, warn)
            elif np.any((rows < spec.minimum) | (rows > spec.maximum)):
                raise ValueError(f"{what}, but the environment takes {_span(spec.minimum, spec.maximum)}")

    def split(self, share: float, rng: np.random.Generator) -> tuple[list[int], list[int]]:
        """Returns training and validation episodes. Neighbouring steps are alike, so episodes stay whole."""
        count = len(self.lengths)
        held_out = min(count - 1, max(1, round(share * count))) if share else 0
        shuffled = rng.permutation(count).tolist()
        return shuffled[held_out:], shuffled[:held_out]


def _has_episodes_in_turn(buffer: rc.ReplayBuffer) -> bool:
    """Several streams would have mingled their steps."""
    try:
        lengths, keys = buffer.episode_table()["length"], buffer.keys()
    except ValueError:  # It keeps no episodes, which the reader explains.
        return False
    if not 0 < len(keys) == lengths.sum():
        return False
    view = buffer.view({"before": Read("reward", -1), "is_real": Mask("before")})
    firsts = view.get(keys[np.cumsum(lengths) - lengths], skip_missing=True)  # Those before may have gone.
    return not firsts.data["is_real"].any()


def _for_cloning(episode: Episode) -> Episode:
    """Every policy is imitated, any reward will do, and a last step needs no real next observation."""
    count = len(episode)
    return dataclasses.replace(
        episode,
        reward=np.zeros(count, np.float32),
        extras={"return": np.full(count, float(episode.reward.sum()))},
        has_final_obs=True,
        policy_id=None,
    )


def infer_specs(sources: list[Demonstrations], role: str) -> Any:
    """Returns specs that hold every source. Actions are bounded by the data's range."""

    def infer(named: nests.Path, first: rc.Spec) -> rc.Spec:
        path = paths.find(example, named) or ()

        def rows_as(spec: rc.Spec) -> Array:
            return np.concatenate([source.conformed_rows(role, path, spec) for source in sources])

        dtype = np.result_type(*{nests.at(source.stored[role], path).dtype for source in sources})
        shape = first.shape
        if dtype.kind == "f":
            is_blurred = dtype.itemsize > 4 and _is_blurred(rows_as(rc.Spec(shape, np.float64)))
            dtype = np.dtype(np.float64 if is_blurred else np.float32)
        elif shape == (1,) and role == "action":  # Stable-Baselines stores a discrete action as [N, 1].
            shape = ()
        unbounded = rc.Spec(shape, dtype)
        if role == "action" or (dtype.kind == "i" and not shape):
            rows = rows_as(unbounded)
            return rc.Spec(shape, dtype, rows.min(axis=0), rows.max(axis=0))
        return unbounded

    example = sources[0].stored[role]
    for source in sources:
        source.check_structure(role, example)
    return nests.map_leaves(infer, example, role)


@np.errstate(all="ignore")
def _is_blurred(rows: Array) -> bool:
    """Whether an element varies so little about its size, as a timestamp does, that float32 would lose it."""
    low, high = rows.min(axis=0), rows.max(axis=0)
    narrow = (high - low > 1e-8 + 1e-14 * np.abs(high)) & (high - low < 1e-4 * np.abs(high))
    return bool(np.any(narrow & (rows.astype(np.float32) != rows)))


def _cast(spec: rc.Spec, rows: Array) -> Array:
    return rows.astype(spec.dtype, copy=False).reshape(len(rows), *spec.shape)


def _conformed(array: Array, spec: rc.Spec, where: str) -> Array:
    shape, dtype = spec.shape, spec.dtype
    if [n for n in array.shape[1:] if n != 1] != [n for n in shape if n != 1]:
        raise ValueError(
            f"{where} has shape {array.shape[1:]}, but the environment or the first source has {shape}"
        )
    with np.errstate(all="ignore"):
        cast = array.astype(dtype, copy=False)
    if dtype.kind == "f" and not np.isfinite(cast).all():
        raise ValueError(f"{where} holds NaN or infinity (as {dtype})")
    if dtype.kind != "f" and np.any(cast != array):
        raise ValueError(f"{where} holds {array[cast != array][0]}, but the environment's is {dtype}")
    return cast.reshape(len(array), *shape)


def _bounds(spec: rc.Spec) -> tuple[Array, Array]:
    return np.asarray(spec.minimum, np.float64), np.asarray(spec.maximum, np.float64)


def _rescaling(
    rows: Array,
    outside: float,
    spec: rc.Spec,
    what: str,
    rescale: list[float] | None,
    warn: Callable[[str], None],
) -> _Change:
    """`rows` has the actions' extremes, and `outside` is the share of their values beyond the spec."""

    def clipped(actions: Array) -> Array:
        return np.asarray(np.clip(actions, low, high), spec.dtype)

    low, high = _bounds(spec)
    bounded = bool(np.isfinite(low).all() and np.isfinite(high).all())
    in_unit_range = np.abs(rows).max() <= 1 + _SLACK
    seems_normalised = bounded and in_unit_range and bool(np.any(low < -1) or np.any(high > 1))
    takes = f"the environment takes {_span(low, high)}"
    if rescale or (rescale is not None and (outside or seems_normalised)):
        if not bounded:
            raise ValueError(f"--rescale-actions needs finite bounds, but {takes}")
        start, stop = rescale or ((-1, 1) if in_unit_range else (float(rows.min()), float(rows.max())))
        if start == stop:
            raise ValueError(f"{what}, so its range is unknown: pass --rescale-actions LOW HIGH")
        if rows.min() < start - _SLACK or rows.max() > stop + _SLACK:
            warn(f"{what}, beyond the {_span(start, stop)} given to --rescale-actions; the excess is clipped")
        if not rescale:
            warn(f"{what}; rescaled from {_span(start, stop)}, as {takes}")
        return lambda actions: clipped(low + (actions - start) / (stop - start) * (high - low))
    if outside:
        warn(
            f"{what}, but {takes}: {outside:.1%} of the values are clipped. "
            "--rescale-actions maps them instead."
        )
    elif seems_normalised:
        warn(f"{what}, but {takes}. If it was recorded on a scale of -1 to 1, pass --rescale-actions.")
    return clipped


def _span(low: Any, high: Any) -> str:
    return f"{np.min(low):.4g} to {np.max(high):.4g}"
