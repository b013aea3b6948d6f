"""The hindsight buffer against Stable-Baselines3's own, and inside real models."""

import collections
import copy
import pickle
import threading
from pathlib import Path

import numpy as np
import optree
import pytest
import replaycore as rc

sb3 = pytest.importorskip("stable_baselines3")
stats = pytest.importorskip("scipy.stats")

import gymnasium as gym  # noqa: E402
from gymnasium import spaces  # noqa: E402
from stable_baselines3.common import vec_env  # noqa: E402
from stable_baselines3.common.envs import BitFlippingEnv  # noqa: E402

HerReplayBuffer = rc.integrations.sb3.HerReplayBuffer
STRATEGIES = ["future", "final", "episode"]
NUMBER = spaces.Box(0, 10_000, (1,))


class Counter(gym.Env):
    """No observation comes twice, so a sampled row shows which step and which goal it has."""

    observation_space = spaces.Dict(observation=NUMBER, achieved_goal=NUMBER, desired_goal=NUMBER)
    action_space = spaces.Discrete(3)

    def __init__(self, count):
        self.count = count

    def observe(self):
        self.count += 1
        values = {"observation": 2 * self.count, "achieved_goal": self.count, "desired_goal": self.goal}
        return {key: np.array([value], np.float32) for key, value in values.items()}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal = self.count + 2.5
        return self.observe(), {}

    def step(self, action):
        terminated, truncated = (self.np_random.random(2) < 0.13).tolist()
        return self.observe(), self.count / 4, terminated, truncated, {"bonus": [self.count * 100]}

    def compute_reward(self, achieved, desired, infos):
        bonuses = [info.get("bonus", [0])[0] for info in infos]
        for info in infos:
            info.get("bonus", []).append("changed")
        return (achieved - desired)[:, 0].astype(np.float64) + bonuses


def counters(n_envs=2):
    envs = vec_env.DummyVecEnv([lambda i=i: Counter(1000 * i) for i in range(n_envs)])
    envs.seed(0)
    return envs


def steps_of(envs, count):
    envs.action_space.seed(0)
    obs, steps = envs.reset(), []
    for _ in range(count):
        action = np.array([envs.action_space.sample() for _ in range(envs.num_envs)])
        following, reward, done, infos = envs.step(action)
        next_obs = copy.deepcopy(following)
        for i in np.flatnonzero(done):
            for key, rows in next_obs.items():
                rows[i] = infos[i]["terminal_observation"][key]
        steps.append((obs, next_obs, action, reward, done, infos))
        obs = following
    return steps


def filled(cls, envs, steps, size=1000, **options):
    buffer = cls(size, envs.observation_space, envs.action_space, envs, "cpu", envs.num_envs, **options)
    for step in steps:
        buffer.add(*copy.deepcopy(step))
    return buffer


@pytest.fixture(autouse=True)
def seeded():
    np.random.seed(0)  # noqa: NPY002 - both classes take their draws from it


def both(envs, steps, **options):
    return [filled(cls, envs, steps, **options) for cls in (HerReplayBuffer, sb3.HerReplayBuffer)]


def table_of(samples):
    return np.hstack([leaf.numpy().reshape(len(leaf), -1) for leaf in optree.tree_leaves(samples)])


def assert_same_odds(got, expected):
    """The same whole rows, and a chi-square test that they are equally common in the two."""
    ours, stock = (collections.Counter(map(bytes, table)) for table in (got, expected))
    assert ours.keys() == stock.keys()
    assert stats.chi2_contingency([[counts[row] for row in ours] for counts in (ours, stock)]).pvalue > 1e-4


def assert_same_samples(ours, stock, env=None, rows=20_000):
    got, expected = ours.sample(rows, env), stock.sample(rows, env)
    assert type(got) is type(expected)
    describe = lambda tensor: (tensor.shape, tensor.dtype, tensor.device)  # noqa: E731
    assert optree.tree_map(describe, got) == optree.tree_map(describe, expected)
    kept = rows - int(stock.her_ratio * rows)
    for part in (slice(kept), slice(kept, None)):
        assert_same_odds(table_of(got)[part], table_of(expected)[part])
    assert (ours.size(), ours.pos, ours.full) == (stock.size(), stock.pos, stock.full)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize(
    ("n_envs", "options"),
    [(1, {}), (3, {"handle_timeout_termination": False, "n_sampled_goal": 2}), (2, {"copy_info_dict": True})],
)
def test_goals_and_rewards_have_the_stock_odds(strategy, n_envs, options):
    envs = counters(n_envs)
    steps = steps_of(envs, 18)
    assert not steps[-1][4].all(), "an episode should be unfinished"
    assert_same_samples(*both(envs, steps, goal_selection_strategy=strategy, **options))


