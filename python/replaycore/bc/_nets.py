"""Networks: pure functions of their parameters, each with its backward pass."""

import functools
import itertools
from collections.abc import Iterable, Mapping
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np

from replaycore._base import checks
from replaycore._base.arrays import Array
from replaycore._base.pickling import Rebuilt

Parameters: TypeAlias = Mapping[str, Array]
Shapes: TypeAlias = dict[str, tuple[int, ...]]

MAX_LAYERS = 256
MAX_WIDTH = 2**20
MAX_PARAMETERS = 2**28
TOO_LARGE = 1e38  # A setting must be below it to fit float32.
ONE = np.array(1, np.float32)  # numpy converts a Python number anew in every operation.


@runtime_checkable
class Network(Protocol):
    """What an agent needs from a network. The agent owns the parameters, so agents can share one network."""

    @property
    def state_size(self) -> int:
        """The width of the state carried from step to step: 0 for a network without memory."""

    def init(self, input_size: int, output_size: int, rng: np.random.Generator) -> Parameters:
        """Returns the initial parameters by name."""

    def forward(
        self, params: Parameters, inputs: Array, state: Array, is_first: Array
    ) -> tuple[Array, Array, Any]:
        """Returns outputs [B, T, output_size], the state after the last step, and a cache for `backward`.

        `inputs` is float32 [B, T, input_size] and `state` is [B, state_size]; neither may be changed.
        Where the bool `is_first` [B, T] is set, the state is zeroed before that step.
        """

    def backward(self, params: Parameters, cache: Any, output_gradient: Array) -> Parameters:
        """Returns each parameter's gradient, given the gradient for the outputs of `forward`."""


class Dense:
    """A stack of layers `x @ weight + bias`, with an activation after each hidden one."""

    def __init__(
        self, prefix: str, hidden_sizes: tuple[int, ...], activation: str, linear_output: bool
    ) -> None:
        self.hidden_sizes, self.activation = hidden_sizes, activation
        count = len(hidden_sizes) + linear_output
        self.names = [(f"{prefix}{i}/weight", f"{prefix}{i}/bias") for i in range(count)]

    def shapes(self, input_size: int, output_size: int) -> Shapes:
        sizes = itertools.pairwise((input_size, *self.hidden_sizes, output_size))
        shapes: Shapes = {}
        for (weight, bias), shape in zip(self.names, sizes, strict=False):
            shapes |= {weight: shape, bias: shape[1:]}
        return shapes

    def forward(self, params: Parameters, rows: Array) -> list[Array]:
        """Returns the input and every layer's output."""
        values, hidden = [rows], len(self.hidden_sizes)
        for i, (weight, bias) in enumerate(self.names):
            rows = rows.dot(params[weight])  # `@` is measurably slower to dispatch.
            rows += params[bias]
            if i < hidden:
                rows = np.tanh(rows, rows) if self.activation == "tanh" else np.maximum(rows, 0, out=rows)
            values.append(rows)
        return values

    def backward(
        self,
        params: Parameters,
        values: list[Array],
        gradient: Array,
        into: dict[str, Array],
        *,
        to_input: bool,
    ) -> Array:
        """Puts the parameters' gradients `into` a dict. Returns the input's gradient, if `to_input`."""
        summing = ones(len(gradient))
        for i in range(len(self.names) - 1, -1, -1):
            weight, bias = self.names[i]
            if i < len(self.hidden_sizes):
                gradient = self._through_activation(gradient, values[i + 1])
            into[weight], into[bias] = values[i].T.dot(gradient), summing.dot(gradient)
            if i or to_input:
                gradient = gradient.dot(params[weight].T)
        return gradient

    def _through_activation(self, gradient: Array, output: Array) -> Array:
        if self.activation == "relu":
            return gradient * (output > 0)
        result = np.square(output)  # One temporary, so that the layer stays in cache.
        np.subtract(ONE, result, result)
        result *= gradient
        return result


