"""What sampling returns."""

from typing import TYPE_CHECKING, Any, Generic, NamedTuple

import numpy as np
import numpy.typing as npt

from replaycore._base import checks, core


class SampleInfo(NamedTuple):
    """About each row of a sample: arrays for a batch, scalars for a single item.

    Attributes:
        key: uint64. Names the item in priority updates, and is never reused.
        probability: float64. Of this draw picking this item.
        table_size: int64. The number of items when it was drawn.
        priority: float64. As it was given, with no exponent applied.
        times_sampled: int32. Counts this draw.
    """

    key: npt.NDArray[np.uint64]
    probability: npt.NDArray[np.float64]
    table_size: npt.NDArray[np.int64]
    priority: npt.NDArray[np.float64]
    times_sampled: npt.NDArray[np.int32] = 1  # type: ignore[assignment]

    @classmethod
    def zeros(cls) -> "SampleInfo":
        """A placeholder, as in Reverb."""
        scalars: Any = 0, 0.0, 0, 0.0, 0
        return cls(*scalars)

    def weights(
        self, beta: float, *, normalize: bool = True, min_probability: float | None = None
    ) -> npt.NDArray[np.float32]:
        """Importance weights, `(table_size * probability) ** -beta` (Schaul et al., 2016).

        They are divided by the batch's largest. Pass `buffer.min_probability()` to divide by the whole
        table's largest instead, or `normalize=False` not to divide.
        """
        if normalize is not True:
            normalize = checks.flag("weights: normalize", normalize)
        try:
            return core.importance_weights(
                self.probability, self.table_size, beta, normalize, min_probability
            )
        except (TypeError, OverflowError):  # Its message would not say which argument is at fault.
            checks.real("weights: beta", beta)
            checks.real("weights: min_probability", 1 if min_probability is None else min_probability)
            raise TypeError("weights: probability and table_size must be numbers, as in a sample") from None


if TYPE_CHECKING:  # A named tuple cannot be generic before Python 3.11, but `ReplaySample[...]` evaluates.
    from typing_extensions import TypeVar

    _Info = TypeVar("_Info", default=SampleInfo)
    _Data = TypeVar("_Data", default=dict[str, Any])

    class ReplaySample(NamedTuple, Generic[_Info, _Data]):
        info: _Info
        data: _Data

else:

    class ReplaySample(NamedTuple):
        """What sampling returns. It unpacks as `info, data`.

        To a type checker, plain `ReplaySample` is a batch whose `data` is a dict, as from a buffer, a view or
        a mix. For any other nest write `ReplaySample[SampleInfo, Any]`.

        Attributes:
            info: The rows' keys, probabilities and priorities.
            data: A plain nest of C-contiguous, writable arrays, which the library never changes afterwards.
        """

        info: SampleInfo
        data: Any


core.set_sample_types(ReplaySample, SampleInfo)
