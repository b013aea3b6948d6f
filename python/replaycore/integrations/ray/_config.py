"""A sharded buffer's options: checked, divided among the shards, and written beside their checkpoints."""

import dataclasses
import json
import math
import numbers
import os
import secrets
import sys
from pathlib import Path
from typing import Any

import numpy as np

import replaycore as rc
from replaycore.rate_limiters import MinSize, SampleToInsertRatio
from replaycore.selectors import Fifo, Prioritized, Uniform

MOST_SHARDS = 1024
MANIFEST = "shards.json"
_VERSION = 1


def integer(name: str, value: Any, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if not low <= int(value) <= high:
        raise ValueError(f"{name} must be between {low} and {high:,}, got {value}")
    return int(value)


def seconds(operation: str, timeout: Any) -> float:
    if timeout is None:
        return math.inf
    if isinstance(timeout, bool) or not isinstance(timeout, numbers.Real):
        raise TypeError(f"{operation}: timeout must be a number of seconds or None, got {timeout!r}")
    if not float(timeout) >= 0:
        raise ValueError(f"{operation}: timeout must be zero or more seconds, got {timeout}")
    return float(timeout)


def share_of(total: int, num_shards: int, index: int) -> int:
    return total // num_shards + (index < total % num_shards)


@dataclasses.dataclass(frozen=True)
class Config:
    options: dict[str, Any]  # as ReplayBuffer.options has them, for the whole
    limits: Any  # the rate limiter's numbers
    num_shards: int
    prefetch: int
    name: str | None
    token: str

    @classmethod
    def checked(
        cls, options: dict[str, Any], num_shards: int, prefetch: int, name: str | None, token: str
    ) -> "Config":
        if options.pop("shared", True) is not True:
            raise ValueError("ShardedReplayBuffer: shared must be True or left out, since it always is")
        options = {**rc.ReplayBuffer(**options).options, "shared": True}
        if not isinstance(options["sampler"], (Uniform, Prioritized)) or not isinstance(
            options["rate_limiter"], (MinSize, SampleToInsertRatio)
        ):
            raise ValueError(
                f"ShardedReplayBuffer: shards have no common order, so {options['sampler']} with "
                f"{options['rate_limiter']} cannot be split; host one table with rc.Server(ray_actor=...)"
            )
        limits = rc.Table("all", Uniform(), Fifo(), options["max_size"], options["rate_limiter"]).info
        num_shards = integer("num_shards", num_shards, 1, min(MOST_SHARDS, options["max_size"]))
        return cls(options, limits.rate_limiter_info, num_shards, prefetch, name, token)

    @property
    def has_ratio(self) -> bool:
        return isinstance(self.options["rate_limiter"], SampleToInsertRatio)

    def for_shard(self, index: int) -> dict[str, Any]:
        """The handles apply the rate limiter, to the whole."""
        options: dict[str, Any] = {**self.options, "rate_limiter": None, "shared": False}
        for name in ("max_size", "max_bytes"):
            options[name] = options[name] and share_of(options[name], self.num_shards, index)
        if options["seed"] is not None:
            options["seed"] = int(np.random.default_rng([options["seed"], index]).integers(2**63))
        return options

    def write_manifest(self, folder: Path) -> None:
        """The shards' own checkpoints have the other options."""
        limits = self.limits
        manifest = {
            "version": _VERSION,
            "num_shards": self.num_shards,
            **{name: self.options[name] for name in ("max_size", "max_bytes", "seed")},
            "rate_limiter": [
                limits.samples_per_insert,
                limits.min_size_to_sample,
                limits.min_diff,
                limits.max_diff,
            ],
        }
        partial = folder / f".{MANIFEST}.{secrets.token_hex(8)}"
        with partial.open("w") as file:
            json.dump(manifest, file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(folder / MANIFEST)


def read_manifest(folder: Path) -> tuple[int, dict[str, Any]]:
    """The number of shards, and the options that belong to the whole."""
    with (folder / MANIFEST).open("rb") as file:
        text = file.read(4096)
    try:
        manifest = json.loads(text)
        if manifest["version"] != _VERSION:
            raise ValueError(f"its version is {manifest['version']!r}, and this release reads {_VERSION}")
        ratio, size, low, high = manifest["rate_limiter"]
        is_free = (low, high) == (-sys.float_info.max, sys.float_info.max)
        options = {name: manifest[name] for name in ("max_size", "max_bytes", "seed")}
        options["rate_limiter"] = MinSize(size) if is_free else SampleToInsertRatio(ratio, size, (low, high))
        return integer("num_shards", manifest["num_shards"], 1, MOST_SHARDS), options
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"load: cannot read {folder / MANIFEST}: {error!r}") from None


def shard_folder(folder: Path, index: int) -> str:
    return str(folder / f"shard-{index}")
