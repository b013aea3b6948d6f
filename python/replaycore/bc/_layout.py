"""Nests of specs: flattening values against them, checking the leaves, and their JSON form."""

import collections
import math
import reprlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from replaycore._base import arrays, checks, dtypes, nests
from replaycore._base.arrays import Array
from replaycore._schema.spec import Spec, as_specs

MAX_ELEMENTS = 2**24
MAX_RANK = 16
_DTYPES = (
    "bool",
    "float16",
    "float32",
    "float64",
    *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)),
)


class LeafSpec(NamedTuple):
    path: nests.Path
    label: str  # As error messages spell it: obs['arm'][0]
    spec: Spec

    @property
    def size(self) -> int:
        return math.prod(self.spec.shape)


class Layout:
    """A nest of specs whose leaves have a fixed order: dict keys are sorted."""

    def __init__(self, specs: Any, name: str) -> None:
        self.name = name
        self.specs = as_specs(specs, f"the {name} spec")
        self.leaves = [
            LeafSpec(path, nests.path_name(name, path), spec) for path, spec in nests.flatten(self.specs)
        ]
        self._numbered = nests.number(self.specs, name)[0]
        checks.integer(f"the number of leaves in the {name} spec", len(self.leaves), 1, nests.MAX_LEAVES)
        for _, label, spec in self.leaves:
            if spec.dtype.name not in _DTYPES:
                raise ValueError(f"{label}: expected a bool, integer or float spec, got {spec.dtype}")
            if len(spec.shape) > MAX_RANK or not all(spec.shape):
                raise ValueError(
                    f"{label}: expected at most {MAX_RANK} fixed, non-zero lengths, got {spec.shape}"
                )
        checks.integer(
            f"the size of the {name} spec", sum(leaf.size for leaf in self.leaves), 1, MAX_ELEMENTS
        )

    def flatten(self, value: Any, name: str | None = None) -> list[Array]:
        """Returns the leaves of `value`, which must have the specs' structure."""
        name = name or self.name
        if isinstance(self.specs, Spec):  # The usual case, at every call of a policy
            return [_numbers(value, name, ())]
        try:
            value = nests.conform(value, self.specs, name)
        except TypeError as error:  # Every fault in a batch is a ValueError.
            raise ValueError(str(error)) from None
        return [_numbers(nests.at(value, leaf.path), name, leaf.path) for leaf in self.leaves]

    def ready_rows(self, value: Any) -> int:
        """The rows of one array that needs no more checks and no cast, as in most batches. Otherwise 0."""
        spec = self.specs
        if type(value) is np.ndarray and type(spec) is Spec and value.ndim and value.dtype == spec.dtype:
            return len(value) if value.shape[1:] == spec.shape else 0
        return 0

    def unflatten(self, values: Sequence[Any]) -> Any:
        return nests.fill(self._numbered, values)

    def outer_shape(self, values: list[Array], rank: int, advice: str) -> tuple[int, ...]:
        """Returns the `rank` leading dimensions that all of `values` have before their specs' shapes."""
        outer = values[0].shape[:rank]
        for (_, label, spec), array in zip(self.leaves, values, strict=True):
            if array.ndim != rank + len(spec.shape) or array.shape[rank:] != spec.shape:
                expected = ", ".join(map(str, ("B", "T")[:rank] + spec.shape))
                raise ValueError(f"{label}: expected shape [{expected}], got {list(array.shape)}. {advice}")
            if array.shape[:rank] != outer:
                raise ValueError(
                    f"{label} has outer dimensions {list(array.shape[:rank])}, "
                    f"but {self.leaves[0].label} has {list(outer)}"
                )
        if 0 in outer:
            raise ValueError(f"{self.name} is empty: its outer dimensions are {list(outer)}")
        return outer

    def rows(self, values: list[Array], mask: Array | None = None) -> list[Array]:
        """Returns each leaf as [N, *shape] in its spec's dtype, without the rows that `mask` leaves out."""
        return [
            _cast(array.reshape(-1, *leaf.spec.shape) if mask is None else array[mask], leaf)
            for leaf, array in zip(self.leaves, values, strict=True)
        ]


