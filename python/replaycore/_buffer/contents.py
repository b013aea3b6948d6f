"""What an open ReplayBuffer holds: an engine and, once some process has fixed them, the steps' fields.

The engine's first text has the options, and its second the signature. Thread-safe.
"""

import contextlib
import dataclasses
import math
import secrets
import tempfile
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from replaycore._base import checks, core
from replaycore._base.deadline import Deadline
from replaycore._buffer.options import Options
from replaycore._schema import paths, steps
from replaycore._schema.spec import specs_from_text, specs_to_text
from replaycore._store import Checkpoint, Files, MappedSteps, addresses, save
from replaycore.errors import ReverbError

_SHARED_PREFIX = "replaycore:buffer:"
_MOST_PARTS_KEPT = 64
OPERATIONS = ("add", "extend", "add_batch", "add_episode")  # in the core's order


class Write(NamedTuple):
    """The arguments of one of the `OPERATIONS`, in the core's order."""

    obs: Any
    action: Any
    reward: Any
    next_obs: Any
    terminated: Any
    truncated: Any
    priority: Any
    extras: Any
    stream_or_mask: Any  # for an episode, whether it has a final observation
    timeout: float | None


@dataclasses.dataclass(frozen=True, slots=True)
class Fields:
    schema: steps.StepSchema
    native: core.Buffer
    items: core.ItemReader
    parts: dict[Any, core.ItemReader] = dataclasses.field(default_factory=dict)
    views: weakref.WeakKeyDictionary[Any, Any] = dataclasses.field(default_factory=weakref.WeakKeyDictionary)

    def reader(self, operation: str, wanted: Any) -> core.ItemReader:
        """Of the items, or of the parts of them that a `fields=` names."""
        if wanted is None:
            return self.items
        key = paths.as_key(wanted, f"{operation}: fields")
        if (reader := self.parts.get(key)) is None:
            if len(self.parts) >= _MOST_PARTS_KEPT:
                self.parts.clear()
            reader = self.parts[key] = core.ItemReader(
                self.native, *self.schema.part(key, f"{operation}: fields")
            )
        return reader


class Contents:
    def __init__(self, options: Options, engine: core.Engine, shared_name: str) -> None:
        self.options, self.engine, self.shared_name = options, engine, shared_name
        self.mapped: MappedSteps | None = None
        self.fields: Fields | None = None  # set once, by `known_fields`
        self.add: Callable[..., None] | None = None  # takes a Write's members, with no call in between
        self._found: list[Fields] = []  # Of threads that race to set them, the first in here wins.

    @classmethod
    def create(cls, options: Options) -> "Contents":
        """Other processes cannot attach to it before `engine.open_to_others()`."""
        is_lent = options.directory is not None and not options.shared and addresses.CAN_SHARE
        name = _SHARED_PREFIX + secrets.token_hex(16) if options.shared or is_lent else ""
        with _nameless_file(options.directory) as steps_file:
            engine = core.Engine(
                [options.table],
                options.to_text(),
                name,
                options.max_bytes or 0,
                False,
                not options.windows.sequences,
                steps_file,
                is_lent,
            )
        return cls(options, engine, name)

    @classmethod
    def attach(cls, name: str, hint: str) -> "Contents":
        engine = addresses.attach(name, hint)
        if engine is None:
            raise ReverbError(
                "the shared buffer is gone: no process of this user on this machine holds it any more. "
                "A pickle of a shared buffer is only a handle; use save() to keep its contents"
            )
        return cls(Options.from_text(engine.texts()[0]), engine, name)

    @classmethod
    def load(
        cls, files: Files, given: dict[str, Any], seed: int | None = None, mapped_from: str | None = None
    ) -> "Contents":
        """`given` has the options passed to `load`, and `seed` replaces the saved random state.

        `mapped_from` is the folder whose segments are to be mapped.
        """
        checkpoint = Checkpoint(files)
        with checkpoint.reading("buffer"):
            saved = Options.from_text(checkpoint.texts[0])
            schemas = [saved.schema(_signature_from(text)) for text in checkpoint.texts[1:]]
        wanted = given.pop("signature", None)
        options = saved.for_loading(given)
        if mapped_from is not None and (options.directory is not None or options.mutable != saved.mutable):
            raise ValueError(
                "load: with mmap=True the steps stay where they are and cannot change, so leave out "
                + ("mutable" if options.directory is None else "directory")
            )
        contents = cls.create(options)
        if mapped_from is not None:
            with checkpoint.reading():
                contents.mapped = MappedSteps(contents.engine, mapped_from, checkpoint.segments)
        native = contents.fix_fields(schemas[0].signature).native if schemas else None
        if wanted is not None:
            wanted = steps.checked_signature(wanted)
            found = (contents.fields or contents.fix_fields(wanted)).schema.sampled_signature()
            if (expected := saved.schema(wanted).sampled_signature()) != found:
                raise ValueError(f"load: signature is {expected}, but the checkpoint was saved with {found}")
        checkpoint.restore_buffer(contents.engine, native, seed, saved.shared, contents.mapped)
        contents.engine.open_to_others()
        return contents

    def save(self, files: Files, deadline: Deadline) -> None:
        def writer() -> core.Buffer | None:
            return fields.native if (fields := self.known_fields()) else None

        save(self.engine, writer, files, deadline, self.mapped)

    def known_fields(self) -> Fields | None:
        if self.fields is None and len(texts := self.engine.texts()) > 1:
            schema = self.options.schema(_signature_from(texts[1]))
            native = core.Buffer(self.engine, schema)
            items = core.ItemReader(native, schema.output, list(range(len(schema.leaves))))
            self._found.append(Fields(schema, native, items))
            self.fields = self._found[0]
        return self.fields

    def await_fields(self, rows: int, timeout: float | None) -> Fields:
        """Waits as a sample of this many rows would."""
        while (fields := self.known_fields()) is None:
            seconds = checks.seconds("sample: timeout", timeout, math.inf if self.options.shared else 0)
            self.engine.await_samples(0, rows, seconds)
        return fields

    def fix_fields(self, signature: dict[str, Any], timeout: float | None = None) -> Fields:
        """Returns another writer's, if it was first."""
        core.Buffer(self.engine, self.options.schema(signature))  # Only fields that work are kept for good.
        self.engine.intern(specs_to_text(signature), 2, timeout)
        fields = self.known_fields()
        assert fields is not None
        return fields

    def fields_for(self, operation: str, write: Write) -> Fields:
        """The first write fixes them, unless it would be refused."""
        if fields := self.known_fields():
            return fields
        signature = steps.infer_signature(operation, write.obs, write.action, write.next_obs, write.extras)
        signature |= steps.infer_reward(operation, write.reward, write.obs, write.action)
        trial = core.Buffer(self.engine, self.options.schema(signature))
        trial.write(OPERATIONS.index(operation), write, True)
        return self.fix_fields(signature, write.timeout)

    def adder_for(self, *step: Any) -> Callable[..., None]:
        self.add = self.fields_for("add", Write(*step)).native.adder()
        return self.add


@contextlib.contextmanager
def _nameless_file(directory: str | None) -> Iterator[int]:
    """Yields its descriptor, or -1 with no directory."""
    if directory is None:
        yield -1
        return
    try:
        file = tempfile.TemporaryFile(dir=directory, prefix=".replaycore-")  # noqa: SIM115
    except OSError as error:
        raise OSError(
            error.errno, f"directory must be a writable folder: {error.strerror}", directory
        ) from None
    with file:
        yield file.fileno()


def _signature_from(text: str) -> dict[str, Any]:
    return steps.checked_signature(specs_from_text(text))
