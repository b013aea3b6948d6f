"""How a network's outputs become one action leaf, and how far they are from a demonstrated one.

Each head reads `width` columns of the outputs. Its `loss` returns a non-negative loss for each of the N rows,
the gradient of each row's loss for its columns, and how many discrete elements the greedy choice matches.
"""

import abc
import functools
from typing import Any, NamedTuple

import numpy as np

from replaycore._base import checks
from replaycore._base.arrays import Array
from replaycore.bc._layout import LeafSpec, integer_range
from replaycore.bc._nets import MAX_WIDTH, ONE, TOO_LARGE, ones, sigmoid

MIN_DEVIATION = 1e-3


class Exploration(NamedTuple):
    epsilon: float
    noise: float

    @classmethod
    def checked(cls, epsilon: Any, noise: Any, prefix: str = "") -> "Exploration":
        return cls(
            checks.real(f"{prefix}epsilon_greedy", epsilon, 0, 1),
            checks.real(f"{prefix}exploration_noise", noise, 0, below=TOO_LARGE),
        )


class Head(abc.ABC):
    leaf: LeafSpec
    width: int
    low: Array
    high: Array

    @functools.cached_property
    def _bounds(self) -> list[Array]:
        """Scalars where the elements agree, since broadcasting along short rows is slow."""
        return [np.array(b.flat[0]) if np.all(b == b.flat[0]) else b for b in (self.low, self.high)]

    def check(self, actions: Array) -> None:
        low, high = self._bounds
        inside = (actions >= low) & (actions <= high)
        if np.count_nonzero(inside) < inside.size:  # Several times faster than `all` on one batch
            value = actions[~inside][0]
            advice = "Correct or rescale the data, or widen the action spec."
            if not np.isfinite(value):
                advice = "It would make the loss non-finite: repair or mask those steps."
            raise ValueError(f"{self.leaf.label} holds {value}, which is outside {self.leaf.spec}. {advice}")

    @abc.abstractmethod
    def predictions(self, outputs: Array) -> Array:
        """Returns the outputs in the shape that a `loss_fn` sees."""

    @abc.abstractmethod
    def loss(self, outputs: Array, actions: Array) -> tuple[Array, Array, int]: ...

    @abc.abstractmethod
    def greedy(self, outputs: Array) -> Array: ...

    @abc.abstractmethod
    def explore(self, outputs: Array, exploration: Exploration, rng: np.random.Generator) -> Array: ...


class Categorical(Head):
    """Logits for each element, where class i is the action `minimum + i`. Scored by cross-entropy."""

    def __init__(self, leaf: LeafSpec) -> None:
        self.leaf = leaf
        self.low, self.high = integer_range(leaf)
        self.counts = self.high - self.low + 1
        self.classes = int(self.counts.max())
        self.width = checks.integer(
            f"the number of logits for {leaf.label}", leaf.size * self.classes, 1, MAX_WIDTH
        )
        self._is_ragged = bool(self.counts.min() < self.classes)

    @property
    def allowed(self) -> Array:
        """Which logits stand for an action: an element may have fewer classes than the others."""
        allowed: Array = np.arange(self.classes) < self.counts[..., None]
        return allowed

    def predictions(self, outputs: Array) -> Array:
        return outputs.reshape(-1, *self.leaf.spec.shape, self.classes)

    def loss(self, outputs: Array, actions: Array) -> tuple[Array, Array, int]:
        labels = (actions.astype(np.int64, copy=False) - self.low).ravel()
        if self._is_ragged:
            outputs = np.where(self.allowed.ravel(), outputs, np.float32(-np.inf))
        outputs = outputs.reshape(-1, self.classes)
        best = outputs.argmax(axis=1)
        starts = _starts(*outputs.shape)
        chosen = starts + labels
        # Repeating a column is faster than broadcasting it along short rows.
        shifted = outputs.ravel() - outputs.take(starts + best).repeat(self.classes)
        gradient = np.exp(shifted)
        totals = gradient.reshape(outputs.shape).dot(ones(self.classes))
        gradient /= totals.repeat(self.classes)
        gradient[chosen] -= ONE
        losses = np.log(totals) - shifted[chosen]
        if self.width > self.classes:
            losses = losses.reshape(len(actions), -1).sum(axis=1)
        return losses, gradient.reshape(-1, self.width), int(np.count_nonzero(best == labels))

    def greedy(self, outputs: Array) -> Array:
        labels = np.where(self.allowed, self.predictions(outputs), -np.inf).argmax(axis=-1)
        actions: Array = (labels + self.low).astype(self.leaf.spec.dtype)
        return actions

    def explore(self, outputs: Array, exploration: Exploration, rng: np.random.Generator) -> Array:
        greedy = self.greedy(outputs)
        uniform = rng.integers(self.low, self.high, greedy.shape, endpoint=True).astype(greedy.dtype)
        return np.where(rng.random(greedy.shape) < exploration.epsilon, uniform, greedy)


@functools.lru_cache(maxsize=8)
def _starts(rows: int, width: int) -> Array:
    return np.arange(0, rows * width, width)


