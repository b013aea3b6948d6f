"""Descriptions of array leaves, and their conversion from Gymnasium spaces."""

import dataclasses
import json
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
import numpy.typing as npt

from replaycore._base import dtypes, nests


@dataclasses.dataclass(frozen=True, init=False, eq=False)
class Spec:
    """The shape and dtype of one array, with optional inclusive bounds and a name.

    A dimension of None stands for any length; only a table's signature may have one.

    Args:
        shape: Such as `(84, 84)`, or `()` for a scalar.
        dtype: Anything that `np.dtype` takes.
        minimum, maximum: `rc.bc` keeps actions within them. Buffers and tables do not enforce them.
        name: For an action, the name that a saved policy's `output_spec.json` gives it.
    """

    shape: tuple[Any, ...]
    dtype: np.dtype[Any]
    minimum: npt.NDArray[Any] | None
    maximum: npt.NDArray[Any] | None
    name: str | None

    def __init__(
        self,
        shape: Iterable[int | None],
        dtype: npt.DTypeLike,
        minimum: npt.ArrayLike | None = None,
        maximum: npt.ArrayLike | None = None,
        name: str | None = None,
    ) -> None:
        try:
            dims = tuple(_length(dim) for dim in shape)
        except TypeError:
            raise TypeError(f"Spec: shape must be a sequence of integers, got {shape!r}") from None
        if any(dim is not None and dim < 0 for dim in dims):
            raise ValueError(f"Spec: shape must have no negative length, got {dims}")
        if dtype is None or dtypes.of(dtype).hasobject:
            raise TypeError(f"Spec: dtype must be a fixed-size numpy dtype, got {dtype!r}")
        if name is not None and not isinstance(name, str):
            raise TypeError(f"Spec: name must be a string or None, got {name!r}")
        low, high = _bound("minimum", minimum, dims), _bound("maximum", maximum, dims)
        if low is not None and high is not None and np.any(low > high):
            raise ValueError(f"Spec: minimum {low} is above maximum {high}")
        self.__dict__.update(shape=dims, dtype=dtypes.of(dtype), minimum=low, maximum=high, name=name)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Spec):
            return NotImplemented
        return (
            (self.shape, self.dtype, self.name) == (other.shape, other.dtype, other.name)
            and _same_bound(self.minimum, other.minimum)
            and _same_bound(self.maximum, other.maximum)
        )

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype, self.name))

    def __repr__(self) -> str:
        optional = {"minimum": self.minimum, "maximum": self.maximum, "name": self.name}
        shown = (
            f", {key}={np.asarray(value).tolist()!r}" for key, value in optional.items() if value is not None
        )
        return f"Spec({self.shape}, {str(self.dtype)!r}{''.join(shown)})"


def _length(dim: Any) -> int | None:
    if isinstance(dim, (float, np.floating)) and float(dim).is_integer():
        return int(dim)
    return None if dim is None else operator.index(dim)


def _bound(which: str, value: npt.ArrayLike | None, shape: tuple[Any, ...]) -> npt.NDArray[Any] | None:
    if value is None:
        return None
    bound = np.array(value)
    if dtypes.kind(bound.dtype) not in "biuf" or np.any(np.isnan(bound)):
        raise ValueError(f"Spec: {which} must be a number or an array of numbers, got {value!r}")
    pairs = zip(reversed(bound.shape), reversed(shape), strict=False)
    if bound.ndim > len(shape) or any(have not in (1, want) for have, want in pairs):
        raise ValueError(f"Spec: {which} of shape {bound.shape} does not broadcast to shape {shape}")
    bound.flags.writeable = False
    return bound


def _same_bound(a: npt.NDArray[Any] | None, b: npt.NDArray[Any] | None) -> bool:
    return a is b if a is None or b is None else bool(np.all(a == b))


def as_specs(nest: Any, where: str) -> Any:
    """Returns `nest` with Spec leaves. Gymnasium spaces are recognised without importing Gymnasium."""
    return nests.map_leaves(
        lambda path, leaf: _as_spec(leaf, nests.path_name(where, path)),
        nest,
        where,
        unwrap=lambda node: tuple(node) if "Tuple" in _spaces(node) else node,  # A Dict space is a mapping.
    )


def _spaces(value: Any) -> set[str]:
    return {
        cls.__name__ for cls in type(value).__mro__ if cls.__module__.split(".")[0] in ("gymnasium", "gym")
    }


def _as_spec(nest: Any, where: str) -> Spec:
    if isinstance(nest, Spec):
        return nest
    spaces = _spaces(nest)
    if "Box" in spaces:
        return Spec(nest.shape, nest.dtype, nest.low, nest.high)
    if "Discrete" in spaces:
        return Spec((), nest.dtype, nest.start, nest.start + nest.n - 1)
    if "MultiDiscrete" in spaces:
        return Spec(nest.shape, nest.dtype, nest.start, nest.start + nest.nvec - 1)
    if "MultiBinary" in spaces:
        return Spec(nest.shape, nest.dtype, 0, 1)
    if type(nest).__name__.endswith(("TensorSpec", "ShapeDtypeStruct")):
        return Spec(nest.shape, getattr(nest.dtype, "as_numpy_dtype", nest.dtype))
    raise TypeError(
        f"{where}: expected rc.Spec or a Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple space, "
        f"got {type(nest).__name__}. Encode other values as arrays of a fixed size."
    )


def specs_to_json(specs: Any) -> Any:
    """Bounds are left out, since no table enforces them."""
    return nests.to_json(specs, lambda spec: [spec.shape, dtypes.to_json(spec.dtype), spec.name])


def specs_to_text(specs: Any) -> str:
    return json.dumps(specs_to_json(specs))


def specs_from_text(text: str) -> Any:
    return specs_from_json(json.loads(text))


def specs_from_json(saved: Any) -> Any:
    return nests.from_json(saved, lambda spec: Spec(spec[0], dtypes.from_json(spec[1]), name=spec[2]))
