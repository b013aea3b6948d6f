"""A sharded buffer's options: checked, divided among the shards, and written beside their checkpoints."""

import dataclasses
import functools
import json
import secrets
import sys
from pathlib import Path
from typing import Any

import numpy as np

from replaycore._base import checks, core, files
from replaycore._buffer import ReplayBuffer
from replaycore._schema.settings import Limits
from replaycore._schema.steps import Windows
from replaycore.rate_limiters import MinSize, Queue, RateLimiter, SampleToInsertRatio
from replaycore.selectors import Prioritized, Uniform

MOST_SHARDS = 2 ** (64 - core.KEY_BITS)
MANIFEST = "shards.json"
_VERSION = 1
_MOST_PREFETCH = 1024
_FREE = (-sys.float_info.max, sys.float_info.max)


def share_of(total: int, num_shards: int, index: int) -> int:
    return total // num_shards + (index < total % num_shards)


@dataclasses.dataclass(frozen=True)
class Config:
    options: dict[str, Any]  # as ReplayBuffer.options has them, for the whole
    num_shards: int
    prefetch: int
    name: str | None
    token: str  # names its entries in the registry

    @classmethod
    def checked(cls, options: dict[str, Any], num_shards: int, prefetch: int, name: str | None) -> "Config":
        if options.pop("shared", True) is not True:
            raise ValueError("ShardedReplayBuffer: shared must be True or left out, since it always is")
        directory = options.pop("directory", None)  # It need exist only where the shards are.
        options = {**ReplayBuffer(**options).options, "shared": True}
        if directory is not None:
            options["directory"] = str(checks.path("directory", directory))
        if "mutable" in options:
            raise ValueError("ShardedReplayBuffer: mutable must be left out, since shards cannot be edited")
        sampler, limiter = options["sampler"], options["rate_limiter"]
        if not (is_random := isinstance(sampler, (Uniform, Prioritized))) or isinstance(limiter, Queue):
            raise ValueError(
                f"ShardedReplayBuffer: shards have no common order, so {limiter if is_random else sampler} "
                "cannot be split; host one table with rc.Server(ray_actor=...)"
            )
        num_shards = checks.integer("num_shards", num_shards, 1, min(MOST_SHARDS, options["max_size"]))
        prefetch = checks.integer("prefetch", prefetch, 0, _MOST_PREFETCH)
        return cls(options, num_shards, prefetch, name, secrets.token_hex(16))

    @functools.cached_property
    def limits(self) -> Limits:
        return Limits.of(self.options["rate_limiter"])

    @functools.cached_property
    def windows(self) -> Windows:
        return Windows.checked(*map(self.options.get, ("n_step", "gamma", "sequence_length", "period")))

    @property
    def has_ratio(self) -> bool:
        return (self.limits.min_diff, self.limits.max_diff) != _FREE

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
        manifest = {
            "version": _VERSION,
            "num_shards": self.num_shards,
            **{name: self.options[name] for name in ("max_size", "max_bytes", "seed")},
            "rate_limiter": self.limits,
            "is_general": type(self.options["rate_limiter"]) is RateLimiter,
        }
        with files.replacing(folder / MANIFEST) as file:
            file.write(json.dumps(manifest).encode())


def read_manifest(folder: Path) -> tuple[int, dict[str, Any]]:
    """The number of shards, and the options that belong to the whole."""
    with (folder / MANIFEST).open("rb") as file:
        text = file.read(4096)
    try:
        manifest = json.loads(text)
        if manifest["version"] != _VERSION:
            raise ValueError(f"its version is {manifest['version']!r}, and this release reads {_VERSION}")
        ratio, size, low, high = manifest["rate_limiter"]
        options = {name: manifest[name] for name in ("max_size", "max_bytes", "seed")}
        if manifest.get("is_general"):
            options["rate_limiter"] = RateLimiter(ratio, size, low, high)
        elif (low, high) == _FREE:
            options["rate_limiter"] = MinSize(size)
        else:
            options["rate_limiter"] = SampleToInsertRatio(ratio, size, (low, high))
        return checks.integer("num_shards", manifest["num_shards"], 1, MOST_SHARDS), options
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"load: cannot read {folder / MANIFEST}: {error!r}") from None


def shard_folder(folder: Path, index: int) -> str:
    return str(folder / f"shard-{index}")
