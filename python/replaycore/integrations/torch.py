"""Batches as PyTorch tensors: a dataset for DataLoader, and a prefetcher to a device."""

import contextlib
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any

from replaycore._base import arrays, checks
from replaycore._base.extras import require
from replaycore._base.pickling import Rebuilt
from replaycore._schema.passes import Deal, Passes
from replaycore._schema.protocols import Source
from replaycore._schema.sample import ReplaySample, SampleInfo
from replaycore.integrations._batches import Batches, Prefetcher

require("torch", extra="torch", purpose="replaycore.integrations.torch")

import torch  # noqa: E402

from replaycore.integrations._tensors import each, with_tensors  # noqa: E402

__all__ = ["Dataset", "prefetch"]


class Dataset(torch.utils.data.IterableDataset[ReplaySample[SampleInfo, Any]], Rebuilt):
    """Yields samples whose `data` is tensors, without a copy. Give a DataLoader `batch_size=None`.

    Args:
        source: Anything with a buffer's `sample`, a TrajectoryDataset, or any iterable of samples. DataLoader
            workers see a shared buffer as it changes, and an unshared one as it was when they started.
            What `epochs` returns starts again at each iteration, and workers divide its batches.
        batch_size: Needed for `sample`. It batches a TrajectoryDataset.
        num_batches: Ends each iteration after this many, counted over all workers.
        timeout: Passed to the source's `sample`.
    """

    _OWN_ATTRIBUTES = ("_source", "_num_batches", "_iterations", "_unfinished")

    def __init__(
        self,
        source: Source | Iterable[Any],
        batch_size: int | None = None,
        *,
        num_batches: int | None = None,
        timeout: float | None = None,
    ) -> None:
        self._source = Batches("Dataset", source, batch_size, timeout)
        self._num_batches = (
            None if num_batches is None else checks.integer("Dataset: num_batches", num_batches, 1)
        )
        self._iterations = 0
        self._unfinished: Iterator[ReplaySample] | None = None

    def __iter__(self) -> Iterator[ReplaySample[SampleInfo, Any]]:
        self._iterations += 1  # Now, since a persistent worker may never be asked for a batch.
        return self._samples()

    def _samples(self) -> Iterator[ReplaySample]:
        info = torch.utils.data.get_worker_info()
        worker, workers = (0, 1) if info is None else (info.id, info.num_workers)
        source = self._source.source
        if isinstance(source, Passes) and info is None:
            samples = self._local_passes(source)
        elif isinstance(source, Passes) and info is not None:
            # Workers share the loader's seed. It is new for each iteration, unless they are persistent.
            samples = source.again(Deal(info.seed - worker + (self._iterations << 64), worker, workers))
        elif workers > 1 and not self._source.is_random:
            raise ValueError(
                "Dataset: each worker would repeat the same batches of this iterable. Use at most one "
                "worker, or give it a buffer, its epochs(), a mix or a TrajectoryDataset"
            )
        else:
            samples = self._drawn(self._source.start(worker, workers))
        most = None if self._num_batches is None else len(range(worker, self._num_batches, workers))
        for sample in itertools.islice(samples, most):
            yield with_tensors(sample)

    def __len__(self) -> int:
        """The batches of one iteration, over all workers. A TypeError if they are endless or unknown."""
        source, most = self._source.source, self._num_batches
        if self._source.is_sampled or (isinstance(source, Passes) and source.num_epochs is None):
            count = most
        elif isinstance(source, Passes):
            count = source.count() if most is None else None
        else:
            count = min(len(source), most or len(source)) if isinstance(source, Sized) else None
        if count is None:
            raise TypeError(
                "Dataset: it has a length only with num_batches= and an endless source, "
                "or over epochs(..., num_epochs=) or a list"
            )
        return count

    def __bool__(self) -> bool:
        return True

    def _local_passes(self, passes: Passes) -> Iterator[ReplaySample]:
        """An iteration that cannot be meant to cover them all carries on from the last."""
        if self._unfinished is not None and (first := next(self._unfinished, None)) is not None:
            return itertools.chain([first], self._unfinished)
        samples = passes.again(
            None if passes.is_seeded else Deal(int(torch.randint(2**62, (), device="cpu")))
        )
        if passes.num_epochs is None or self._num_batches is not None:
            self._unfinished = samples
        return samples

    def _drawn(self, draw: Callable[[], ReplaySample]) -> Iterator[ReplaySample]:
        for count in itertools.count():
            try:
                sample = draw()
            except StopIteration:
                if count == 0 and self._iterations > 1 and isinstance(self._source.source, Iterator):
                    warnings.warn(
                        "Dataset: this pass is empty, since an earlier one used up the iterator. Pass a "
                        "list, a buffer's epochs(), or another iterable that can start again",
                        stacklevel=3,
                    )
                return
            yield sample

    def _pickled(self) -> dict[str, Any]:
        state = {**self._source.arguments(), "num_batches": self._num_batches}
        if isinstance(passes := state["source"], Passes):
            state.update(source=passes.source, epochs=passes.arguments)
        return state

    def _unpickle(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if "epochs" in state:
            state["source"] = state["source"].epochs(**state.pop("epochs"))
        Dataset.__init__(self, **state)


def prefetch(
    source: Source | Iterable[Any],
    batch_size: int | None = None,
    *,
    device: Any,
    size: int = 2,
    timeout: float | None = None,
) -> Prefetcher:
    """An iterator, and context manager, whose thread keeps `size` batches ready on `device`.

    `data` is tensors on the device, and `info` stays in numpy for priority updates. For CUDA a buffer or mix
    samples straight into pinned memory, which is copied on a stream of its own. See Dataset for the rest.
    """
    batches = Batches("prefetch", source, batch_size, timeout)
    device = torch.empty(0, device=device).device  # Fails now if it is absent, and fixes its index.
    if device.type == "cpu":
        draw = batches.start()
        return Prefetcher(lambda: with_tensors(draw()), size)
    upload = _Upload(batches, device)
    return Prefetcher(upload.produce, size, upload.receive)


class _Upload:
    """Copies batches to a device through one staging area, which is free again once `produce` returns."""

    def __init__(self, batches: Batches, device: torch.device) -> None:
        self._draw, self._takes_out, self._device = batches.start(), batches.is_sampled, device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None  # type: ignore[no-untyped-call]
        self._staging: Any = None
        self._out: Any = None

    def produce(self) -> ReplaySample:
        is_cuda = self._stream is not None
        with torch.cuda.stream(self._stream) if is_cuda else contextlib.nullcontext():
            if self._out is not None:
                info, _ = self._draw(out=self._out)
            else:
                info, self._staging = with_tensors(self._draw())
                if is_cuda:
                    self._staging = each(lambda _, host: host.pin_memory(), self._staging)
                if self._takes_out:
                    self._out = each(lambda _, host: arrays.as_array(host, "data"), self._staging)
            moved = each(lambda _, host: host.to(self._device, non_blocking=is_cuda), self._staging)
        if self._stream is not None:
            self._stream.synchronize()
        return ReplaySample(info, moved)

    def receive(self, sample: ReplaySample) -> None:
        """Tells CUDA's allocator not to reuse the tensors while the learner's kernels may still read them."""
        if self._stream is not None:
            stream = torch.cuda.current_stream(self._device)
            each(lambda _, tensor: tensor.record_stream(stream), sample.data)