class MLP(Rebuilt):
    """A feed-forward network: hidden layers of the given sizes, then a linear layer.

    `activation` is "tanh" or "relu". Layer i has "dense{i}/weight" [in, out] and "dense{i}/bias".
    """

    _OWN_ATTRIBUTES = ("_layers",)
    state_size = 0

    def __init__(self, hidden_sizes: Iterable[int] = (64, 64), *, activation: str = "tanh") -> None:
        self._layers = _dense("MLP", "dense", "hidden_sizes", hidden_sizes, activation, linear_output=True)

    def __repr__(self) -> str:
        return f"MLP({self._layers.hidden_sizes}, activation={self._layers.activation!r})"

    def init(self, input_size: int, output_size: int, rng: np.random.Generator) -> Parameters:
        """As `Network.init`."""
        return _initial(self._shapes(input_size, output_size), self._layers, rng)

    def forward(
        self, params: Parameters, inputs: Array, state: Array, is_first: Array
    ) -> tuple[Array, Array, Any]:
        """As `Network.forward`."""
        values = self._layers.forward(params, _rows(inputs))
        return values[-1].reshape(*inputs.shape[:2], -1), state, values

    def backward(self, params: Parameters, cache: Any, output_gradient: Array) -> Parameters:
        """As `Network.backward`."""
        gradients: dict[str, Array] = {}
        self._layers.backward(params, cache, _rows(output_gradient), gradients, to_input=False)
        return gradients

    def _shapes(self, input_size: int, output_size: int) -> Shapes:
        return self._layers.shapes(input_size, output_size)

    def _pickled(self) -> dict[str, Any]:
        return {"hidden_sizes": list(self._layers.hidden_sizes), "activation": self._layers.activation}

    def _unpickle(self, state: dict[str, Any]) -> None:
        MLP.__init__(self, **state)


class GRU(Rebuilt):
    """A recurrent network: layers of `input_sizes`, a GRU, layers of `output_sizes`, then a linear one.

    The cell is PyTorch's, with the gates' columns in the order r, z, n:

        r, z = sigmoid(x Wx + bx + h Wh + bh)
        n    = tanh(x Wx + bx + r * (h Wh + bh))
        h    = (1 - z) * n + z * h
    """

    _OWN_ATTRIBUTES = ("state_size", "_before", "_after")

    def __init__(
        self,
        state_size: int = 64,
        *,
        input_sizes: Iterable[int] = (),
        output_sizes: Iterable[int] = (),
        activation: str = "tanh",
    ) -> None:
        self.state_size = checks.integer("GRU: state_size", state_size, 1, MAX_WIDTH)
        self._before = _dense("GRU", "input", "input_sizes", input_sizes, activation, linear_output=False)
        self._after = _dense("GRU", "output", "output_sizes", output_sizes, activation, linear_output=True)

    def __repr__(self) -> str:
        return f"GRU({', '.join(f'{name}={value!r}' for name, value in self._pickled().items())})"

    def init(self, input_size: int, output_size: int, rng: np.random.Generator) -> Parameters:
        """As `Network.init`."""
        params = _initial(self._shapes(input_size, output_size), self._after, rng)
        params["gru/input_bias"][self.state_size : 2 * self.state_size] = 1  # Start out remembering.
        return params

    def forward(
        self, params: Parameters, inputs: Array, state: Array, is_first: Array
    ) -> tuple[Array, Array, Any]:
        """As `Network.forward`."""
        (batch, length, _), size = inputs.shape, self.state_size
        # Time-major from here on, so that each step's rows are contiguous.
        before = self._before.forward(params, _rows(inputs.swapaxes(0, 1)))
        driven = (before[-1] @ params["gru/input_weight"] + params["gru/input_bias"]).reshape(
            length, batch, -1
        )
        keep = ~is_first.T[..., None]
        steps, states = [], []
        for t in range(length):
            previous = np.where(keep[t], state, 0)
            recalled = previous @ params["gru/state_weight"] + params["gru/state_bias"]
            gates = sigmoid(driven[t, :, : 2 * size] + recalled[:, : 2 * size])
            reset, update, recalled = gates[:, :size], gates[:, size:], recalled[:, 2 * size :]
            candidate = np.tanh(driven[t, :, 2 * size :] + reset * recalled)
            state = candidate + update * (previous - candidate)
            steps.append((previous, reset, update, recalled, candidate))
            states.append(state)
        after = self._after.forward(params, np.concatenate(states))
        return after[-1].reshape(length, batch, -1).swapaxes(0, 1), state, (before, keep, steps, after)

    def backward(self, params: Parameters, cache: Any, output_gradient: Array) -> Parameters:
        """As `Network.backward`."""
        before, keep, steps, after = cache
        (batch, length, _), size = output_gradient.shape, self.state_size
        gradients: dict[str, Array] = {}
        d_rows = self._after.backward(
            params, after, _rows(output_gradient.swapaxes(0, 1)), gradients, to_input=True
        )
        d_states = d_rows.reshape(length, batch, size)
        d_driven, d_recalled = np.empty((2, length, batch, 3 * size), d_states.dtype)
        carried = np.zeros_like(d_states[0])
        for t in reversed(range(length)):
            previous, reset, update, recalled, candidate = steps[t]
            d_state = d_states[t] + carried
            d_candidate = d_state * (1 - update) * (1 - candidate * candidate)
            d_reset = d_candidate * recalled * reset * (1 - reset)
            d_update = d_state * (previous - candidate) * update * (1 - update)
            np.concatenate([d_reset, d_update, d_candidate], axis=1, out=d_driven[t])
            np.concatenate([d_reset, d_update, d_candidate * reset], axis=1, out=d_recalled[t])
            carried = (d_state * update + d_recalled[t] @ params["gru/state_weight"].T) * keep[t]
        d_driven, d_recalled = _rows(d_driven), _rows(d_recalled)
        gradients["gru/input_weight"] = before[-1].T @ d_driven
        gradients["gru/input_bias"] = d_driven.sum(axis=0)
        gradients["gru/state_weight"] = np.concatenate([step[0] for step in steps]).T @ d_recalled
        gradients["gru/state_bias"] = d_recalled.sum(axis=0)
        if self._before.names:
            self._before.backward(
                params, before, d_driven @ params["gru/input_weight"].T, gradients, to_input=False
            )
        return gradients

    def _shapes(self, input_size: int, output_size: int) -> Shapes:
        size, width = self.state_size, (input_size, *self._before.hidden_sizes)[-1]
        return {
            **self._before.shapes(input_size, width),
            "gru/input_weight": (width, 3 * size),
            "gru/input_bias": (3 * size,),
            "gru/state_weight": (size, 3 * size),
            "gru/state_bias": (3 * size,),
            **self._after.shapes(size, output_size),
        }

    def _pickled(self) -> dict[str, Any]:
        return {
            "state_size": self.state_size,
            "input_sizes": list(self._before.hidden_sizes),
            "output_sizes": list(self._after.hidden_sizes),
            "activation": self._after.activation,
        }

    def _unpickle(self, state: dict[str, Any]) -> None:
        GRU.__init__(self, **state)


