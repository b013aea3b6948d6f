"""A sample's data as PyTorch tensors. Imported only once PyTorch is known to be there."""

import collections
import copy
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from replaycore._base import arrays, dtypes, nests
from replaycore._schema.sample import ReplaySample, SampleInfo


def each(change: Callable[[nests.Path, Any], Any], node: Any, path: nests.Path = ()) -> Any:
    """Keeps the containers' types, since a user's own source may have any, and None for a field."""
    if type(node) is np.ndarray:
        return change(path, node)
    if type(node) is dict:
        return {key: each(change, child, (*path, key)) for key, child in node.items()}
    if node is None:
        return None
    optree = sys.modules.get("optree")  # No class is registered with it unless it has been imported.
    if optree is not None and not optree.tree_is_leaf(node):
        return optree.tree_map_with_path(
            lambda keys, child: each(change, child, (*path, *keys)), node, is_leaf=lambda x: x is not node
        )
    if isinstance(node, Mapping):
        changed = copy.copy(node) if isinstance(node, dict) else {}
        changed.update(each(change, dict(node), path))
        return changed
    if not isinstance(node, (tuple, list, collections.deque)):
        return change(path, node)
    parts = [each(change, child, (*path, position)) for position, child in enumerate(node)]
    if isinstance(node, collections.deque):
        return collections.deque(parts, node.maxlen)
    return nests.rebuild(node, dict(enumerate(parts)))


def with_tensors(sample: ReplaySample[Any, Any]) -> ReplaySample:
    info, data = sample
    key: Any = info.key if isinstance(info, SampleInfo) else None
    if type(key) is np.uint64 and int(key) < 2**63:
        info = info._replace(key=np.int64(key))  # A DataLoader cannot convert a uint64 scalar.
    return ReplaySample(info, each(_as_tensor, data))


def _as_tensor(path: nests.Path, value: Any) -> torch.Tensor:
    try:
        return torch.from_numpy(value)
    except (TypeError, ValueError):
        where = nests.path_name("data", path)
    array = arrays.as_array(value, where)
    array = np.require(array, array.dtype.newbyteorder("=") if not array.dtype.isnative else None, ["C", "W"])
    if dtypes.is_small_float(array.dtype) and hasattr(torch, array.dtype.name):
        return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))
    try:
        return torch.from_numpy(array)
    except TypeError:
        raise TypeError(f"{where} is {array.dtype}, which PyTorch lacks; store it as plain numbers") from None
