"""Policies: a model's actions for batches of observations."""

import sys
from typing import Any, NamedTuple

import numpy as np

from replaycore._base import checks
from replaycore._base.arrays import Array
from replaycore._base.pickling import Rebuilt
from replaycore.bc import _sharing
from replaycore.bc._action_heads import Exploration
from replaycore.bc._batch import flags
from replaycore.bc._models import Model

_ADVICE = {
    1: "action takes a batch: use obs[None] for one observation, and unroll for [B, T].",
    2: "unroll takes [B, T] observations: use action for [B].",
}


class PolicyStep(NamedTuple):
    """Actions in the action spec's structure, and the state to pass to the next call."""

    action: Any
    state: Any


class Policy(Rebuilt):
    """Chooses actions, always within the action spec. It comes from an `Agent` or from `load_policy`.

    An agent's policies use its current weights. A pickled policy carries a copy of them.
    """

    _OWN_ATTRIBUTES = ("_model", "_exploration", "_rng")

    def __init__(self, model: Model, exploration: Exploration | None, rng: np.random.Generator) -> None:
        self._model, self._exploration, self._rng = model, exploration, rng

    @property
    def observation_spec(self) -> Any:
        """The nest of `rc.Spec` for one observation."""
        return self._model.obs.specs

    @property
    def action_spec(self) -> Any:
        """The nest of `rc.Spec` for one action."""
        return self._model.action.specs

    def get_initial_state(self, batch_size: int) -> Any:
        """Returns the state at an episode's start: float32 zeros [B, state_size], or () without memory."""
        rows = checks.integer("get_initial_state: batch_size", batch_size, 1, sys.maxsize)
        return np.zeros((rows, self._model.state_size), np.float32) if self._model.state_size else ()

    def action(self, obs: Any, state: Any = None, *, is_first: Any = None) -> PolicyStep:
        """Returns actions [B, ...] for observations [B, ...].

        `state` is the previous call's, or None to start. Rows where `is_first` [B] is True start afresh.
        """
        return self._run(obs, state, is_first, 1)

    def unroll(self, obs: Any, state: Any = None, *, is_first: Any = None) -> PolicyStep:
        """Returns actions [B, T, ...] for observations [B, T, ...], and the state after the last step."""
        return self._run(obs, state, is_first, 2)

    def _pickled(self) -> dict[str, Any]:
        exploration = self._exploration and tuple(self._exploration)
        return {"model": _sharing.pickled(self._model), "exploration": exploration, "rng": self._rng}

    def _unpickle(self, state: dict[str, Any]) -> None:
        self._model, self._rng = _sharing.unpickled(state["model"]), state["rng"]
        self._exploration = state["exploration"] and Exploration(*state["exploration"])

    @np.errstate(all="ignore")
    def _run(self, obs: Any, state: Any, is_first: Any, rank: int) -> PolicyStep:
        model = self._model
        leaves = model.obs.flatten(obs)
        outer = model.obs.outer_shape(leaves, rank, _ADVICE[rank])
        is_first = flags(is_first, outer, "is_first")
        outputs, state, _ = model.forward(
            model.encoder(model.obs.rows(leaves)).reshape(outer[0], -1, model.encoder.size),
            self._checked_state(state, outer[0]),
            None if is_first is None else is_first.reshape(outer[0], -1),
        )
        if not np.isfinite(outputs).all():
            raise ValueError(
                "the network's outputs are non-finite: check the observations, state and weights"
            )
        actions = []
        for head, columns in zip(model.heads, model.columns, strict=True):
            if self._exploration is None:
                rows = head.greedy(outputs[:, columns])
            else:
                rows = head.explore(outputs[:, columns], self._exploration, self._rng)
            actions.append(rows.reshape(outer + head.leaf.spec.shape))
        return PolicyStep(model.action.unflatten(actions), state if model.state_size else ())

    def _checked_state(self, state: Any, batch_size: int) -> Array | None:
        if state is None or (isinstance(state, tuple) and not state):
            return None
        array, shape = np.asarray(state), (batch_size, self._model.state_size)
        if array.dtype.kind != "f" or array.shape != shape:
            expected = f"float32{list(shape)}" if shape[1] else "()"
            raise ValueError(
                f"state: expected {expected}, got {array.dtype}{list(array.shape)}. "
                "Pass the previous step's state, or get_initial_state(batch_size)."
            )
        return array.astype(np.float32, copy=False)
