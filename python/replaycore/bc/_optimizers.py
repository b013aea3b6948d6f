"""Optimisers. They hold settings only: the agent keeps their state, so agents can share one."""

import abc
import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from replaycore._base import checks
from replaycore._base.arrays import Array
from replaycore._base.pickling import Rebuilt
from replaycore.bc._nets import TOO_LARGE

LearningRate: TypeAlias = float | Callable[[int], float]


class Optimizer(abc.ABC):
    _kind: str
    _slots: tuple[str, ...]

    def __init__(self, learning_rate: LearningRate) -> None:
        self.learning_rate = learning_rate
        if not callable(learning_rate):
            self._rate(0)

    def _rate(self, step: int) -> float:
        rate = self.learning_rate(step) if callable(self.learning_rate) else self.learning_rate
        if type(rate) is float and 0 <= rate < TOO_LARGE:
            return rate
        return checks.real(f"{self._kind}: learning_rate", rate, 0, below=TOO_LARGE)

    @abc.abstractmethod
    def _update(
        self, gradient: Array, slots: list[Array], count: int, rate: float
    ) -> tuple[Array, list[Array]]:
        """Returns what to subtract from the parameters in update number `count`, and the new slots.

        No argument is changed, so that a step that goes wrong can be abandoned.
        """


class Adam(Optimizer, Rebuilt):
    """Adam, as in PyTorch. `learning_rate` is a number, or a function of the number of steps taken so far."""

    _OWN_ATTRIBUTES = ("learning_rate", "_beta1", "_beta2", "_epsilon")
    _kind = "Adam"
    _slots = ("mean", "square")

    def __init__(
        self,
        learning_rate: LearningRate = 1e-3,
        *,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
    ) -> None:
        super().__init__(learning_rate)
        self._beta1 = checks.real("Adam: beta1", beta1, 0, below=1)
        self._beta2 = checks.real("Adam: beta2", beta2, 0, below=1)
        self._epsilon = checks.real("Adam: epsilon", epsilon, above=0, below=TOO_LARGE)

    def _update(
        self, gradient: Array, slots: list[Array], count: int, rate: float
    ) -> tuple[Array, list[Array]]:
        keep_mean, to_mean, keep_square, to_square = _decays(self._beta1, self._beta2)
        mean = keep_mean * slots[0]
        mean += to_mean * gradient
        square = gradient * gradient
        square *= to_square
        square += keep_square * slots[1]
        correction = (1 - self._beta2**count) ** 0.5
        change = np.sqrt(square)
        change += self._epsilon * correction
        np.divide(mean, change, out=change)
        change *= rate * correction / (1 - self._beta1**count)
        return change, _without_subnormals([mean, square], count)


class SGD(Optimizer, Rebuilt):
    """Descends by `learning_rate * velocity`, where `velocity = momentum * velocity + gradient`.

    `learning_rate` is a number, or a function of the number of steps taken so far.
    """

    _OWN_ATTRIBUTES = ("learning_rate", "_momentum")
    _kind = "SGD"
    _slots = ("velocity",)

    def __init__(self, learning_rate: LearningRate = 1e-2, *, momentum: float = 0.0) -> None:
        super().__init__(learning_rate)
        self._momentum = checks.real("SGD: momentum", momentum, 0, below=1)

    def _update(
        self, gradient: Array, slots: list[Array], count: int, rate: float
    ) -> tuple[Array, list[Array]]:
        velocity = self._momentum * slots[0] + gradient
        return rate * velocity, _without_subnormals([velocity], count)


SLOTS = {kind._kind: kind._slots for kind in (Adam, SGD)}


@functools.lru_cache(maxsize=8)
def _decays(beta1: float, beta2: float) -> list[Array]:
    """As arrays, like `_nets.ONE`."""
    return [np.array(factor, np.float32) for factor in (beta1, 1 - beta1, beta2, 1 - beta2)]


def _without_subnormals(slots: list[Array], count: int) -> list[Array]:
    """The averages of an unused weight decay into subnormal floats and stay there, which slows every step."""
    if count % 64 == 0:
        for slot in slots:
            slot[np.abs(slot) < 1e-30] = 0
    return slots
