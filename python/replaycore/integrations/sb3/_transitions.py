"""The counterpart of Stable-Baselines3's plain, Dict and n-step buffers."""

import inspect
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common import buffers, type_aliases
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm

from replaycore import _buffer
from replaycore._base.arrays import Array
from replaycore._schema.spec import Spec
from replaycore._schema.uint8 import UInt8

_FORMAT = 1
_CPU = torch.device("cpu")
_ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
# Stored observations are dicts. The model's arrays have integer keys, so these two cannot clash with them.
_CLOCK, _REWARDS = "clock", "rewards"


class ReplayBuffer(buffers.ReplayBuffer):
    """Returns what the stock buffers return, but stores each observation once and compresses uint8 images.

    Args:
        n_steps, gamma: For n-step returns, give both in `replay_buffer_kwargs`. Stable-Baselines3 passes the
            model's own only to its own class.
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        device: Any = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        *,
        n_steps: int = 1,
        gamma: float | None = None,
    ) -> None:
        if optimize_memory_usage:
            raise ValueError(
                "ReplayBuffer: leave optimize_memory_usage off. With it the model writes into the stock "
                "buffer's arrays, and this buffer stores each observation once anyway"
            )
        self._check_returns(n_steps, gamma)
        _check_spaces(observation_space, action_space)
        # The stock constructor would allocate its arrays.
        buffers.BaseBuffer.__init__(
            self, max(buffer_size // n_envs, 1), observation_space, action_space, device, n_envs
        )
        self.optimize_memory_usage = False
        self.handle_timeout_termination = handle_timeout_termination
        self.n_steps, self.gamma = n_steps, gamma
        self._keys = list(observation_space) if isinstance(observation_space, spaces.Dict) else None
        self._shapes = self._parts(self.obs_shape)
        self._stored_shapes = self._shapes
        self._buffer = _buffer.ReplayBuffer(
            self.buffer_size * n_envs,
            n_step=n_steps,
            gamma=1.0 if gamma is None else gamma,
            seed=int(np.random.randint(2**63, dtype=np.int64)),  # noqa: NPY002 - the model seeds only this one
        )
        # VecNormalize clips each reward before they are summed, with statistics that keep changing. So an
        # observation carries a clock and the latest rewards, and a window's own are read off its two ends.
        self._history: dict[str, Array] = {}
        if n_steps > 1:
            self._history = {
                _CLOCK: np.zeros(n_envs, np.uint32),
                _REWARDS: np.zeros((n_envs, n_steps), np.float32),
            }

    @property
    def nbytes(self) -> int:
        """The memory that the stored steps take."""
        return self._buffer.nbytes

    def add(
        self,
        obs: Any,
        next_obs: Any,
        action: Array,
        reward: Array,
        done: Array,
        infos: list[dict[str, Any]],
    ) -> None:
        """Stores one step of each environment. The arguments are in Stable-Baselines3's order."""
        if self.size() == 0 and self._buffer.signature is None:
            self._choose_storage(obs, next_obs)
        truncated = np.zeros(self.n_envs, bool)
        if self.handle_timeout_termination:
            truncated = np.array([info.get("TimeLimit.truncated", False) for info in infos], bool)
        reward = np.asarray(reward).reshape(self.n_envs)
        history = self._history and {
            _CLOCK: self._history[_CLOCK] + np.uint32(1),
            _REWARDS: np.concatenate([self._history[_REWARDS][:, 1:], reward[:, None]], 1, dtype=np.float32),
        }
        self._buffer.add_batch(
            self._to_stored("obs", obs) | self._history,
            np.asarray(action).reshape(self.n_envs, self.action_dim),
            reward,
            self._to_stored("next_obs", next_obs) | history,
            np.logical_and(done, ~truncated),
            truncated,
            extras=self._extras(),
        )
        self._history = history
        self.pos = (self.pos + 1) % self.buffer_size
        self.full = self.full or self.pos == 0

    def sample(self, batch_size: int, env: Any = None) -> Any:
        """Draws uniformly, and returns the stock named tuple. A `VecNormalize` as `env` normalises it."""
        if len(self._buffer) == 0:
            self._buffer.end_episode()  # Training may start before the first window is complete.
        data = self._buffer.sample(batch_size).data
        if self.n_steps == 1:
            returns = {"rewards": self._normalize_reward(data["reward"][:, None], env)}
        else:
            returns = self._n_step_returns(data, env)
        return self._as_samples(
            data, self._from_stored(data["obs"]), self._from_stored(data["next_obs"]), returns, env
        )

    def to_torch(self, array: Array, copy: bool = True) -> torch.Tensor:
        """The array as a tensor on the buffer's device."""
        if not copy and self.device == _CPU and type(array) is np.ndarray:
            return torch.from_numpy(array)  # The same tensor, in a third of the time.
        return super().to_torch(array, copy)

    def reset(self) -> None:
        """Drops every step."""
        super().reset()
        self._buffer.clear()

    def __getstate__(self) -> tuple[int, dict[str, Any]]:
        return _FORMAT, self.__dict__

    def __setstate__(self, state: tuple[int, dict[str, Any]]) -> None:
        if state[0] != _FORMAT:
            raise ValueError(f"ReplayBuffer: expected format {_FORMAT}, got {state[0]}; upgrade replaycore")
        self.__dict__.update(state[1])

    def _check_returns(self, n_steps: int, gamma: float | None) -> None:
        model = _constructing_model()
        wanted = getattr(model, "n_steps", 1)
        if model is not None and (wanted not in (1, n_steps) or (n_steps != 1 and gamma != model.gamma)):
            fix = {"n_steps": n_steps if wanted == 1 else wanted, "gamma": model.gamma}
            raise ValueError(
                f"ReplayBuffer: the model has n_steps={wanted} and gamma={model.gamma}, but the buffer was "
                f"given n_steps={n_steps} and gamma={gamma}. Pass replay_buffer_kwargs={fix}"
            )
        if n_steps != 1 and gamma is None:
            raise ValueError(f"ReplayBuffer: n_steps={n_steps} needs gamma as well")

    def _extras(self) -> Array | None:
        """What else to store with each environment's next step."""
        return None

    def _parts(self, value: Any) -> list[Any]:
        return [value] if self._keys is None else [value[key] for key in self._keys]

    def _choose_storage(self, obs: Any, next_obs: Any) -> None:
        """A space does not say whether its channels are stacked frames, but the first step shows it."""
        specs: dict[int | str, Spec] = {
            name: Spec(array.shape[1:], array.dtype) for name, array in self._history.items()
        }
        storage, shapes = {}, list(self._shapes)
        parts = zip(*map(self._parts, (self.observation_space, obs, next_obs)), strict=True)
        for number, (space, before, after) in enumerate(parts):
            if space.dtype == np.uint8 and len(shapes[number]) >= 2:
                shapes[number], axis = _find_stack(shapes[number], before, after)
                storage[number] = UInt8(stack_axis=axis)
            specs[number] = Spec(shapes[number], space.dtype)
        action = Spec((self.action_dim,), np.dtype(self._maybe_cast_dtype(self.action_space.dtype)))
        options: dict[str, Any] = self._buffer.options | {"storage": {"obs": storage}}
        signature = {"obs": specs, "action": action}
        if (extras := self._extras()) is not None:
            signature["extras"] = Spec(extras.shape[1:], extras.dtype)
        self._buffer = _buffer.ReplayBuffer(**options, signature=signature)
        self._stored_shapes = shapes

    def _to_stored(self, name: str, obs: Any) -> dict[Any, Array]:
        stored = {}
        for number, part in enumerate(map(np.asarray, self._parts(obs))):
            shape = self._shapes[number]
            if part.shape != (self.n_envs, *shape) and (shape, part.shape) != ((1,), (self.n_envs,)):
                where = name if self._keys is None else f"{name}[{self._keys[number]!r}]"
                raise ValueError(f"add: {where} must have shape {(self.n_envs, *shape)}, got {part.shape}")
            # Images arrive as transposed views, which would take the buffer's slow path.
            stored[number] = np.ascontiguousarray(part).reshape(self.n_envs, *self._stored_shapes[number])
        return stored

    def _from_stored(self, stored: dict[Any, Array]) -> Any:
        parts = [stored[i].reshape(len(stored[i]), *shape) for i, shape in enumerate(self._shapes)]
        return parts[0] if self._keys is None else dict(zip(self._keys, parts, strict=True))

    def _as_samples(
        self, data: dict[str, Any], obs: Any, next_obs: Any, returns: dict[str, Array], env: Any
    ) -> Any:
        columns = {
            "actions": data["action"],
            "dones": data["terminated"][:, None].astype(np.float32),
            **returns,
        }
        samples: Any = (
            type_aliases.ReplayBufferSamples if self._keys is None else type_aliases.DictReplayBufferSamples
        )
        return samples(
            observations=self._as_tensors(obs, env),
            next_observations=self._as_tensors(next_obs, env),
            **{name: self.to_torch(column, copy=False) for name, column in columns.items()},
        )

    def _as_tensors(self, obs: Any, env: Any) -> Any:
        obs = self._normalize_obs(obs, env)
        if self._keys is None:
            return self.to_torch(obs, copy=False)
        return {key: self.to_torch(part, copy=False) for key, part in obs.items()}

    def _n_step_returns(self, data: dict[str, Any], env: Any) -> dict[str, Array]:
        assert self.gamma is not None
        steps = (data["next_obs"][_CLOCK] - data["obs"][_CLOCK])[:, None].astype(np.float32)
        # The window's rewards are the last `steps` of the history, so earlier ones get negative powers.
        powers = np.arange(-self.n_steps, 0, dtype=np.float32) + steps
        rewards = self._normalize_reward(data["next_obs"][_REWARDS], env)
        gamma = np.float32(self.gamma)
        discounted = np.where(powers >= 0, rewards * gamma ** np.maximum(powers, 0), np.float32(0))
        return {"rewards": discounted.sum(axis=1, keepdims=True), "discounts": gamma**steps}


