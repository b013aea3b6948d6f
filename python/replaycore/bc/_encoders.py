"""Turns nested observations into the rows of float32 features that a network reads."""

import math
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from replaycore._base import checks, nests
from replaycore._base.arrays import Array
from replaycore._schema.spec import Spec
from replaycore.bc._layout import MAX_ELEMENTS, Layout, LeafSpec, integer_range

_NAMED = ("float", "scale", "one_hot", "drop")
_MAX_DEFAULT_LEVELS = 1024
_FIT_CHUNK_ELEMENTS = 2**20
_NARROW: np.dtype[Any] = np.dtype(np.float32)
_WIDE: np.dtype[Any] = np.dtype(np.float64)
BYTE_SCALE = np.float32(1 / 255)
MEAN, SCALE = "normalizer/mean", "normalizer/scale"


class LeafEncoder:
    """One leaf's preprocessing. `kind` is one of _NAMED, or "custom" for a function."""

    def __init__(self, leaf: LeafSpec, choice: Any, known_size: int | None) -> None:
        self.leaf = leaf
        self.function = choice if callable(choice) else None
        if not (choice is None or callable(choice) or (isinstance(choice, str) and choice in _NAMED)):
            raise ValueError(
                f"preprocessing of {leaf.label}: expected None, a function or one of {_NAMED}, "
                f"got {reprlib.repr(choice)}"
            )
        self.kind: str = "custom" if callable(choice) else choice or _default_kind(leaf)
        self.size = 0 if self.kind == "drop" else leaf.size
        if self.kind == "one_hot":
            if leaf.spec.dtype.kind == "f":
                raise ValueError(f"preprocessing of {leaf.label}: 'one_hot' needs integers, got {leaf.spec}")
            self.low, self.high = (bound.ravel() for bound in integer_range(leaf))
            self.levels = int((self.high - self.low).max()) + 1
            self.size *= self.levels
        elif self.function is not None:
            self.size = np.size(self.function(_example(leaf.spec))) if known_size is None else known_size

    def __call__(self, rows: Array, dtype: np.dtype[Any]) -> Array:
        count = len(rows)
        if self.function is not None:
            result = np.asarray(self.function(rows))
            if (
                result.dtype.kind not in "biuf"
                or result.shape[:1] != (count,)
                or result.size != count * self.size
            ):
                raise ValueError(
                    f"preprocessing of {self.leaf.label}: expected {count} rows of {self.size} numbers, "
                    f"got {result.dtype}{list(result.shape)}"
                )
            rows = result
        rows = rows.reshape(count, -1)
        if self.kind == "one_hot":
            if np.any((rows < self.low) | (rows > self.high)):
                raise ValueError(
                    f"{self.leaf.label}: values {rows.min()} to {rows.max()} go outside {self.leaf.spec}"
                )
            levels = rows.astype(np.int64) - self.low
            rows = (levels[..., None] == np.arange(self.levels)).reshape(count, -1)
        features = rows.astype(dtype, copy=False)
        if rows.dtype.kind == "f" and not _is_finite(features.astype(np.float32, copy=False).ravel()):
            raise ValueError(
                f"{self.leaf.label} holds NaN or infinity (as float32), which would make the loss and the "
                "action non-finite. Repair or mask those steps."
            )
        return features * BYTE_SCALE if self.kind == "scale" else features


