"""The learner: a loss over a batch of demonstrations, and one gradient step on it."""

import math
import os
from collections.abc import Callable
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from replaycore._base import checks
from replaycore._base.arrays import Array
from replaycore._base.pickling import Rebuilt
from replaycore.bc import _scaling, _sharing
from replaycore.bc._action_heads import Categorical, Exploration, SquaredError
from replaycore.bc._batch import Batch, action_rows, checked_mask, flags, read_batch, shaped_actions
from replaycore.bc._checkpoints import Progress, read_checkpoint, write_checkpoint
from replaycore.bc._encoders import choice_for
from replaycore.bc._layout import Layout
from replaycore.bc._models import Model
from replaycore.bc._nets import TOO_LARGE, Network
from replaycore.bc._optimizers import Optimizer
from replaycore.bc._policy import Policy


class LossInfo(NamedTuple):
    """The result of `Agent.train` or `Agent.loss`.

    Attributes:
        loss: The sum over real steps of weight * loss, divided by the number of real steps.
        per_example: float32 [B], unweighted: one priority for each key. A sequence's is its real steps' mean.
        per_step: float32 [B, T], unweighted and 0 at padding; None for [B] batches.
        accuracy: The share of discrete actions that the greedy policy matches; None if there are none.
    """

    loss: float
    per_example: Array
    per_step: Array | None
    accuracy: float | None