def integer_range(leaf: LeafSpec) -> tuple[Array, Array]:
    """Returns the inclusive int64 bounds of a discrete leaf, in its shape."""
    spec = leaf.spec
    is_bool = spec.dtype.kind == "b"
    smallest, largest = (0, 1) if is_bool else (np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max)
    smallest, largest = max(smallest, 1 - 2**62), min(largest, 2**62 - 1)  # Differences must fit int64.
    bounds = []
    for bound, default in ((spec.minimum, 0), (spec.maximum, 1)):
        if bound is None and not is_bool:
            raise ValueError(
                f"{leaf.label} is discrete, so its spec needs a minimum and a maximum; got {spec}"
            )
        bound = np.asarray(default) if bound is None else bound
        fits = smallest <= bound.min().item() and bound.max().item() <= largest
        if not fits or np.any(bound != bound.astype(np.int64)):
            raise ValueError(
                f"{leaf.label}: its bounds must be whole numbers in {smallest}..{largest}; got {spec}"
            )
        bounds.append(np.broadcast_to(bound.astype(np.int64), spec.shape))
    if np.any(bounds[0] > bounds[1]):
        raise ValueError(f"{leaf.label}: its minimum is above its maximum in {spec}")
    return bounds[0], bounds[1]


def _numbers(value: Any, name: str, path: nests.Path) -> Array:
    """Unlike `arrays.as_array`, reads a masked array as its data, and refuses text."""
    try:
        array = arrays.as_array(value, name) if hasattr(value, "requires_grad") else np.asarray(value)
    except ValueError as error:
        raise ValueError(
            f"{nests.path_name(name, path)}: expected an array, got rows of unequal length"
        ) from error
    if dtypes.is_small_float(array.dtype):
        return array.astype(np.float32)
    if array.dtype.kind not in "biuf":
        raise ValueError(
            f"{nests.path_name(name, path)}: expected an array of numbers, got {reprlib.repr(value)}"
        )
    return array


def _cast(array: Array, leaf: LeafSpec) -> Array:
    """Casts within a kind, or up to float. The caller refuses the infinities that overflow makes."""
    dtype = leaf.spec.dtype
    if array.dtype == dtype:
        return array
    if dtype.kind == "f" or array.dtype.kind == "b":
        return array.astype(dtype)
    if array.dtype.kind == "f":
        raise ValueError(
            f"{leaf.label}: expected {dtype}, got {array.dtype}. Convert it, or change the spec."
        )
    return (arrays.whole_numbers if dtype.kind == "b" else arrays.cast)(array, dtype, leaf.label)


def specs_to_json(node: Any) -> Any:
    if isinstance(node, Spec):
        bounds = {"minimum": _bound_to_json(node.minimum), "maximum": _bound_to_json(node.maximum)}
        return {
            "kind": "spec",
            "shape": list(node.shape),
            "dtype": node.dtype.name,
            "name": node.name,
            **bounds,
        }
    items = [specs_to_json(child) for child in (node.values() if isinstance(node, dict) else node)]
    if isinstance(node, dict):
        return {"kind": "dict", "keys": list(node), "items": items}
    if hasattr(node, "_fields"):
        return {"kind": "namedtuple", "name": type(node).__name__, "keys": list(node._fields), "items": items}
    return {"kind": type(node).__name__, "items": items}


def specs_from_json(node: Any, depth: int = 0) -> Any:
    checks.integer("the nesting of a spec", depth, 0, nests.MAX_NESTING)
    if node["kind"] == "spec":
        if node["dtype"] not in _DTYPES:
            raise ValueError(f"unknown dtype {reprlib.repr(node['dtype'])}")
        bounds = _bound_from_json(node["minimum"]), _bound_from_json(node["maximum"])
        return Spec(node["shape"], node["dtype"], *bounds, name=node["name"])
    checks.integer("the number of items in a spec", len(node["items"]), 0, nests.MAX_LEAVES)
    items = [specs_from_json(item, depth + 1) for item in node["items"]]
    if node["kind"] in ("tuple", "list"):
        return tuple(items) if node["kind"] == "tuple" else items
    if node["kind"] not in ("dict", "namedtuple"):
        raise ValueError(f"unknown kind of nest {reprlib.repr(node['kind'])}")
    if not len(node["keys"]) == len(set(node["keys"])) == len(items):
        raise ValueError("a spec must have one distinct key for each item")
    if node["kind"] == "dict":
        return dict(zip(node["keys"], items, strict=True))
    return collections.namedtuple(node["name"], node["keys"], rename=True)(*items)


def _bound_to_json(bound: Array | None) -> Any:
    if bound is None:
        return None
    if np.all(bound == bound.flat[0]):  # An image's bounds would otherwise fill megabytes.
        bound = np.asarray(bound.flat[0])
    # Strict JSON has no infinity.
    values = [str(value) if math.isinf(value) else value for value in bound.ravel().tolist()]
    return {"shape": list(bound.shape), "values": values}


def _bound_from_json(node: Any) -> Array | None:
    if node is None:
        return None
    values = [float(value) if value in ("inf", "-inf") else value for value in node["values"]]
    if not all(isinstance(value, (int, float)) for value in values):
        raise ValueError("a bound must hold numbers")
    return np.array(values).reshape(node["shape"])
