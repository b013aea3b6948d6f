"""What `load` and `statistics` read from: files, a buffer or any iterable of episodes."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from replaycore.offline import _cameras, _finding, _formats, _given
from replaycore.offline._episode import DEFAULT_POLICY, Episode, cut_if_longer
from replaycore.offline._formats import Scan
from replaycore.offline._options import Options
from replaycore.offline._read import episodes_of, warnings_of


class Source:
    """`skipped`, `has_skimmed` and the warnings are those of the latest pass."""

    def __init__(
        self, source: Any, options: Options, storage_options: Mapping[str, Any] | None, operation: str
    ) -> None:
        self._source, self._options, self._operation = source, options, operation
        self._scan: Scan | None = None
        self._resizer = _cameras.Resizer(options.resize)
        is_listed = isinstance(source, (list, tuple))
        if not _given.holds_episodes(source) or (
            is_listed and not (source and isinstance(source[0], Episode))
        ):
            self._scan = Scan(_formats.find_files(source, storage_options), options)
        else:
            for_files = {"columns": options.columns, "layout": options.layout, "split": options.split}
            for name in (name for name, value in for_files.items() if value is not None):
                raise ValueError(f"{operation}: {name}= applies to files, but got {type(source).__name__}")
        self.name = operation if self._scan is None else self._scan.name
        files = [] if self._scan is None else self._scan.files
        are_saved = files and all(_finding.is_marked(file.path, _finding.CHECKPOINT_MARK) for file in files)
        self.is_buffer = _given.is_buffer(source) or bool(are_saved)
        self.can_repeat = is_listed or self._scan is not None or _given.is_buffer(source)

    @property
    def skipped(self) -> int:
        return 0 if self._scan is None else self._scan.skipped

    @property
    def has_skimmed(self) -> bool:
        return self._scan is not None and self._scan.has_skimmed

    def episodes(self, *, skims: bool = False) -> Iterator[Episode]:
        if self._scan is None:
            return self._given_episodes()
        self._scan = Scan(self._scan.files, self._options, skims=skims)
        return episodes_of(self._scan)

    def _given_episodes(self) -> Iterator[Episode]:
        options, is_empty = self._options, True
        for episode in _given.checked(self._source, self._operation):
            if options.policy_id in (None, episode.policy_id or DEFAULT_POLICY):
                is_empty = False
                yield from cut_if_longer(self._resizer.episode(episode), options.max_episode_steps)
        if is_empty:
            of_policy = "" if options.policy_id is None else f" of policy {options.policy_id!r}"
            raise ValueError(f"{self._operation}: there are no episodes{of_policy}")

    def give_warnings(self, depth: int = 1) -> None:
        """The warnings name the user's code, which is `depth` calls above the caller."""
        is_in_vain = self._options.resize and not self._resizer.has_met_camera
        own = [f"{self._operation}: {_cameras.NONE_MET}"] if is_in_vain else []
        for message in own if self._scan is None else warnings_of(self._scan):
            warnings.warn(message, stacklevel=2 + depth)


def of_one_policy(episodes: Iterator[Episode], name: str) -> Iterator[Episode]:
    policies = set()
    for episode in episodes:
        policies.add(episode.policy_id or DEFAULT_POLICY)
        if len(policies) > 1:
            found = " and ".join(map(repr, sorted(policies)))
            raise ValueError(f"{name}: holds several policies, such as {found}. Choose one with policy_id=")
        yield episode