def test_the_comparison_notices_slightly_different_odds():
    envs = counters()
    ours, stock = (table_of(buffer.sample(20_000))[4000:] for buffer in both(envs, steps_of(envs, 18)))
    rows = np.unique(ours, axis=0)
    with pytest.raises(AssertionError, match="pvalue"):
        assert_same_odds(np.vstack([ours, np.repeat(rows[:10], 100, axis=0)]), stock)


def test_vec_normalize_applies_after_relabelling():
    envs = counters()
    steps, normalizer = steps_of(envs, 18), vec_env.VecNormalize(envs, clip_reward=0.5)
    steps_of(normalizer, 20)
    assert_same_samples(*both(envs, steps), normalizer)


@pytest.mark.parametrize("kind", [{}, {"discrete_obs_space": True}, {"image_obs_space": True}])
def test_bits_integers_and_images_as_goals(kind):
    envs = vec_env.DummyVecEnv([lambda: BitFlippingEnv(3, continuous=True, **kind)])
    envs.seed(0)
    assert_same_samples(*both(envs, steps_of(envs, 8)), rows=1000)


@pytest.mark.parametrize(
    ("n_sampled_goal", "batch_size", "relabelled"), [(4, 256, 204), (0, 9, 0), (4, 1, 0)]
)
def test_the_share_of_new_goals_is_exact(n_sampled_goal, batch_size, relabelled):
    envs = counters()
    batch = filled(HerReplayBuffer, envs, steps_of(envs, 18), n_sampled_goal=n_sampled_goal).sample(
        batch_size
    )
    is_new = batch.observations["desired_goal"].numpy()[:, 0] % 1 == 0
    assert is_new.tolist() == [False] * (batch_size - relabelled) + [True] * relabelled


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_after_wrapping_it_has_every_stock_row_and_no_row_that_never_was(strategy):
    envs = counters()
    steps, options = steps_of(envs, 45), {"goal_selection_strategy": strategy, "copy_info_dict": True}
    buffers = [*both(envs, steps, size=26, **options), filled(sb3.HerReplayBuffer, envs, steps, **options)]
    ours, stock, ever = (set(map(bytes, table_of(buffer.sample(20_000)))) for buffer in buffers)
    assert stock <= ours < ever


def test_compute_reward_cannot_change_the_stored_infos():
    envs = counters()
    buffer, steps = filled(HerReplayBuffer, envs, [], copy_info_dict=True), steps_of(envs, 18)
    for step in steps:
        buffer.add(*step)
    buffer.sample(200)
    assert {len(info["bonus"]) for step in steps for info in step[5]} == {1}


def test_the_strategy_and_the_ratio_can_change_later():
    envs = counters()
    buffers = both(envs, steps_of(envs, 18))
    for buffer in buffers:
        buffer.sample(8)
        buffer.goal_selection_strategy, buffer.her_ratio = sb3.her.GoalSelectionStrategy.FINAL, 0.5
    assert_same_samples(*buffers)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_pickle_carries_on_in_the_middle_of_an_episode(strategy):
    envs = counters()
    envs.lock = threading.Lock()  # Environments need not be picklable.
    steps, options = steps_of(envs, 18), {"goal_selection_strategy": strategy, "copy_info_dict": True}
    ours = filled(HerReplayBuffer, envs, [], **options)
    for step in steps:
        ours = pickle.loads(pickle.dumps(ours))
        ours.add(*step)
    with pytest.raises(RuntimeError, match="set_env"):
        ours.sample(8)
    ours.set_env(envs)
    with pytest.raises(ValueError, match="already initialized"):
        ours.set_env(envs)
    assert_same_samples(ours, filled(sb3.HerReplayBuffer, envs, steps, **options))


