"""Prepares recorded episodes for `replaycore clone`: their specs, their action range and their buffers."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import optree

import replaycore as rc
from replaycore.bc._checks import Array
from replaycore.bc._heads import make_head
from replaycore.bc._nest import Layout, Leaf, integer_range
from replaycore.offline import Episode

_SLACK = 1e-5  # Bounds that passed through text or another dtype are not exact.


@dataclasses.dataclass
class Source:
    name: str
    episodes: list[Episode]

    @property
    def steps(self) -> int:
        return sum(map(len, self.episodes))

    def returns(self) -> list[float]:
        """Those of the finished episodes, or of all if the file marks no ends."""
        finished = [e for e in self.episodes if e.terminated[-1] or e.truncated[-1]]
        return [float(e.reward.sum()) for e in finished or self.episodes]

    def leaves(self, layout: Layout) -> list[list[Array]]:
        """Returns, for each leaf of obs or action, its array in every episode."""
        label = f"{self.name}: {layout.name}"
        flat = [layout.flatten(getattr(episode, layout.name), label) for episode in self.episodes]
        return [list(arrays) for arrays in zip(*flat, strict=True)]

    def replace(self, layout: Layout, leaves: list[list[Array]]) -> None:
        self.episodes = [
            dataclasses.replace(episode, **{layout.name: layout.unflatten(arrays)})
            for episode, arrays in zip(self.episodes, zip(*leaves, strict=True), strict=True)
        ]


def infer_layout(sources: list[Source], name: str) -> Layout:
    """Returns specs for "obs" or "action" that hold every source. Actions are bounded by the data's range."""
    example = getattr(sources[0].episodes[0], name)
    layout = Layout(optree.tree_map(lambda array: rc.Spec(array.shape[1:], array.dtype), example), name)
    specs = []
    for leaf, *per_source in zip(layout.leaves, *(source.leaves(layout) for source in sources), strict=True):
        arrays = [array for episodes in per_source for array in episodes]
        dtype, shape = np.result_type(*{array.dtype for array in arrays}), leaf.spec.shape
        if dtype.kind == "f":
            dtype = np.dtype(np.float32)
        elif shape == (1,) and name == "action":  # Stable-Baselines stores a discrete action as [N, 1].
            shape = ()
        bounds: tuple[Any, ...] = ()
        if name == "action" or (dtype.kind == "i" and not shape):
            pairs = zip(sources, per_source, strict=True)
            rows = np.concatenate(
                [_conformed(a, leaf.label, shape, dtype, s.name) for s, each in pairs for a in each]
            )
            bounds = rows.min(axis=0), rows.max(axis=0)
        specs.append(rc.Spec(shape, dtype, *bounds))
    return Layout(layout.unflatten(specs), name)


def conform(source: Source, layout: Layout) -> None:
    """Gives the source's observations or actions the layout's shapes and dtypes, without changing a value."""
    leaves = [
        [_conformed(array, leaf.label, leaf.spec.shape, leaf.spec.dtype, source.name) for array in arrays]
        for leaf, arrays in zip(layout.leaves, source.leaves(layout), strict=True)
    ]
    source.replace(layout, leaves)


def fit_actions(
    source: Source, layout: Layout, rescale: list[float] | None, warn: Callable[[str], None]
) -> None:
    """Brings a conformed source's actions into the environment's range.

    `rescale` is None to clip them, [low, high] to map that range onto the environment's, or [] to map
    whichever range they seem to have, if they don't fit.
    """
    leaves = []
    for leaf, arrays in zip(layout.leaves, source.leaves(layout), strict=True):
        rows = np.concatenate(arrays)
        what = f"{source.name}: {leaf.label} runs from {rows.min():.4g} to {rows.max():.4g}"
        if leaf.spec.dtype.kind == "f":
            rows = _fit_continuous(rows, leaf, what, rescale, warn)
        else:
            low, high = integer_range(leaf)
            if np.any((rows < low) | (rows > high)):
                raise ValueError(f"{what}, but the environment takes {_span(low, high)}")
        leaves.append(np.split(rows, np.cumsum([len(array) for array in arrays])[:-1]))
    source.replace(layout, leaves)