class Encoder:
    """Preprocesses each leaf, joins the results and, once fitted, standardises them.

    Features are centred in the dtype of the mean, which is float64 only if float32 would blur one of them.
    """

    def __init__(
        self, layout: Layout, choices: list[Any], known_sizes: list[int | None] | None = None
    ) -> None:
        parts = zip(layout.leaves, choices, known_sizes or [None] * len(choices), strict=True)
        with np.errstate(all="ignore"):  # Functions are tried on a made-up row to learn their width.
            self.parts = [LeafEncoder(*part) for part in parts]
        self.size = checks.integer(
            "the number of features", sum(part.size for part in self.parts), 1, MAX_ELEMENTS
        )
        self.statistics: dict[str, Array] = {}

    def __call__(self, rows: list[Array]) -> Array:
        if not self.statistics:
            return self._join(rows, _NARROW)
        mean = self.statistics[MEAN]
        features: Array = (self._join(rows, mean.dtype) - mean).astype(np.float32, copy=False)
        features *= self.statistics[SCALE]
        return features

    def measure(self, rows: list[Array]) -> dict[str, Array]:
        """Returns statistics that standardise `rows`. Bytes and one-hot features are in [0, 1] already."""
        free = np.repeat([p.kind in ("float", "custom") for p in self.parts], [p.size for p in self.parts])
        dtype, rounding = _NARROW, np.full(self.size, 1e-7)
        mean, deviation = self._moments(rows, dtype)
        if (blurred := free & (deviation < 1e-5 * np.abs(mean))).any():
            exact_mean, exact = self._moments(rows, _WIDE)
            blurred &= (exact != deviation) & (exact > 1e-8 + 1e-14 * np.abs(mean))
            if blurred.any():
                dtype, mean, deviation, rounding[blurred] = _WIDE, exact_mean, exact, 0
        varies = deviation > 1e-8 + rounding * np.abs(mean)  # Anything less is not to be amplified.
        return {
            MEAN: np.where(free, mean, 0).astype(dtype),
            SCALE: (1 / np.where(free & varies, deviation, 1)).astype(np.float32),
        }

    def _moments(self, rows: list[Array], dtype: np.dtype[Any]) -> tuple[Array, Array]:
        count, step = len(rows[0]), max(1, _FIT_CHUNK_ELEMENTS // self.size)
        chunks = [[leaf[start : start + step] for leaf in rows] for start in range(0, count, step)]
        origin = self._join([leaf[:1] for leaf in rows], dtype)[0].astype(
            np.float64
        )  # Keeps a constant exact.
        mean = origin + sum((self._join(chunk, dtype) - origin).sum(axis=0) for chunk in chunks) / count
        squares = sum(np.square(self._join(chunk, dtype) - mean).sum(axis=0) for chunk in chunks)
        return mean, np.sqrt(squares / count)

    def _join(self, rows: list[Array], dtype: np.dtype[Any]) -> Array:
        if len(rows) == 1:
            return self.parts[0](rows[0], dtype)
        features = [part(leaf, dtype) for part, leaf in zip(self.parts, rows, strict=True) if part.size]
        return features[0] if len(features) == 1 else np.concatenate(features, axis=1)


def choice_for(specs: Any, choice: Any, path: nests.Path) -> Any:
    """The preprocessing of the leaf at `path`. A dict may omit keys, and one choice covers a whole branch."""
    for depth, key in enumerate(path):
        if not nests.is_container(choice):
            break
        if isinstance(choice, Mapping) and isinstance(specs, dict) and choice.keys() <= specs.keys():
            choice = choice.get(key)
        elif not isinstance(choice, Mapping) and not isinstance(specs, dict) and len(choice) == len(specs):
            choice = choice[key]
        else:
            raise ValueError(
                f"{nests.path_name('preprocessing', path[:depth])}: expected the observation spec's keys "
                f"{list(specs if isinstance(specs, dict) else range(len(specs)))}, got {reprlib.repr(choice)}"
            )
        specs = specs[key]
    return choice


def _is_finite(values: Array) -> bool:
    """The sum of squares is quicker, and settles it unless it overflows."""
    return math.isfinite(values.dot(values)) or bool(np.isfinite(values).all())


def _default_kind(leaf: LeafSpec) -> str:
    spec = leaf.spec
    if spec.dtype == np.uint8:
        return "scale"
    if spec.dtype.kind in "iu" and not spec.shape and spec.minimum is not None and spec.maximum is not None:
        return "one_hot" if spec.maximum.item() - spec.minimum.item() < _MAX_DEFAULT_LEVELS else "float"
    return "float"


def _example(spec: Spec) -> Array:
    row = np.zeros((1, *spec.shape))
    if spec.minimum is not None or spec.maximum is not None:
        row = np.clip(row, spec.minimum, spec.maximum)
    return row.astype(spec.dtype)