def test_format_1_still_loads():
    """The fixture is `filled(HerReplayBuffer, envs, steps[:10], **options)`, pickled."""
    pytest.importorskip("numpy", "2", reason="numpy 2 wrote the pickle")
    envs = counters()
    steps, options = steps_of(envs, 18), {"n_sampled_goal": 2, "copy_info_dict": True}
    assert not steps[9][4].all(), "an episode should be unfinished"
    ours = pickle.loads((Path(__file__).parent / "fixtures" / "sb3-her-buffer-1.pkl").read_bytes())
    assert type(ours) is HerReplayBuffer
    ours.set_env(envs)
    assert_same_samples(ours, filled(sb3.HerReplayBuffer, envs, steps[:10], **options))
    for step in steps[10:]:
        ours.add(*copy.deepcopy(step))
    assert_same_samples(ours, filled(sb3.HerReplayBuffer, envs, steps, **options))


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_truncating_ends_the_unfinished_episodes(strategy):
    envs = counters(3)
    steps = steps_of(envs, 18)
    buffers = pickle.loads(pickle.dumps(both(envs, steps[:10], goal_selection_strategy=strategy)))
    for buffer in buffers:
        buffer.set_env(envs)
        with pytest.warns(UserWarning, match="will be truncated"):
            buffer.truncate_last_trajectory()
        buffer.truncate_last_trajectory()
    assert_same_samples(*buffers)
    for buffer in buffers:
        for step in steps[10:]:
            buffer.add(*step)
    assert_same_samples(*buffers)


def test_sampling_needs_a_finished_episode():
    envs = counters(1)
    buffer = filled(HerReplayBuffer, envs, [])
    for _ in range(2):
        for step in steps_of(envs, 30):
            with pytest.raises(RuntimeError, match="before the end of the first episode"):
                buffer.sample(1)
            buffer.add(*step)
            if step[4].all():
                break
        assert len(buffer.sample(5).rewards) == 5
        buffer.reset()


def model_of(algorithm, n_envs=1, normalize=False, **options):
    envs = vec_env.DummyVecEnv([lambda: BitFlippingEnv(4, continuous=algorithm != "DQN")] * n_envs)
    if normalize:
        envs = vec_env.VecNormalize(envs, norm_obs=False)
    small = {"learning_starts": 10, "batch_size": 8, "policy_kwargs": {"net_arch": [8]}, "device": "cpu"}
    return getattr(sb3, algorithm)(
        "MultiInputPolicy", envs, replay_buffer_class=HerReplayBuffer, seed=0, **small, **options
    )


@pytest.mark.filterwarnings("ignore:The last trajectory")
@pytest.mark.parametrize(("algorithm", "normalize"), [("DQN", False), ("SAC", True), ("TD3", False)])
def test_models_train_save_and_resume(algorithm, normalize, tmp_path):
    options = {"n_sampled_goal": 2, "goal_selection_strategy": "Final", "copy_info_dict": True}
    model = model_of(algorithm, 2, normalize, replay_buffer_kwargs=options)
    before = model.policy.parameters_to_vector()
    model.learn(24)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    resumed = type(model).load(tmp_path / "model", model.env)
    resumed.load_replay_buffer(tmp_path / "buffer", truncate_last_traj=False)
    assert_same_samples(resumed.replay_buffer, model.replay_buffer, rows=2000)
    resumed.load_replay_buffer(tmp_path / "buffer")
    resumed.learn(16)
    after = resumed.policy.parameters_to_vector()
    assert type(resumed.replay_buffer) is HerReplayBuffer
    assert resumed.replay_buffer.size() == 20
    assert np.isfinite(after).all()
    assert not np.array_equal(before, after)


def test_the_models_seed_decides_the_draws():
    first, second = (model_of("DQN").learn(40).policy.parameters_to_vector() for _ in range(2))
    np.testing.assert_array_equal(first, second)


def test_what_it_cannot_honour_raises():
    envs = counters()
    for options in [
        {"goal_selection_strategy": "random"},
        {"goal_selection_strategy": 1},
        {"n_sampled_goal": -1},
        {"optimize_memory_usage": True},
    ]:
        with pytest.raises(ValueError, match=next(iter(options))):
            filled(HerReplayBuffer, envs, [], **options)
    wide = spaces.Box(0, 1, (2,))
    for space in [
        NUMBER,
        spaces.Dict(achieved_goal=NUMBER),
        spaces.Dict(achieved_goal=NUMBER, desired_goal=wide),
    ]:
        with pytest.raises(ValueError, match="'desired_goal' of one shape"):
            HerReplayBuffer(10, space, envs.action_space, envs)

    class OwnGoals(HerReplayBuffer):
        def _sample_goals(self, batch_indices, env_indices): ...

    with pytest.raises(TypeError, match="OwnGoals overrides _sample_goals"):
        filled(OwnGoals, envs, [])


def test_a_reward_function_that_takes_no_batches_raises():
    envs = counters()
    buffer = filled(HerReplayBuffer, envs, steps_of(envs, 18))
    envs.envs[0].compute_reward = lambda achieved, desired, infos: -np.linalg.norm(achieved - desired)
    with pytest.raises(ValueError, match=r"each of 8 goals, got shape \(\)"):
        buffer.sample(10)