class Agent(Rebuilt):
    """Learns to imitate the actions in batches of demonstrations.

    Args:
        observation_spec: A nest of `rc.Spec`, or a Gymnasium space.
        action_spec: The same. Integers need bounds.
        network: `MLP`, `GRU`, or any other `Network`.
        optimizer: `Adam` or `SGD`. With None the agent can act and report its loss, but not train.
        loss_fn: Replaces the sum of each float leaf's squared error and each integer's cross-entropy. It is
            `(predictions, action) -> (losses [N], gradient)` over the N real steps. `predictions` and
            `gradient` have the action spec's structure: [N, *shape] for a float leaf, and logits
            [N, *shape, classes] for an integer one. Row i of `gradient` is the derivative of `losses[i]`.
        num_outer_dims: 1 for [B] batches, 2 for [B, T] sequences.
        gaussian: Fit a mean and a deviation to float actions by likelihood, in place of squared error.
        preprocessing: For each observation leaf, "float", "scale" (divide by 255), "one_hot", "drop" or a
            function of [N, *shape] rows. By default uint8 is scaled and a bounded scalar integer is one-hot.
        gradient_clipping: The largest L2 norm of the whole gradient.
        epsilon_greedy: How often `collect_policy` draws a discrete action uniformly.
        exploration_noise: The deviation that `collect_policy` adds to a float action, as a share of half its
            range. A Gaussian head draws from its own distribution instead.
        seed: Fixes the initial weights and the exploration.
    """

    _OWN_ATTRIBUTES = (
        "_model",
        "_policy",
        "_collect_policy",
        "_optimizer",
        "_loss_fn",
        "_rank",
        "_max_norm",
        "_progress",
    )

    def __init__(
        self,
        observation_spec: Any,
        action_spec: Any,
        network: Network,
        optimizer: Optimizer | None = None,
        loss_fn: Callable[[Any, Any], tuple[Any, Any]] | None = None,
        num_outer_dims: int = 1,
        *,
        gaussian: bool = False,
        preprocessing: Any = None,
        gradient_clipping: float | None = None,
        epsilon_greedy: float = 0.1,
        exploration_noise: float = 0.1,
        seed: int | None = None,
    ) -> None:
        checks.instance(
            "Agent: optimizer", optimizer, (Optimizer, NoneType), "bc.Adam(...), bc.SGD(...) or None"
        )
        obs, action = Layout(observation_spec, "obs"), Layout(action_spec, "action")
        _check_loss_fn(loss_fn, gaussian)
        self._optimizer, self._loss_fn = optimizer, loss_fn
        self._rank = checks.integer("Agent: num_outer_dims", num_outer_dims, 1, 2)
        self._max_norm = math.inf
        if gradient_clipping is not None:
            self._max_norm = checks.real(
                "Agent: gradient_clipping", gradient_clipping, above=0, below=TOO_LARGE
            )
        exploration = Exploration.checked(epsilon_greedy, exploration_noise, "Agent: ")
        choices = [choice_for(obs.specs, preprocessing, leaf.path) for leaf in obs.leaves]
        self._model = Model.checked(obs, action, network, choices, gaussian)
        if self._model.state_size and self._rank == 1 and optimizer is not None:
            raise ValueError("Agent: a recurrent network learns from [B, T] sequences; pass num_outer_dims=2")
        rng = np.random.default_rng(seed)
        self._model.initialize(rng)
        if self._model.float_heads:
            self._model.set_statistics(_scaling.for_bounds(*self._model.float_bounds()))
        self._progress = Progress.start(0, self._model, optimizer)
        self._policy, self._collect_policy = (
            Policy(self._model, None, rng),
            Policy(self._model, exploration, rng),
        )

    @property
    def policy(self) -> Policy:
        """The greedy policy: the most likely class, or the predicted action clipped to its spec."""
        return self._policy

    @property
    def collect_policy(self) -> Policy:
        """The policy that explores."""
        return self._collect_policy

    @property
    def variables(self) -> dict[str, Array]:
        """The live parameters by name, and the normaliser's once fitted. Set one by `array[...] = x`."""
        return self._model.variables

    @property
    def train_step(self) -> int:
        """The number of gradient steps taken, those of a restored checkpoint included."""
        return self._progress.step

    @np.errstate(all="ignore")
    def fit_normalizer(self, obs: Any, *, mask: Any = None, action: Any = None) -> None:
        """Standardises features from now on by their mean and deviation in `obs`, which is [B] or [B, T].

        Given the same steps' `action`, it also standardises each float element of what the network predicts.
        Otherwise the first training batch sets the scale of any element that is very large or very small.
        """
        model = self._model
        leaves = model.obs.flatten(obs)
        rank = 2 if leaves[0].ndim > len(model.obs.leaves[0].spec.shape) + 1 else 1
        outer = model.obs.outer_shape(leaves, rank, "Pass [B] or [B, T] observations.")
        mask = checked_mask(flags(mask, outer, "mask"))
        statistics = model.encoder.measure(model.obs.rows(leaves, mask))
        if action is not None:
            rows = action_rows(
                model, shaped_actions(model, action, outer, "Pass the actions of `obs`."), mask
            )
            if model.float_heads:
                statistics |= _scaling.for_data(model.float_elements(rows), *model.float_bounds())
        model.set_statistics(model.statistics | statistics)

    @np.errstate(all="ignore")
    def loss(self, data: Any, *, weights: Any = None) -> LossInfo:
        """Returns the loss that `train` would, and changes nothing."""
        return self._evaluate(read_batch(data, weights, self._model, self._rank))[0]

    @np.errstate(all="ignore")
    def train(self, data: Any, *, weights: Any = None) -> LossInfo:
        """Takes one gradient step, and returns the loss from before it. After an error nothing has changed.

        Args:
            data: A sample, or its dict: "obs", "action" and optionally the bool "mask" and "is_first".
            weights: A number, [B] or [B, T], that multiplies each step's loss.
        """
        if self._optimizer is None:
            raise ValueError("train: this agent has no optimizer. Build it with, say, optimizer=bc.Adam().")
        model = self._model
        batch = read_batch(data, weights, model, self._rank)
        info, row_gradients, cache = self._evaluate(batch)
        if self._progress.step or not (scaling := self._first_scaling(batch)):
            self._learn(batch, row_gradients, cache, self._optimizer)
            return info
        before = {name: value.copy() for name, value in model.statistics.items()}
        try:
            model.set_statistics(model.statistics | scaling)
            self._learn(batch, *self._evaluate(batch)[1:], self._optimizer)
        except BaseException:
            model.set_statistics(before)
            raise
        return info

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the variables, the optimiser's state and the step to the file `path`, atomically."""
        write_checkpoint(path, self._model, self._optimizer, self._progress)

    def restore(self, path: str | os.PathLike[str]) -> None:
        """Reads a file that `save` wrote. An optimiser of another kind than the saved one starts afresh."""
        flat, statistics, progress = read_checkpoint(path, self._model, self._optimizer)
        self._model.set_statistics(statistics)
        self._model.flat[:], self._progress = flat, progress

    def _pickled(self) -> dict[str, Any]:
        return super()._pickled() | {
            "model": _sharing.pickled(self._model),
            "progress": tuple(self._progress),
        }

    def _unpickle(self, state: dict[str, Any]) -> None:
        super()._unpickle(state)
        self._model, self._progress = _sharing.unpickled(state["model"]), Progress(*state["progress"])

    def _first_scaling(self, batch: Batch) -> dict[str, Array]:
        model = self._model
        is_set = any(np.any(model.statistics.get(name)) for name in (_scaling.MEAN, _scaling.LOG_SCALE))
        if is_set or not model.float_heads:
            return {}
        outputs = self._outputs(batch)[0]
        predictions = [
            head.predictions(outputs[:, own]) for head, own in zip(model.heads, model.columns, strict=True)
        ]
        return _scaling.for_first_batch(
            model.float_elements(batch.action), model.float_elements(predictions), *model.float_bounds()
        )

    def _outputs(self, batch: Batch) -> tuple[Array, Any]:
        """Returns the real steps' outputs, and the network's cache."""
        model = self._model
        features = model.encoder(batch.obs)
        if model.dense is not None and batch.mask is None:
            values = model.dense.forward(model.params, features)
            return values[-1], values
        outputs, _, cache = model.forward(_padded(features, batch), None, batch.is_first)
        return outputs if batch.mask is None else outputs[batch.mask.ravel()], cache

    def _evaluate(self, batch: Batch) -> tuple[LossInfo, Array, Any]:
        """Returns the loss, each real step's gradient for its outputs, and the network's cache."""
        model, (outputs, cache) = self._model, self._outputs(batch)
        if self._loss_fn is None:
            losses, gradients, hits = _default_loss(model, outputs, batch.action)
        else:
            losses, gradients, hits = _custom_loss(self._loss_fn, model, outputs, batch.action)
        accuracy = hits / (len(losses) * model.discrete_size) if model.discrete_size else None
        weighted = losses if batch.weights is None else losses * batch.weights
        loss = float(np.add.reduce(weighted, dtype=np.float64)) / len(losses)
        if not math.isfinite(loss):
            raise ValueError(_non_finite(f"the loss is non-finite ({loss})"))
        if self._rank == 1:
            per_example = losses if batch.mask is None else _padded(losses, batch)[:, 0]
            return LossInfo(loss, per_example, None, accuracy), gradients, cache
        per_step = _padded(losses, batch)
        lengths = batch.shape[1] if batch.mask is None else np.maximum(batch.mask.sum(axis=1), 1)
        per_example = (per_step.sum(axis=1, dtype=np.float64) / lengths).astype(np.float32)
        return LossInfo(loss, per_example, per_step, accuracy), gradients, cache

    def _learn(self, batch: Batch, row_gradients: Array, cache: Any, optimizer: Optimizer) -> None:
        model, rows = self._model, len(row_gradients)
        row_gradients = row_gradients * (1 / rows if batch.weights is None else batch.weights[:, None] / rows)
        if model.dense is not None and batch.mask is None:
            gradients: Any = {}
            model.dense.backward(model.params, cache, row_gradients, gradients, to_input=False)
        else:
            gradients = model.network.backward(model.params, cache, _padded(row_gradients, batch))
        gradient = model.join(gradients, "backward")
        norm = _norm(gradient)
        if norm > self._max_norm:
            gradient, norm = gradient * (self._max_norm / norm), self._max_norm
        if not norm < 1e19:  # Beyond that, its square overflows float32 in the optimiser.
            raise ValueError(_non_finite(f"the gradient is non-finite or too large (norm {norm:g})"))
        step, count, slots = self._progress
        change, slots = optimizer._update(gradient, slots, count + 1, optimizer._rate(step))
        updated = np.subtract(model.flat, change, change)
        if not math.isfinite(_norm(updated)):
            raise ValueError(_non_finite("this step would make the weights non-finite"))
        model.flat[...], self._progress = updated, Progress(step + 1, count + 1, slots)


