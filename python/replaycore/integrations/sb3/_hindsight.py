"""The counterpart of Stable-Baselines3's HerReplayBuffer, which draws its goals through a view."""

import copy
import warnings
from typing import Any

import numpy as np
import stable_baselines3
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.her.goal_selection_strategy import KEY_TO_GOAL_STRATEGY, GoalSelectionStrategy

from replaycore import views
from replaycore._base import checks
from replaycore._base.arrays import Array
from replaycore.errors import DeadlineExceededError
from replaycore.integrations.sb3._transitions import ReplayBuffer

_ACHIEVED, _DESIRED = "achieved_goal", "desired_goal"
_DRAWS = {
    GoalSelectionStrategy.FUTURE: views.Future(),
    GoalSelectionStrategy.FINAL: views.Final(),
    GoalSelectionStrategy.EPISODE: views.InEpisode(),
}
_STOCK_HOOKS = ("_sample_goals", "_get_real_samples", "_get_virtual_samples", "_compute_episode_length")
_TOO_EARLY = (
    "HerReplayBuffer: unable to sample before the end of the first episode. Make learning_starts larger than "
    "n_envs times the longest episode, and buffer_size larger still"
)


# A model passes its environment only to subclasses of the stock class.
class HerReplayBuffer(ReplayBuffer, stable_baselines3.HerReplayBuffer):  # type: ignore[misc]
    """Samples as the stock class does, in a time that does not depend on the buffer's size.

    Args:
        n_sampled_goal: How many rows of a batch get a new goal, for each that keeps its own.
        goal_selection_strategy: Which achieved goal of the episode that is: a "future" one, the "final" one,
            or any of the "episode".
        copy_info_dict: Keeps each step's info, and gives copies to the environment's `compute_reward`.
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: spaces.Dict,
        action_space: spaces.Space[Any],
        env: VecEnv,
        device: Any = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        n_sampled_goal: int = 4,
        goal_selection_strategy: GoalSelectionStrategy | str = "future",
        copy_info_dict: bool = False,
    ) -> None:
        _check_hooks(type(self))
        _check_goals(observation_space)
        super().__init__(
            buffer_size,
            observation_space,
            action_space,
            device,
            n_envs,
            optimize_memory_usage,
            handle_timeout_termination,
        )
        self.env = env
        self.n_sampled_goal = n_sampled_goal
        self.her_ratio = 1 - 1 / (checks.real("HerReplayBuffer: n_sampled_goal", n_sampled_goal, 0) + 1)
        self.goal_selection_strategy = _as_strategy(goal_selection_strategy)
        self.copy_info_dict = copy_info_dict
        self._infos: Array | None = None  # A ring, in which each step's extra is its place.
        self._is_mid_episode = False
        self._views: dict[tuple[Any, bool], views.View] = {}

    def add(
        self,
        obs: Any,
        next_obs: Any,
        action: Array,
        reward: Array,
        done: Array,
        infos: list[dict[str, Any]],
    ) -> None:
        """Stores one step of each environment, and with `copy_info_dict` its info."""
        if len(infos) != self.n_envs:
            raise ValueError(
                f"add: expected an info for each of {self.n_envs} environments, got {len(infos)}"
            )
        position = self.pos
        super().add(obs, next_obs, action, reward, done, infos)
        self._is_mid_episode = not np.all(done)
        if self.copy_info_dict:
            if self._infos is None:
                self._infos = np.full((self.buffer_size, self.n_envs), {}, object)
            self._infos[position] = infos

    def sample(self, batch_size: int, env: Any = None) -> Any:
        """Draws a batch in which `her_ratio` of the rows, the last ones, have new goals and rewards."""
        if self.size() == 0:
            raise RuntimeError(_TOO_EARLY)
        try:
            data = self._view().sample(batch_size).data
        except DeadlineExceededError:
            raise RuntimeError(_TOO_EARLY) from None
        obs, next_obs = self._from_stored(data["obs"]), self._from_stored(data["next_obs"])
        kept = batch_size - int(self.her_ratio * batch_size)
        if kept < batch_size:
            goals = data["goal"].reshape(obs[_ACHIEVED].shape)[kept:]
            infos: Any
            if self.copy_info_dict and self._infos is not None:
                infos = copy.deepcopy(self._infos.take(data["extras"][kept:]))
            else:
                infos = [{} for _ in range(len(goals))]
            data["reward"][kept:] = self._rewards(next_obs[_ACHIEVED][kept:], goals, infos)
            for side in (obs, next_obs):  # Not in place, as the two goals' dtypes may differ.
                side[_DESIRED] = np.concatenate([side[_DESIRED][:kept], goals])
        returns = {"rewards": self._normalize_reward(data["reward"][:, None], env)}
        return self._as_samples(data, obs, next_obs, returns, env)

    def truncate_last_trajectory(self) -> None:
        """Ends the unfinished episodes as time limits would, so that they can be sampled."""
        if self._is_mid_episode:
            warnings.warn(
                "The last trajectory in the replay buffer will be truncated. If the environment is still in "
                "that episode, pass truncate_last_traj=False to load_replay_buffer",
                stacklevel=2,
            )
            self._buffer.end_episode()
            self._is_mid_episode = False

    def reset(self) -> None:
        """Drops every step."""
        super().reset()
        self._infos, self._is_mid_episode = None, False

    def __getstate__(self) -> Any:
        version, attributes = super().__getstate__()
        return version, {**attributes, "env": None, "_views": {}}

    def _check_returns(self, n_steps: int, gamma: float | None) -> None:
        """Hindsight has no n-step returns to get wrong."""

    def _extras(self) -> Array:
        return np.arange(self.pos * self.n_envs, (self.pos + 1) * self.n_envs, dtype=np.uint32)

    def _view(self) -> views.View:
        strategy, has_infos = settings = self.goal_selection_strategy, self._infos is not None
        if settings not in self._views:  # Programs change them as they train.
            assert self._keys is not None
            reads = {
                **dict.fromkeys(["obs", "action", "reward", "terminated", *["extras"] * has_infos], 0),
                "next_obs": views.Read("obs", 1),
                "goal": views.Read(("obs", self._keys.index(_ACHIEVED)), _DRAWS[_as_strategy(strategy)]),
            }
            self._views[settings] = self._buffer.view(reads)
        return self._views[settings]

    def _rewards(self, achieved: Array, goals: Array, infos: Any) -> Array:
        if self.env is None:
            raise RuntimeError("HerReplayBuffer: call set_env() after loading; rewards need the environment")
        rewards = np.asarray(self.env.env_method("compute_reward", achieved, goals, infos, indices=[0])[0])
        if rewards.size != len(goals):
            raise ValueError(
                f"HerReplayBuffer: compute_reward must give a reward for each of {len(goals)} goals, "
                f"got shape {rewards.shape}"
            )
        return rewards.reshape(-1)


def _as_strategy(strategy: Any) -> GoalSelectionStrategy:
    known = KEY_TO_GOAL_STRATEGY.get(strategy.lower()) if isinstance(strategy, str) else strategy
    if not isinstance(known, GoalSelectionStrategy):
        raise ValueError(
            f"HerReplayBuffer: goal_selection_strategy must be one of {list(KEY_TO_GOAL_STRATEGY)}, "
            f"got {strategy!r}"
        )
    return known


def _check_goals(space: spaces.Space[Any]) -> None:
    goals = [space.get(key) for key in (_ACHIEVED, _DESIRED)] if isinstance(space, spaces.Dict) else [None]
    if None in goals or len({goal.shape for goal in goals if goal is not None}) != 1:
        raise ValueError(
            f"HerReplayBuffer: observation_space must be a Dict with {_ACHIEVED!r} and {_DESIRED!r} of one "
            f"shape, got {space}"
        )


def _check_hooks(cls: type) -> None:
    for name in _STOCK_HOOKS:
        if getattr(cls, name, None) is not getattr(stable_baselines3.HerReplayBuffer, name, None):
            raise TypeError(
                f"{cls.__name__} overrides {name}, which only the stock HerReplayBuffer calls. Keep that as "
                "its base, or override sample()"
            )
