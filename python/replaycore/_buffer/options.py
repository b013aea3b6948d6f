"""A ReplayBuffer's options, checked, in the form that other processes and checkpoints read."""

import json
from typing import Any

from replaycore import rate_limiters, selectors
from replaycore._base import checks, core
from replaycore._schema import paths, settings, steps, uint8


class Options:
    """Takes every argument of ReplayBuffer but `signature`."""

    def __init__(
        self,
        *,
        sampler: selectors.Selector | None,
        remover: selectors.Selector | None,
        rate_limiter: rate_limiters.RateLimiter | None,
        n_step: int,
        gamma: float,
        sequence_length: int | None,
        period: int | None,
        storage: Any,
        max_bytes: int | None,
        shared: bool,
        mutable: Any = None,
        directory: Any = None,
        **table: Any,
    ) -> None:
        self.table = settings.TableSettings(
            sampler=selectors.Uniform() if sampler is None else sampler,
            remover=selectors.Fifo() if remover is None else remover,
            rate_limiter=rate_limiters.MinSize(1) if rate_limiter is None else rate_limiter,
            allows_negative=False,
            **table,
        )
        self.windows = steps.Windows.checked(n_step, gamma, sequence_length, period)
        self.storage = steps.checked_storage(storage)
        self.max_bytes = None if max_bytes is None else checks.integer("max_bytes", max_bytes, 1)
        self.shared = checks.flag("shared", shared)
        self.mutable = steps.checked_mutable(mutable)
        self.directory = None if directory is None else str(checks.path("directory", directory))

    def arguments(self) -> dict[str, Any]:
        """Those that would make this again."""
        return {
            **self.table.arguments(),
            **vars(self.windows),
            "period": self.windows.period if self.windows.sequences else None,
            "storage": self.storage,
            "max_bytes": self.max_bytes,
            "shared": self.shared,
            **({"mutable": [paths.spell(path) for path in self.mutable]} if self.mutable else {}),
            **({"directory": self.directory} if self.directory else {}),
        }

    def to_text(self) -> str:
        saved = {**self.arguments(), **self.table.to_json(), "storage": uint8.storage_to_json(self.storage)}
        saved.pop("directory", None)  # It belongs to one machine.
        return json.dumps({"buffer": saved})

    @classmethod
    def from_text(cls, text: str) -> "Options":
        saved = settings.arguments_from_json(json.loads(text)["buffer"])
        saved["mutable"] = [
            path if isinstance(path, str) else tuple(path) for path in saved.get("mutable", [])
        ]
        return cls(**{**saved, "storage": uint8.storage_from_json(saved["storage"])}, directory=None)

    def for_loading(self, given: dict[str, Any]) -> "Options":
        """These saved options with those passed to `load`, as far as those may differ."""
        given = dict(given)
        mutable = self.mutable + steps.checked_mutable(given.pop("mutable", None))
        if unknown := set(given) - {*self.arguments(), "directory"}:
            raise TypeError(f"load: unknown option {min(unknown)!r}")
        max_size = given.get("max_size", self.table.max_size)
        max_size = checks.integer("max_size", max_size, 1, core.LARGEST_TABLE)
        saved = settings.enlarged("load", self.arguments(), max_size)
        options = Options(**{**saved, **given})
        free = {"shared": options.shared, "directory": options.directory}
        settings.check_unchanged("load", {**saved, **free}, options.arguments())
        options.mutable = steps.checked_mutable(mutable)
        return options

    def obstacle_to_episodes(self) -> str | None:
        """The option that keeps a buffer from having views and episodes, if one does."""
        table = self.table
        obstacles = {
            f"remover={table.remover}": not isinstance(table.remover, selectors.Fifo),
            f"sampler={table.sampler}": not isinstance(
                table.sampler, (selectors.Uniform, selectors.Prioritized)
            ),
            f"sequence_length={self.windows.sequence_length}": self.windows.sequences,
            f"max_times_sampled={table.max_times_sampled}": table.max_times_sampled > 0,
        }
        return next((option for option, is_in_the_way in obstacles.items() if is_in_the_way), None)

    def require_episodes(self, operation: str) -> None:
        if (obstacle := self.obstacle_to_episodes()) is not None:
            raise ValueError(
                f"{operation} needs a buffer with the Fifo() remover, a Uniform() or Prioritized() sampler, "
                f"no sequence_length and no max_times_sampled, but this one has {obstacle}"
            )

    def schema(self, signature: dict[str, Any]) -> steps.StepSchema:
        return steps.StepSchema(signature, self.storage, self.windows, self.mutable)