def split(source: Source, share: float, rng: np.random.Generator) -> tuple[list[Episode], list[Episode]]:
    """Returns training and validation episodes. Neighbouring steps are alike, so episodes stay whole."""
    count = len(source.episodes)
    held_out = min(count - 1, max(1, round(share * count))) if share else 0
    shuffled = [source.episodes[i] for i in rng.permutation(count)]
    return shuffled[held_out:], shuffled[:held_out]


def fill_buffer(episodes: list[Episode], sequence_length: int | None, seed: int) -> rc.ReplayBuffer:
    """Unlike `offline.load`, keeps a last step that has no next observation: cloning does not need one."""
    size = sum(math.ceil(len(episode) / (sequence_length or 1)) for episode in episodes)
    buffer = rc.ReplayBuffer(size, sequence_length=sequence_length, seed=seed)
    for episode in episodes:
        obs = optree.tree_map(lambda array: array[:-1], episode.obs)
        next_obs = optree.tree_map(lambda array: array[1:], episode.obs)
        reward = np.zeros(len(episode), np.float32)
        buffer.extend(obs, episode.action, reward, next_obs, episode.terminated, episode.truncated)
        buffer.end_episode()
    return buffer


def summed_loss(layout: Layout) -> Callable[[Any, Any], tuple[Array, Any]] | None:
    """Returns a `loss_fn` that sums the default losses of an action's parts, or None if it has only one."""
    spec = layout.leaves[0].spec
    if len(layout.leaves) == 1 and (spec.dtype.kind == "f" or not spec.shape):
        return None
    heads = [make_head(leaf, gaussian=False) for leaf in layout.leaves]

    def loss_fn(predictions: Any, action: Any) -> tuple[Array, Any]:
        losses, gradients = [], []
        for head, predicted, target in zip(
            heads, layout.flatten(predictions), layout.flatten(action), strict=True
        ):
            loss, gradient, _ = head.loss(predicted.reshape(len(target), -1), target)
            losses.append(loss)
            gradients.append(gradient.reshape(predicted.shape))
        return np.sum(losses, axis=0), layout.unflatten(gradients)

    return loss_fn


def _conformed(array: Array, label: str, shape: tuple[int, ...], dtype: np.dtype[Any], source: str) -> Array:
    if [n for n in array.shape[1:] if n != 1] != [n for n in shape if n != 1]:
        raise ValueError(
            f"{source}: {label} has shape {array.shape[1:]}, "
            f"but the environment or the first source has {shape}"
        )
    with np.errstate(all="ignore"):
        cast = array.astype(dtype, copy=False)
    if dtype.kind == "f" and not np.isfinite(cast).all():
        raise ValueError(f"{source}: {label} holds NaN or infinity (as {dtype})")
    if dtype.kind != "f" and np.any(cast != array):
        raise ValueError(
            f"{source}: {label} holds {array[cast != array][0]}, but the environment's is {dtype}"
        )
    return cast.reshape(len(array), *shape)


def _fit_continuous(
    rows: Array, leaf: Leaf, what: str, rescale: list[float] | None, warn: Callable[[str], None]
) -> Array:
    low, high = (np.asarray(bound, np.float64) for bound in (leaf.spec.minimum, leaf.spec.maximum))
    bounded = bool(np.isfinite(low).all() and np.isfinite(high).all())
    outside = np.mean((rows < low - _SLACK) | (rows > high + _SLACK))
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
        rows = low + (rows - start) / (stop - start) * (high - low)
    elif outside:
        warn(
            f"{what}, but {takes}: {outside:.1%} of the values are clipped. "
            "--rescale-actions maps them instead."
        )
    elif seems_normalised:
        warn(f"{what}, but {takes}. If it was recorded on a scale of -1 to 1, pass --rescale-actions.")
    return np.clip(rows, low, high).astype(leaf.spec.dtype)


def _span(low: Any, high: Any) -> str:
    return f"{np.min(low):.4g} to {np.max(high):.4g}"
