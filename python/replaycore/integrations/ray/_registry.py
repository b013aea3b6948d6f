"""What must outlive any one shard, kept in the key-value store of the cluster's head."""

from typing import Any

import ray
from ray import cloudpickle
from ray.experimental import internal_kv

import replaycore as rc

NAMESPACE = "replaycore.shards"


def check_cluster(operation: str) -> None:
    """Left to itself, Ray would start a new cluster here."""
    if not ray.is_initialized():
        raise rc.ReverbError(
            f"{operation}: this process is not in a Ray cluster; call ray.init(address=...) first"
        )


def get(key: str) -> Any:
    stored = internal_kv._internal_kv_get(key, namespace=NAMESPACE)
    return None if stored is None else cloudpickle.loads(stored)


def put(key: str, value: Any, overwrite: bool = True) -> None:
    dumps: Any = cloudpickle.dumps
    internal_kv._internal_kv_put(key, dumps(value), overwrite, namespace=NAMESPACE)


def forget(prefix: str) -> None:
    internal_kv._internal_kv_del(prefix, del_by_prefix=True, namespace=NAMESPACE)