def _check_loss_fn(loss_fn: Any, gaussian: bool) -> None:
    if loss_fn is not None:
        if not callable(loss_fn):
            raise TypeError(f"Agent: loss_fn must be a function or None, got {loss_fn!r}")
        if gaussian:
            raise ValueError("Agent: gaussian=True and loss_fn each choose the loss; pass only one")


def _default_loss(model: Model, outputs: Array, actions: list[Array]) -> tuple[Array, Array, int]:
    if len(actions) == 1:
        return model.heads[0].loss(outputs, actions[0])
    parts = zip(model.heads, model.columns, actions, strict=True)
    losses, gradients, hits = zip(
        *(head.loss(outputs[:, own], rows) for head, own, rows in parts), strict=True
    )
    return np.sum(losses, axis=0), np.concatenate(gradients, axis=1), sum(hits)


def _custom_loss(
    loss_fn: Callable[[Any, Any], Any], model: Model, outputs: Array, actions: list[Array]
) -> tuple[Array, Array, int]:
    count, heads = len(outputs), list(zip(model.heads, model.columns, actions, strict=True))
    predictions = [head.predictions(outputs[:, columns]).copy() for head, columns, _ in heads]
    result = loss_fn(model.action.unflatten(predictions), model.action.unflatten(actions))
    if not isinstance(result, tuple) or len(result) != 2:
        raise ValueError(f"loss_fn must return a pair (losses, gradient), got {type(result).__name__}")
    losses, gradients = np.array(result[0], np.float32), model.action.flatten(result[1], "loss_fn's gradient")
    if losses.shape != (count,):
        raise ValueError(
            f"loss_fn must return one loss for each step, of shape {(count,)}, got {losses.shape}"
        )
    for leaf, gradient, prediction in zip(model.action.leaves, gradients, predictions, strict=True):
        if gradient.shape != prediction.shape:
            raise ValueError(
                f"loss_fn's gradient for {leaf.label}: expected {prediction.shape}, got {gradient.shape}"
            )
    hits = sum(
        int(np.count_nonzero(head.greedy(outputs[:, columns]) == rows))
        for head, columns, rows in heads
        if isinstance(head, Categorical)
    )
    joined = np.concatenate([g.reshape(count, -1) for g in gradients], axis=1, dtype=np.float32)
    if _scaling.MEAN in model.statistics:
        # The chain rule. One factor for all leaves the optimum where it is, and keeps SGD's steps in bounds.
        largest = max(1.0, *(float(head.scale.max()) for head in model.float_heads))
        for head, columns, _ in heads:
            joined[:, columns] *= (head.scale if isinstance(head, SquaredError) else 1) / largest / largest
    return losses, joined, hits


def _padded(rows: Array, batch: Batch) -> Array:
    """Returns the real steps' rows as [B, T, ...], with zeros for the padding."""
    shape = batch.shape + rows.shape[1:]
    if batch.mask is None:
        return rows.reshape(shape)
    padded = np.zeros(shape, rows.dtype)
    padded[batch.mask] = rows
    return padded


def _norm(vector: Array) -> float:
    square = float(vector.dot(vector))
    return math.sqrt(square) if math.isfinite(square) else float(np.linalg.norm(vector.astype(np.float64)))


def _non_finite(problem: str) -> str:
    return (
        f"{problem}; the weights are unchanged. Look for huge values in the data, lower the learning rate, "
        "set gradient_clipping, or call fit_normalizer."
    )
