"""ShardedReplayBuffer: a handle to native buffers in several Ray actors."""

import copy
import itertools
import math
import os
import secrets
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, SupportsIndex

import numpy as np
import optree

import replaycore as rc
from replaycore.integrations.ray import _config, _launch, _registry
from replaycore.integrations.ray._config import Config, integer, seconds
from replaycore.integrations.ray._sampling import Sampler
from replaycore.integrations.ray._shards import OUTAGE_SECONDS, Deadline, Shards
from replaycore.integrations.ray._writing import Writer

_MOST_PREFETCH = 1024
_LARGEST_BATCH = 2**24


class ShardedReplayBuffer:
    """A ReplayBuffer whose items lie in several Ray actors, and are sampled as from one table.

    Pass it to any task or actor, or `find` it by name. Writes and updates are checked at once and sent in the
    background; `flush` waits for them. Calls wait for ever unless they are given a `timeout`, in seconds.

    Args:
        max_size: The most items in all. Each shard holds an equal part.
        num_shards: The number of actors, which are spread over the nodes.
        name: What `find` knows it by.
        prefetch: How many batches to fetch with one call. Up to twice as many are drawn ahead. 0 draws none.
        ray_options: Ray's options for each actor, such as `resources`, `num_cpus` or `lifetime`.
        options: ReplayBuffer's. The sampler must be Uniform or Prioritized, the limiter no Queue or Stack.
    """

    def __init__(
        self,
        max_size: int,
        num_shards: int,
        *,
        name: str | None = None,
        prefetch: int = 16,
        ray_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        prefetch, token = integer("prefetch", prefetch, 0, _MOST_PREFETCH), secrets.token_hex(16)
        config = Config.checked({"max_size": max_size, **options}, num_shards, prefetch, name, token)
        signature = rc.ReplayBuffer(
            1, storage=options.get("storage"), signature=options.get("signature")
        ).signature
        shards = [(config.for_shard(index), None) for index in range(config.num_shards)]
        self._adopt(config, _launch.start("ShardedReplayBuffer", token, [*shards], name, ray_options), True)
        _launch.publish(config, signature)
        len(self)  # Knowing each shard's life lets a later restart be noticed.

    @classmethod
    def find(cls, name: str) -> "ShardedReplayBuffer":
        """A handle to the buffer that some process in this cluster made with this name."""
        buffer = cls.__new__(cls)
        buffer._adopt(*_launch.find(name), False)
        return buffer

    def add(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any,
        *,
        priority: Any = None,
        extras: Any = None,
        stream: int = 0,
        timeout: float | None = None,
    ) -> None:
        """Adds one step. It waits only while the shard is a whole message behind."""
        step = (obs, action, reward, next_obs, terminated, truncated)
        self._open()._writer.write("add", step, priority, extras, stream, seconds("add", timeout))

    def extend(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any,
        *,
        priority: Any = None,
        extras: Any = None,
        stream: int = 0,
        timeout: float | None = None,
    ) -> None:
        """Adds consecutive steps of one stream."""
        step = (obs, action, reward, next_obs, terminated, truncated)
        self._open()._writer.extend(step, priority, extras, stream, seconds("extend", timeout))

    def add_batch(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any,
        *,
        priority: Any = None,
        extras: Any = None,
        mask: Any = None,
        timeout: float | None = None,
    ) -> None:
        """Adds one step from each of several environments: row i to stream i, unless `mask[i]` is False."""
        step = (obs, action, reward, next_obs, terminated, truncated)
        self._open()._writer.add_batch(step, priority, extras, mask, seconds("add_batch", timeout))

    def end_episode(self, stream: int | None = None, *, timeout: float | None = None) -> None:
        """Completes the open windows of one of this thread's streams, or of them all. It never waits."""
        seconds("end_episode", timeout)
        self._open()._writer.end_episode(stream)

    def flush(self, *, timeout: float | None = None) -> None:
        """Waits for this handle's writes and updates to take effect, and drops the rows drawn ahead."""
        deadline = self._deadline("flush", timeout)
        self._writer.flush(deadline)
        self._shards.await_live(deadline)
        self._sampler.forget()
        self._shards.report()

    def sample(self, batch_size: int, *, timeout: float | None = None, out: Any = None) -> rc.ReplaySample:
        """Draws rows independently. `out`, arrays like a sample's `data`, is filled in place of new ones."""
        count = integer("sample: batch_size", batch_size, 1, _LARGEST_BATCH)
        try:
            sample = (
                self._open()._sampler.sample(count, Deadline("sample", seconds("sample", timeout))).sample()
            )
        finally:
            self._shards.report()
        return sample if out is None else rc.ReplaySample(sample.info, _copy_into(out, sample.data))

    def update_priorities(self, keys: Any, priorities: Any, *, timeout: float | None = None) -> SupportsIndex:
        """Returns how many it applied, as an object that waits for the shards if used as a number."""
        return self._writer.update(keys, priorities, self._deadline("update_priorities", timeout))

    def epochs(self, batch_size: int, *, num_epochs: int | None = None) -> Iterator[rc.ReplaySample]:
        """Yields shuffled passes over all shards without replacement, for ever by default."""
        count = integer("epochs: batch_size", batch_size, 1, _LARGEST_BATCH)
        passes = (
            itertools.count() if num_epochs is None else range(integer("num_epochs", num_epochs, 0, 2**62))
        )
        return (batch for _ in passes for batch in self._sampler.one_pass(count, self._deadline("epochs")))

    def min_probability(self) -> float:
        """The smallest probability with which any item is drawn. It scans the shards."""
        least = self._ask("min_probability", "min_probability")
        shares = zip(least.values(), self._shards.shares(list(least)), strict=True)
        chances: list[float] = [chance * share for chance, share in shares if share > 0]
        if not chances:
            raise ValueError("min_probability: the buffer is empty")
        return min(chances)

    def clear(self, *, timeout: float | None = None) -> None:
        """Drops the items of every shard that is up, with this handle's unsent steps."""
        deadline = self._deadline("clear", timeout)
        self._writer.discard()
        self._shards.ask(deadline, "clear")  # It makes room for a message that a rate limiter holds.
        self._writer.flush(deadline)
        self._shards.default_priority = (self._shards.default_priority[0] + 1, 1.0)
        self._shards.ask(deadline, "clear")
        self._sampler.forget(even_if_used_up=True)

    def close(self, *, destroy: bool | None = None) -> None:
        """Ends the shards if this handle made them, or `destroy` is True. Otherwise it flushes."""
        if self._shards.is_closed:
            return
        try:
            if self._is_creator if destroy is None else destroy:
                _launch.destroy(self._config.token, self._config.name, self._shards.actors)
            else:
                self._writer.flush(Deadline("close", 2 * OUTAGE_SECONDS))
        finally:
            self._shards.is_closed = True

    def save(self, path: str | os.PathLike[str], *, timeout: float | None = None) -> None:
        """Flushes, and has all shards save at once under `path`, which every node must see.

        A shard that dies restarts from its last save. Each save writes only what is new.
        """
        deadline, folder, name = self._deadline("save", timeout), Path(path).absolute(), secrets.token_hex(16)
        self._writer.flush(deadline)
        folder.mkdir(parents=True, exist_ok=True)
        unfinished = set(range(self._config.num_shards))
        while unfinished:
            calls = {
                i: self._shards.send(i, "save", name, _config.shard_folder(folder, i)) for i in unfinished
            }
            results = self._shards.receive(calls, deadline)
            if missing := sorted(unfinished - set(results)):
                raise rc.ReverbError(f"save: shards {missing} are down; they keep their earlier checkpoints")
            if unfinished := {shard for shard, is_over in results.items() if not is_over}:
                deadline.pause(f"shards {sorted(unfinished)} to save")
        self._config.write_manifest(folder)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        name: str | None = None,
        prefetch: int = 16,
        ray_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> "ShardedReplayBuffer":
        """Starts the shards that were saved, which load at once. `options` are `ReplayBuffer.load`'s."""
        prefetch, token = integer("prefetch", prefetch, 0, _MOST_PREFETCH), secrets.token_hex(16)
        folder = Path(path).absolute()
        num_shards, saved = _config.read_manifest(folder)
        for option in ("rate_limiter", "seed"):
            if options.get(option) not in (None, saved[option]):
                raise ValueError(f"load: {option} is {options[option]!r}, but was saved as {saved[option]!r}")
        changed = [key for key in ("max_size", "max_bytes", "shared") if key in options]
        whole = saved | {key: options.pop(key) for key in changed}
        sizes = Config.checked(dict(whole), num_shards, prefetch, name, token)
        shards = [
            (
                {key: value for key, value in options.items() if key not in saved}
                | {key: sizes.for_shard(index)[key] for key in ("max_size", "max_bytes")},
                _config.shard_folder(folder, index),
            )
            for index in range(num_shards)
        ]
        buffer = cls.__new__(cls)
        buffer._adopt(sizes, _launch.start("load", token, [*shards], name, ray_options), True)
        loaded = next(iter(buffer._ask("load", "attribute", "options").values()))
        signature = next(filter(None, buffer._ask("load", "attribute", "signature").values()), None)
        config = Config.checked({**loaded, "shared": True, **whole}, num_shards, prefetch, name, token)
        buffer._adopt(config, buffer._shards.actors, True)
        _launch.publish(config, signature)
        len(buffer)
        return buffer

    @property
    def default_priority(self) -> float:
        """The priority of items added without one: the highest that any shard has seen. It can be set."""
        self._ask("default_priority", "status")
        return self._shards.default_priority[1]

    @default_priority.setter
    def default_priority(self, priority: float) -> None:
        priority = self._writer.check_priority(priority)
        self._writer.flush(self._deadline("default_priority"))
        self._ask("default_priority", "status")
        self._shards.default_priority = (self._shards.default_priority[0] + 1, priority)
        self._ask("default_priority", "status")

    @property
    def nbytes(self) -> int:
        return int(sum(self._ask("nbytes", "attribute", "nbytes").values()))

    @property
    def max_size(self) -> int:
        return int(self._config.options["max_size"])

    @property
    def options(self) -> dict[str, Any]:
        """ReplayBuffer's arguments for the whole, `signature` aside."""
        return copy.deepcopy(self._config.options)

    @property
    def signature(self) -> dict[str, Any] | None:
        _registry.check_cluster("signature")
        signature: dict[str, Any] | None = _registry.get(f"{self._open()._config.token}/signature")
        return signature

    def __len__(self) -> int:
        """The items in the shards that are up."""
        return int(self._shards.total(self._ask("len", "status"), "size"))

    def __repr__(self) -> str:
        config = self._config
        return f"<ShardedReplayBuffer: {self.max_size:,} items at most, in {config.num_shards} shards>"

    def __enter__(self) -> "ShardedReplayBuffer":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> tuple[Config, list[Any], dict[int, Any]]:
        return self._open()._config, self._shards.actors, dict(self._shards.statuses)

    def __setstate__(self, state: tuple[Config, list[Any], dict[int, Any]]) -> None:
        self._adopt(state[0], state[1], False)
        self._shards.statuses = state[2]

    def _adopt(self, config: Config, actors: list[Any], is_creator: bool) -> None:
        self._config, self._is_creator = config, is_creator
        self._key_tags = config.num_shards
        self._shards = Shards(actors)
        self._writer = Writer(self._shards, config)
        self._sampler = Sampler(self._shards, config, config.options["seed"] if is_creator else None)

    def _open(self) -> "ShardedReplayBuffer":
        if self._shards.is_closed:
            raise rc.ReverbError("the buffer is closed")
        if self._shards.unreported:
            self._shards.report()
        return self

    def _deadline(self, operation: str, timeout: float | None = math.inf) -> Deadline:
        self._open()
        return Deadline(operation, seconds(operation, timeout))

    def _ask(self, operation: str, method: str, *arguments: Any) -> dict[int, Any]:
        results = self._shards.ask(self._deadline(operation), method, *arguments)
        self._shards.report()
        return results


def _copy_into(out: Any, data: Any) -> Any:
    columns, structure = optree.tree_flatten(data)
    try:
        targets: list[Any] = structure.flatten_up_to(out)
    except ValueError as error:
        raise ValueError(f"sample: out must have the structure of a sample's data: {error}") from None
    for path, target, column in zip(structure.paths(), targets, columns, strict=True):
        fits = isinstance(target, np.ndarray) and (target.shape, target.dtype) == (column.shape, column.dtype)
        if not fits or not target.flags.writeable:
            name = "".join(f"[{key!r}]" for key in path)
            raise ValueError(
                f"sample: out{name} must be a writable {column.dtype} array of shape {column.shape}"
            )
    for target, column in zip(targets, columns, strict=True):
        np.copyto(target, column)
    return out