class SquaredError(Head):
    """The action itself, scored by the mean over its elements of the squared error.

    Once scaled, its loss is still in the action's units, but its gradient is that of the error in the
    network's. Otherwise the largest element would drown the others.
    """

    mean: Array | None = None  # This and `log_scale` are views of the model's variables.
    log_scale: Array

    def __init__(self, leaf: LeafSpec) -> None:
        self.leaf = leaf
        self.width = checks.integer(f"the size of {leaf.label}", leaf.size, 1, MAX_WIDTH)
        spec, largest = leaf.spec, float(np.finfo(leaf.spec.dtype).max)
        low, high = (
            np.broadcast_to(default if bound is None else bound, spec.shape)
            .astype(np.float64)
            .clip(-largest, largest)
            for bound, default in ((spec.minimum, -largest), (spec.maximum, largest))
        )
        self.low, self.high = low.astype(spec.dtype), high.astype(spec.dtype)
        with np.errstate(all="ignore"):
            # A bound like 0.1 may round outwards in the spec's dtype. Data may sit there; a policy may not.
            floor = np.where(self.low < low, np.nextafter(self.low, self.high), self.low)
            self.ceiling = np.where(self.high > high, np.nextafter(self.high, floor), self.high)
            self.floor = floor
            bounded = (low > -min(largest, 1e30)) & (high < min(largest, 1e30))
            self.half_range = np.where(bounded, (high - low) / 2, 1).astype(np.float32)
        self.working_dtype = np.promote_types(spec.dtype, np.float32)

    @property
    def scale(self) -> Array:
        return ones(self.leaf.size) if self.mean is None else np.exp(self.log_scale)

    def predictions(self, outputs: Array) -> Array:
        actions = outputs[:, : self.leaf.size]
        if self.mean is not None:
            actions = actions * self.scale + self.mean.astype(self.working_dtype)
        return actions.reshape(-1, *self.leaf.spec.shape)

    def loss(self, outputs: Array, actions: Array) -> tuple[Array, Array, int]:
        errors = outputs - self._targets(actions)
        squares = np.square(errors if self.mean is None else errors * self.scale)
        return squares.dot(ones(self.width)) / self.width, errors * (2 / self.width), 0

    def greedy(self, outputs: Array) -> Array:
        return self._within_spec(self.predictions(outputs))

    def explore(self, outputs: Array, exploration: Exploration, rng: np.random.Generator) -> Array:
        means = self.predictions(outputs)
        return self._within_spec(
            means + self._spread(outputs, exploration) * rng.standard_normal(means.shape)
        )

    def _targets(self, actions: Array) -> Array:
        """The actions in the network's units. They are centred before they are narrowed."""
        rows = actions.reshape(len(actions), -1)
        if self.mean is None:
            return rows.astype(np.float32, copy=False)
        targets: Array = (rows - self.mean.astype(self.working_dtype)).astype(
            np.float32, copy=False
        ) / self.scale
        return targets

    def _spread(self, outputs: Array, exploration: Exploration) -> Array:
        return exploration.noise * self.half_range.astype(np.float64)

    def _within_spec(self, actions: Array) -> Array:
        clipped: Array = np.minimum(np.maximum(actions, self.floor), self.ceiling)
        return clipped.astype(self.leaf.spec.dtype, copy=False)


class Gaussian(SquaredError):
    """A mean for each element, then a deviation `scale * softplus(output) + least_deviation` for each.

    The loss is the negative log-likelihood less that of a perfect fit with MIN_DEVIATION, or with the least
    deviation if that is lower. That constant changes no gradient, and keeps the loss fit to be a priority.
    """

    def __init__(self, leaf: LeafSpec) -> None:
        super().__init__(leaf)
        self.width = 2 * leaf.size

    @property
    def least_deviation(self) -> Array:
        """MIN_DEVIATION, but between 0.1% and 5% of the element's scale."""
        scale = self.scale
        least: Array = np.minimum(MIN_DEVIATION * np.maximum(scale, 1), 0.05 * scale)
        return least

    def loss(self, outputs: Array, actions: Array) -> tuple[Array, Array, int]:
        means, raw = np.split(outputs, 2, axis=1)
        deviations = self._deviations(raw)
        relative = deviations / self.scale
        z = (means - self._targets(actions)) / relative
        lowest = np.minimum(self.least_deviation, MIN_DEVIATION)
        losses = (0.5 * z * z + np.log(deviations / lowest)).sum(axis=1)
        return losses, np.concatenate([z / relative, (1 - z * z) / relative * sigmoid(raw)], axis=1), 0

    def _deviations(self, raw: Array) -> Array:
        deviations: Array = np.logaddexp(raw, 0) * self.scale + self.least_deviation
        return deviations

    def _spread(self, outputs: Array, exploration: Exploration) -> Array:
        return self._deviations(outputs[:, self.leaf.size :]).reshape(-1, *self.leaf.spec.shape)


def make_head(leaf: LeafSpec, gaussian: bool) -> Head:
    if leaf.spec.dtype.kind == "f":
        return Gaussian(leaf) if gaussian else SquaredError(leaf)
    if gaussian:
        raise ValueError(f"gaussian=True needs float actions, but {leaf.label} is {leaf.spec.dtype}")
    return Categorical(leaf)