BUILT_IN: dict[str, type[MLP] | type[GRU]] = {"MLP": MLP, "GRU": GRU}


def describe_network(network: Network) -> dict[str, Any]:
    """Saved policies and checkpoints hold this, so a built-in network's arguments are their format too."""
    if isinstance(network, (MLP, GRU)) and type(network) in (MLP, GRU):  # A subclass may compute anything.
        return {"kind": type(network).__name__, **network._pickled()}
    return {"kind": "custom", "name": type(network).__name__, "state_size": int(network.state_size)}


@functools.lru_cache(maxsize=8)
def ones(length: int) -> Array:
    """A shared vector of ones: a product with it is much faster than a sum along an axis."""
    return np.ones(length, np.float32)


def sigmoid(x: Array) -> Array:
    result: Array = 0.5 + 0.5 * np.tanh(0.5 * x)  # Unlike 1 / (1 + exp(-x)), this cannot overflow.
    return result


def _rows(array: Array) -> Array:
    return array.reshape(-1, array.shape[-1])


def _dense(
    owner: str, prefix: str, option: str, sizes: Any, activation: str, *, linear_output: bool
) -> Dense:
    if activation not in ("tanh", "relu"):
        raise ValueError(f"{owner}: activation must be 'tanh' or 'relu', got {activation!r}")
    checks.instance(f"{owner}: {option}", sizes, Iterable, "a sequence of layer sizes such as (64, 64)")
    widths = [
        checks.integer(f"{owner}: each of {option}", n, 1, MAX_WIDTH)
        for n in itertools.islice(sizes, MAX_LAYERS + 1)
    ]
    checks.integer(f"{owner}: the length of {option}", len(widths), 0, MAX_LAYERS)
    return Dense(prefix, tuple(widths), activation, linear_output)


def _initial(shapes: Shapes, last: Dense, rng: np.random.Generator) -> dict[str, Array]:
    """Zero biases, and normal weights that keep the signal's variance. The outputs start small."""
    checks.integer(
        "the number of parameters", sum(int(np.prod(shape)) for shape in shapes.values()), 1, MAX_PARAMETERS
    )
    params = {name: np.zeros(shape, np.float32) for name, shape in shapes.items()}
    for name, value in params.items():
        if value.ndim == 2:
            gain = 2 if last.activation == "relu" and not name.startswith("gru/") else 1
            value += rng.standard_normal(value.shape, np.float32) * (gain / len(value)) ** 0.5
    params[last.names[-1][0]] *= 0.1
    return params
