"""ShardedReplayBuffer: a handle to native buffers in several Ray actors."""

import copy
import dataclasses
import os
import secrets
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, SupportsIndex

import numpy as np

from replaycore import _released
from replaycore._base import checks, files, nests
from replaycore._base.deadline import Deadline
from replaycore._buffer import BufferBase, ReplayBuffer, View, Write, contents_of
from replaycore._ray.link import running_ray
from replaycore._ray.served import Leases
from replaycore._ray.sharded import launch, registry
from replaycore._ray.sharded.config import Config, read_manifest, shard_folder
from replaycore._ray.sharded.reading import Reading
from replaycore._ray.sharded.sampling import Sampler
from replaycore._ray.sharded.shard import Status
from replaycore._ray.sharded.shards import OUTAGE_SECONDS, Shards
from replaycore._ray.sharded.view import ShardedView
from replaycore._ray.sharded.writing import Writer
from replaycore._schema import paths
from replaycore._schema.passes import Deal
from replaycore._schema.sample import ReplaySample
from replaycore._schema.view_plan import Plan, Request
from replaycore.errors import ReverbError

_LARGEST_BATCH = 2**24
_MOST_READINGS = 8  # for which a handle keeps rows drawn ahead


class ShardedReplayBuffer(BufferBase):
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
        config = Config.checked({"max_size": max_size, **options}, num_shards, prefetch, name)
        signature = ReplayBuffer(
            1, storage=options.get("storage"), signature=options.get("signature")
        ).signature
        shards = [(config.for_shard(index), None) for index in range(config.num_shards)]
        self._publish(config, launch.start("ShardedReplayBuffer", config, ray_options, [*shards]), signature)

    @classmethod
    def find(cls, name: str) -> "ShardedReplayBuffer":
        """A handle to the buffer that some process in this cluster made with this name."""
        buffer = cls.__new__(cls)
        buffer._adopt(*launch.find(name), False)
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
        step, writer = (obs, action, reward, next_obs, terminated, truncated), self._open()._writer
        if priority is not None or timeout is not None or not writer.add_if_usual(step, extras, stream):
            writer.write("add", Write(*step, priority, extras, stream, timeout))

    def end_episode(self, stream: int | None = None, *, timeout: float | None = None) -> None:
        """Completes the open windows of one of this thread's streams, or of them all. It never waits."""
        self._deadline("end_episode", timeout)
        self._writer.end_episode(stream)

    def flush(self, *, timeout: float | None = None) -> None:
        """Waits for this handle's writes and updates to take effect, and drops the rows drawn ahead."""
        deadline = self._deadline("flush", timeout)
        self._writer.flush(deadline)
        self._shards.await_live(deadline)
        self._shards.flushes += 1
        self._shards.report()

    def sample(
        self,
        batch_size: int,
        *,
        timeout: float | None = None,
        out: Any = None,
        fields: Any = None,
        n_step: int | None = None,
        gamma: float | None = None,
    ) -> ReplaySample:
        """Draws rows independently, as `ReplayBuffer.sample` does. Only the parts in `fields` travel."""
        keywords: dict[str, Any] = (
            {} if fields is None else {"fields": paths.as_key(fields, "sample: fields")}
        )
        if n_step is not None or gamma is not None:
            steps, discount = self._config.windows.horizon(n_step, gamma)
            keywords |= {"n_step": 1 if self._config.windows.sequences else steps, "gamma": discount}
        sampler = self._sampler
        if keywords:
            sampler = self._samplers.renew(repr(keywords), lambda: self._sampler_for(Reading(keywords)))
        return self._sample(sampler, batch_size, timeout, out)

    def view(
        self,
        reads: Mapping[Any, Any],
        *,
        edge: str = "repeat",
        margin: tuple[int, int] = (0, 0),
        episodes: Any = None,
        fresh: int | None = None,
    ) -> View:
        """As `ReplayBuffer.view`, within an episode: with no "cross", `Anywhere`, `episodes` or `fresh`."""
        options: dict[str, Any] = dict(
            self._config.options, max_size=1, rate_limiter=None, max_bytes=None, shared=False, directory=None
        )
        model = contents_of(ReplayBuffer(**options, signature=self.signature))
        model.options.require_episodes("view")
        schema = model.fields.schema if model.fields else None
        request = Request.checked(schema, reads, edge, margin, episodes, fresh)
        return ShardedView(self, Plan(request, schema).request if schema else request)

    def update_priorities(self, keys: Any, priorities: Any, *, timeout: float | None = None) -> SupportsIndex:
        """Returns how many it applied, as an object that waits for the shards if used as a number."""
        return self._writer.update(keys, priorities, self._deadline("update_priorities", timeout))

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
        self._shards.clears += 1

    def close(self, *, destroy: bool | None = None) -> None:
        """Ends the shards if this handle made them, or `destroy` is True. Otherwise it flushes."""
        if self._shards.is_closed:
            return
        try:
            if self._is_creator if destroy is None else destroy:
                launch.destroy(self._config, self._shards.actors)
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
        files.make_folder(folder)
        unfinished = set(range(self._config.num_shards))
        while unfinished:
            calls = {i: self._shards.send(i, "save", name, shard_folder(folder, i)) for i in unfinished}
            results = self._shards.receive(calls, deadline)
            if missing := sorted(unfinished - set(results)):
                raise ReverbError(f"save: shards {missing} are down; they keep their earlier checkpoints")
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
        folder = Path(path).absolute()
        num_shards, saved = read_manifest(folder)
        for option in ("rate_limiter", "seed"):
            if options.get(option) not in (None, saved[option]):
                raise ValueError(f"load: {option} is {options[option]!r}, but was saved as {saved[option]!r}")
        changed = [key for key in ("max_size", "max_bytes", "shared", "mutable") if key in options]
        whole = saved | {key: options.pop(key) for key in changed}
        sizes = Config.checked(dict(whole), num_shards, prefetch, name)
        shards = [
            (
                {key: value for key, value in options.items() if key not in saved}
                | {key: sizes.for_shard(index)[key] for key in ("max_size", "max_bytes")},
                shard_folder(folder, index),
            )
            for index in range(num_shards)
        ]
        buffer = cls.__new__(cls)
        buffer._adopt(sizes, launch.start("load", sizes, ray_options, [*shards]), True)
        loaded = next(iter(buffer._ask("load", "attribute", "options").values()))
        signature = next(filter(None, buffer._ask("load", "attribute", "signature").values()), None)
        config = dataclasses.replace(
            sizes, options={**loaded, **{name: sizes.options[name] for name in (*saved, "shared")}}
        )
        buffer._publish(config, buffer._shards.actors, signature)
        return buffer

    @property
    def default_priority(self) -> float:
        """The priority of items added without one: the highest that any shard has seen. It can be set."""
        self._ask("default_priority", "ping")
        return self._shards.default_priority[1]

    @default_priority.setter
    def default_priority(self, priority: float) -> None:
        priority = self._writer.check_priority(priority)
        self._writer.flush(self._deadline("default_priority"))
        self._ask("default_priority", "ping")
        self._shards.default_priority = (self._shards.default_priority[0] + 1, priority)
        self._ask("default_priority", "ping")

    @property
    def nbytes(self) -> int:
        """The memory that steps and their index take, over the shards."""
        return int(sum(self._ask("nbytes", "attribute", "nbytes").values()))

    @property
    def max_size(self) -> int:
        """The most items that the shards hold together."""
        return int(self._config.options["max_size"])

    @property
    def options(self) -> dict[str, Any]:
        """ReplayBuffer's arguments for the whole, `signature` aside."""
        return copy.deepcopy(self._config.options)

    @property
    def signature(self) -> dict[str, Any] | None:
        """As `ReplayBuffer.signature`."""
        running_ray("signature")
        signature: dict[str, Any] | None = registry.get(f"{self._open()._config.token}/signature")
        return signature

    def __len__(self) -> int:
        """The items in the shards that are up."""
        return self._shards.total(self._ask("len", "ping")).size

    def __repr__(self) -> str:
        config = self._config
        return f"<ShardedReplayBuffer: {self.max_size:,} items at most, in {config.num_shards} shards>"

    def __getstate__(self) -> dict[str, Any]:
        config, shards = self._open()._config, self._shards
        return {
            "config": {field.name: getattr(config, field.name) for field in dataclasses.fields(config)},
            "actors": shards.actors,
            "statuses": {shard: tuple(status) for shard, status in dict(shards.statuses).items()},
        }

    def __setstate__(self, state: Any) -> None:
        state = state if isinstance(state, dict) else _released.upgraded(type(self), {"state": state})
        self._adopt(Config(**state["config"]), state["actors"], False)
        self._shards.statuses = {shard: Status(*status) for shard, status in state["statuses"].items()}

    def _write(self, operation: str, write: Write) -> None:
        self._open()._writer.write(operation, write)

    def _one_epoch(self, batch_size: int, deal: Deal | None, fields: Any = None) -> Iterator[ReplaySample]:
        sampler = self._sampler if fields is None else self._sampler_for(Reading({"fields": fields}))
        return self._pass(sampler, batch_size, deal)

    def _pass(self, sampler: Sampler, batch_size: int, deal: Deal | None) -> Iterator[ReplaySample]:
        if deal is not None and deal.workers > 1:
            raise ValueError("epochs: DataLoader workers cannot divide a sharded buffer; use num_workers=0")
        return sampler.one_pass(batch_size, self._deadline("epochs"))

    def _sample(self, sampler: Sampler, batch_size: int, timeout: float | None, out: Any) -> ReplaySample:
        count = checks.integer("sample: batch_size", batch_size, 1, _LARGEST_BATCH)
        try:
            sample = sampler.sample(count, self._deadline("sample", timeout))
        finally:
            self._shards.report()
        return sample if out is None else ReplaySample(sample.info, _copy_into(out, sample.data))

    def _sampler_for(self, reading: Reading) -> Sampler:
        return Sampler(self._shards, self._config, reading, self._random)

    def _publish(self, config: Config, actors: list[Any], signature: Any) -> None:
        self._adopt(config, actors, True)
        launch.publish(config, signature)
        len(self)  # Knowing each shard's life lets a later restart be noticed.

    def _adopt(self, config: Config, actors: list[Any], is_creator: bool) -> None:
        self._config, self._is_creator = config, is_creator
        self._key_tags = config.num_shards
        self._shards = Shards(actors)
        self._writer = Writer(self._shards, config)
        self._random = np.random.default_rng(config.options["seed"] if is_creator else None)
        self._sampler = self._sampler_for(Reading({}))
        self._samplers = Leases[Sampler](most=_MOST_READINGS)

    def _open(self) -> "ShardedReplayBuffer":
        if self._shards.is_closed:
            raise ReverbError("the buffer is closed")
        if self._shards.unreported:
            self._shards.report()
        return self

    def _deadline(self, operation: str, timeout: float | None = None) -> Deadline:
        self._open()
        return Deadline(operation, timeout)

    def _ask(self, operation: str, method: str, *arguments: Any) -> dict[int, Any]:
        results = self._shards.ask(self._deadline(operation), method, *arguments)
        self._shards.report()
        return results


def _copy_into(out: Any, data: Any) -> Any:
    try:
        targets = nests.conform(out, data, "out")
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample: out must have the structure of a sample's data: {error}") from None
    columns = [(path, column) for path, column in nests.flatten(data) if column is not None]
    for path, column in columns:
        target = nests.at(targets, path)
        fits = isinstance(target, np.ndarray) and (target.shape, target.dtype) == (column.shape, column.dtype)
        if not fits or not target.flags.writeable:
            name = nests.path_name("out", path)
            raise ValueError(
                f"sample: {name} must be a writable {column.dtype} array of shape {column.shape}"
            )
    for path, column in columns:
        np.copyto(nests.at(targets, path), column)
    return out
