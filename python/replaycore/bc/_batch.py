"""Finds and checks the parts of a training batch."""

import reprlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from replaycore._base.arrays import Array
from replaycore.bc._models import Model

_ADVICE = {
    1: "This agent has num_outer_dims=1, for [B] batches; [B, T] sequences need num_outer_dims=2.",
    2: "This agent has num_outer_dims=2, for [B, T] sequences; [B] batches need num_outer_dims=1.",
}


class Batch(NamedTuple):
    """`obs`, `action` and `weights` hold only the N real steps. Without a time axis, T is 1."""

    shape: tuple[int, int]
    obs: list[Array]
    action: list[Array]
    weights: Array | None
    mask: Array | None  # [B, T], and None if every step is real
    is_first: Array | None


def read_batch(data: Any, weights: Any, model: Model, rank: int) -> Batch:
    fields = _fields(data)
    if rank == 1 and weights is None and not model.state_size and fields.get("mask") is None:
        obs, action = [fields["obs"]], [fields["action"]]
        if (count := model.obs.ready_rows(obs[0])) and count == model.action.ready_rows(action[0]):
            model.heads[0].check(action[0])
            return Batch((count, 1), obs, action, None, None, None)
    obs = model.obs.flatten(fields["obs"])
    outer = model.obs.outer_shape(obs, rank, _ADVICE[rank])
    action = shaped_actions(model, fields["action"], outer, _ADVICE[rank])
    mask = _mask(fields, model, outer)
    action = action_rows(model, action, mask)
    if weights is not None:
        weights = _weights(weights, outer)
        weights = weights.ravel() if mask is None else weights[mask]
    obs = model.obs.rows(obs, mask)

    shape = outer[0], outer[1] if rank == 2 else 1
    is_first = flags(fields.get("is_first"), outer, "is_first") if model.state_size else None
    is_first = None if is_first is None else is_first.reshape(shape)
    if mask is not None:
        mask = mask.reshape(shape)
        # Starting afresh after padding keeps it from reaching a real step through the state.
        after_padding = np.pad(~mask[:, :-1], ((0, 0), (1, 0)))
        is_first = after_padding if is_first is None else is_first | after_padding
    return Batch(shape, obs, action, weights, mask, is_first)


def shaped_actions(model: Model, action: Any, outer: tuple[int, ...], advice: str) -> list[Array]:
    leaves = model.action.flatten(action)
    if (other := model.action.outer_shape(leaves, len(outer), advice)) != outer:
        raise ValueError(f"action has outer dimensions {list(other)}, but obs has {list(outer)}")
    return leaves


def action_rows(model: Model, leaves: list[Array], mask: Array | None) -> list[Array]:
    leaves = model.action.rows(leaves, mask)
    for head, rows in zip(model.heads, leaves, strict=True):
        head.check(rows)
    return leaves


def flags(value: Any, outer: tuple[int, ...], name: str) -> Array | None:
    if value is None:
        return None
    array = np.asarray(value)
    if array.dtype != bool or array.shape != outer:
        raise ValueError(f"{name}: expected bool{list(outer)}, got {array.dtype}{list(array.shape)}")
    return array


def checked_mask(mask: Array | None) -> Array | None:
    if mask is not None and not mask.any():
        raise ValueError("mask: every step is padding; True must mark the real steps")
    return mask


def _fields(data: Any) -> Mapping[str, Any]:
    if isinstance(data, tuple) and getattr(data, "_fields", None) == ("info", "data"):
        data = data[1]
    if type(data) is dict and "obs" in data and "action" in data:
        return data
    data = _as_mapping(data)
    if isinstance(data, Mapping) and data.keys() == {"data", "length"}:  # A dataset's batch(pad=True)
        inner = _as_mapping(data["data"])
        data = {**inner, "length": _as_mapping(data["length"])} if isinstance(inner, Mapping) else inner
    if not isinstance(data, Mapping) or "obs" not in data or "action" not in data:
        got = f"the keys {list(data)}" if isinstance(data, Mapping) else type(data).__name__
        raise ValueError(f"expected a sample, or a dict with the keys 'obs' and 'action'; got {got}")
    return data


def _as_mapping(value: Any) -> Any:
    return value._asdict() if hasattr(value, "_asdict") else value


def _mask(fields: Mapping[str, Any], model: Model, outer: tuple[int, ...]) -> Array | None:
    mask = flags(fields.get("mask"), outer, "mask")
    if len(outer) == 2 and isinstance(fields.get("length"), Mapping):
        lengths = model.obs.flatten(fields["length"].get("obs"), "length['obs']")
        lengths += model.action.flatten(fields["length"].get("action"), "length['action']")
        if any(length.shape != outer[:1] for length in lengths):
            raise ValueError(f"length: expected shape {list(outer[:1])} for every leaf")
        unpadded = np.arange(outer[1]) < np.min(lengths, axis=0)[:, None]
        mask = unpadded if mask is None else mask & unpadded
    return None if mask is None or mask.all() else checked_mask(mask)


def _weights(weights: Any, outer: tuple[int, ...]) -> Array:
    array = np.asarray(weights)
    if array.dtype.kind not in "biuf" or array.shape != outer[: array.ndim]:
        shapes = " or ".join(str(list(outer[:n])) for n in range(1, len(outer) + 1))
        raise ValueError(
            f"weights: expected a number or shape {shapes}, got {array.dtype}{list(array.shape)}"
        )
    array = array.astype(np.float32)
    if not ((array >= 0) & (array < np.inf)).all():
        raise ValueError(f"weights must be finite and not negative, got {reprlib.repr(weights)}")
    return np.broadcast_to(array.reshape(array.shape + (1,) * (len(outer) - array.ndim)), outer)