def _find_stack(shape: tuple[int, ...], obs: Any, next_obs: Any) -> tuple[tuple[int, ...], int | None]:
    """The shape to store an image in, and the axis along which `next_obs` is `obs` moved on by one frame."""
    obs, next_obs = np.asarray(obs), np.asarray(next_obs)
    if not obs.shape[1:] == next_obs.shape[1:] == shape:
        raise ValueError(
            f"add: each image must have shape {shape}, got {obs.shape[1:]} and {next_obs.shape[1:]}"
        )
    if len(shape) == 3 and shape[-1] < shape[0] and np.array_equal(obs[..., 1:], next_obs[..., :-1]):
        return shape, -1
    for channels in (1, 2, 3, 4):
        frames, rest = divmod(shape[0], channels)
        if rest == 0 and 1 < frames <= 32 and np.array_equal(obs[:, channels:], next_obs[:, :-channels]):
            return (frames, channels, *shape[1:]), 0
    return shape, None


def _check_spaces(observation_space: spaces.Space[Any], action_space: spaces.Space[Any]) -> None:
    parts = observation_space.values() if isinstance(observation_space, spaces.Dict) else [observation_space]
    for name, space in [*(("observation_space", part) for part in parts), ("action_space", action_space)]:
        if not isinstance(space, _ARRAY_SPACES):
            raise TypeError(
                f"ReplayBuffer: {name} has {space}, but Stable-Baselines3 takes Box, Discrete, MultiDiscrete "
                "and MultiBinary, or for observations one flat Dict of them. Flatten it with a wrapper"
            )


def _constructing_model() -> OffPolicyAlgorithm | None:
    """A model gives its buffer neither itself, `n_steps` nor `gamma`, so only the call stack has them.

    They decide only whether to raise. Without that, a mismatch would train on wrong returns in silence.
    """
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name == "_setup_model":
            model = frame.f_locals.get("self")
            return model if isinstance(model, OffPolicyAlgorithm) else None
        frame = frame.f_back
    return None
