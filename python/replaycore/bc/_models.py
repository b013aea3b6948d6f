"""The function from observations to outputs, which an agent trains and its policies share."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from replaycore._base import checks
from replaycore._base.arrays import Array
from replaycore.bc import _scaling
from replaycore.bc._action_heads import Categorical, SquaredError, make_head
from replaycore.bc._encoders import MEAN, SCALE, Encoder
from replaycore.bc._layout import Layout, specs_to_json
from replaycore.bc._nets import MAX_PARAMETERS, MAX_WIDTH, MLP, Network, Parameters, Shapes, describe_network

# The statistics that each flag in a file's header stands for
_FLAGS = {"normalized": (MEAN, SCALE), "scaled": (_scaling.MEAN, _scaling.LOG_SCALE)}


class Model:
    """An encoder, a network and one head for each action leaf.

    The parameters are views of one vector, `flat`, so an optimiser updates them all at once.
    """

    def __init__(
        self, obs: Layout, action: Layout, network: Network, state_size: int, encoder: Encoder, gaussian: bool
    ) -> None:
        self.obs, self.action, self.network, self.gaussian = obs, action, network, gaussian
        self.state_size, self.encoder = state_size, encoder
        # A plain MLP needs no time axis, no state and no check of what it returns.
        self.dense = network._layers if type(network) is MLP else None
        self.heads = [make_head(leaf, gaussian) for leaf in action.leaves]
        edges = [0, *itertools.accumulate(head.width for head in self.heads)]
        self.columns = [slice(*pair) for pair in itertools.pairwise(edges)]
        self.output_size = checks.integer("the number of network outputs", edges[-1], 1, 2 * MAX_WIDTH)
        self.float_heads = [head for head in self.heads if isinstance(head, SquaredError)]
        self.discrete_size = sum(head.leaf.size for head in self.heads if isinstance(head, Categorical))
        self.statistics: dict[str, Array] = {}
        self.shapes: Shapes = {}
        self.flat: Array = np.empty(0, np.float32)
        self.params: dict[str, Array] = {}

    @classmethod
    def checked(
        cls, obs: Layout, action: Layout, network: Network, choices: list[Any], gaussian: bool
    ) -> "Model":
        if not isinstance(network, Network) or isinstance(network, type):
            raise TypeError(
                "network must be bc.MLP(...), bc.GRU(...) or an object with state_size, init, forward and "
                f"backward, got {network!r}"
            )
        checks.instance("gaussian", gaussian, bool, "True or False")
        state_size = checks.integer("the network's state_size", network.state_size, 0, MAX_WIDTH)
        return cls(obs, action, network, state_size, Encoder(obs, choices), gaussian)

    def initialize(self, rng: np.random.Generator) -> None:
        params = self.network.init(self.encoder.size, self.output_size, rng)
        if not isinstance(params, Mapping) or not params or not all(isinstance(name, str) for name in params):
            raise TypeError(
                "the network's init must return a dict from names to arrays, with at least one entry"
            )
        if clashes := params.keys() & itertools.chain(*_FLAGS.values()):
            raise ValueError(f"the network's init must not use the names {sorted(clashes)}")
        self.set_parameters(params)

    def set_parameters(self, params: Parameters) -> None:
        self.shapes = {name: np.shape(value) for name, value in params.items()}
        checks.integer(
            "the number of parameters", sum(map(math.prod, self.shapes.values())), 1, MAX_PARAMETERS
        )
        self.flat = self.join(params, "init")
        self.params = self.split(self.flat)

    def join(self, arrays: Parameters, source: str) -> Array:
        """Returns one array for each parameter as a new vector, laid out like `flat`."""
        if self.dense is None:
            got: Any = arrays
            if isinstance(arrays, Mapping):
                arrays = {name: np.asarray(value) for name, value in arrays.items()}
                got = {name: value.shape for name, value in arrays.items()}
            if got != self.shapes:
                raise ValueError(
                    f"the network's {source} must return arrays of shapes {self.shapes}, got {got}"
                )
        return np.concatenate([arrays[name].ravel() for name in self.shapes], dtype=np.float32)

    def split(self, vector: Array) -> dict[str, Array]:
        pieces = np.split(vector, list(itertools.accumulate(map(math.prod, self.shapes.values())))[:-1])
        return {
            name: piece.reshape(shape)
            for (name, shape), piece in zip(self.shapes.items(), pieces, strict=True)
        }

    @property
    def variables(self) -> dict[str, Array]:
        return self.params | self.statistics

    def set_statistics(self, statistics: dict[str, Array]) -> None:
        """Replaces those of the observations and actions: in place if it can, as callers may hold them."""
        held, self.statistics = self.statistics, dict(statistics)
        for name, value in statistics.items():
            if name in held and held[name].dtype == value.dtype:
                held[name][...] = value
                self.statistics[name] = held[name]
        self.encoder.statistics = {
            name: self.statistics[name] for name in (MEAN, SCALE) if name in statistics
        }
        start = 0
        for head in self.float_heads:
            own, head.mean = slice(start, start := start + head.leaf.size), None
            if _scaling.MEAN in statistics:
                head.mean, head.log_scale = (self.statistics[name][own] for name in _FLAGS["scaled"])

    def header(self) -> dict[str, Any]:
        """What a file of the variables says of them. It has the lowest version that can hold them."""
        if all(value.dtype == np.float32 for value in self.statistics.values()):
            return {"version": 1, "normalized": MEAN in self.statistics}
        return {"version": 2} | {flag: names[0] in self.statistics for flag, names in _FLAGS.items()}

    def statistic_shapes(self, header: dict[str, Any]) -> Shapes:
        sizes = {"normalized": self.encoder.size, "scaled": sum(head.leaf.size for head in self.float_heads)}
        return {name: (sizes[flag],) for flag, names in _FLAGS.items() if header.get(flag) for name in names}

    def float_elements(self, leaves: list[Array]) -> Array:
        """Takes rows for each action leaf, and returns those of the float leaves side by side."""
        pairs = zip(self.heads, leaves, strict=True)
        own = [rows.reshape(len(rows), -1) for head, rows in pairs if isinstance(head, SquaredError)]
        return np.concatenate(own, axis=1, dtype=np.float64)

    def float_bounds(self) -> Array:
        """The lowest and the highest values of the float elements, as two rows."""
        return self.float_elements([np.stack([head.low, head.high]) for head in self.heads])

    def forward(self, inputs: Array, state: Array | None, is_first: Array | None) -> tuple[Array, Array, Any]:
        """Runs the network over features [B, T, F]. The outputs come back as B * T rows."""
        outer = inputs.shape[:2]
        state = np.zeros((outer[0], self.state_size), np.float32) if state is None else state
        is_first = np.zeros(outer, bool) if is_first is None else is_first
        outputs, new_state, cache = self.network.forward(self.params, inputs, state, is_first)
        outputs, new_state = np.asarray(outputs, np.float32), np.asarray(new_state)
        expected, got = ((*outer, self.output_size), state.shape), (outputs.shape, new_state.shape)
        if got != expected:
            raise ValueError(
                f"the network's forward must return outputs and state of shapes {expected}, got {got}"
            )
        return outputs.reshape(-1, self.output_size), new_state, cache

    def describe(self) -> dict[str, Any]:
        """All that is needed to build this model again, apart from the variables and the user's own code."""
        return {
            "observation_spec": specs_to_json(self.obs.specs),
            "action_spec": specs_to_json(self.action.specs),
            "network": describe_network(self.network),
            "preprocessing": [part.kind for part in self.encoder.parts],
            "gaussian": self.gaussian,
        }

    def identity(self) -> dict[str, Any]:
        """What gives the variables their meaning. Names, and the bounds of floats, may change freely."""
        observations = [
            [part.leaf.label, list(part.leaf.spec.shape), part.kind, part.size]
            + (part.low.tolist() if part.kind == "one_hot" else [])
            for part in self.encoder.parts
        ]
        actions = [
            [head.leaf.label, list(head.leaf.spec.shape), type(head).__name__]
            + ([head.low.tolist(), head.high.tolist()] if isinstance(head, Categorical) else [])
            for head in self.heads
        ]
        return {"network": describe_network(self.network), "observations": observations, "actions": actions}
