"""The Stable-Baselines3 buffer against the stock ones, and inside real models."""

import copy
import pickle
from pathlib import Path

import numpy as np
import optree
import pytest
import replaycore as rc

sb3 = pytest.importorskip("stable_baselines3")

import gymnasium as gym  # noqa: E402
from gymnasium import spaces  # noqa: E402
from stable_baselines3.common import buffers, vec_env  # noqa: E402

ReplayBuffer = rc.integrations.sb3.ReplayBuffer

VECTOR = spaces.Box(-5, 5, (3,))
TORQUE = spaces.Box(-1, 1, (2,), np.float64)
NESTED = spaces.Dict(x=VECTOR, cell=spaces.Discrete(4), picture=spaces.Box(0, 255, (3, 8, 8), np.uint8))


class Noise(gym.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = copy.deepcopy((observation_space, action_space))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        terminated, truncated = (self.np_random.random(2) < 0.12).tolist()
        return self.observation_space.sample(), self.np_random.normal(0, 5), terminated, truncated, {}


def noise(observation_space, action_space=TORQUE, n_envs=2):
    envs = vec_env.DummyVecEnv([lambda: Noise(observation_space, action_space)] * n_envs)
    envs.seed(0)
    return envs


def steps_of(envs, count):
    """Arguments for `add`, as a model would give them. The last step ends every episode."""
    envs.action_space.seed(0)
    obs = envs.reset()
    for step in range(count):
        action = np.array([envs.action_space.sample() for _ in range(envs.num_envs)])
        following, reward, done, infos = envs.step(action)
        next_obs = copy.deepcopy(following)
        for i in np.flatnonzero(done):
            optree.tree_map(
                lambda rows, final, i=i: rows.__setitem__(i, final),
                dict_or(next_obs),
                dict_or(infos[i]["terminal_observation"]),
            )
        yield obs, next_obs, action, reward, done | (step == count - 1), infos
        obs = following


def dict_or(value):
    return dict(value) if isinstance(value, dict) else value


def filled(cls, envs, steps, size=1000, **options):
    buffer = cls(
        size, envs.observation_space, envs.action_space, device="cpu", n_envs=envs.num_envs, **options
    )
    for step in steps:
        buffer.add(*copy.deepcopy(step))
    return buffer


def distinct_rows(samples):
    table = np.hstack([leaf.numpy().reshape(len(leaf), -1) for leaf in optree.tree_leaves(samples)])
    return np.array(sorted({row.tobytes(): row for row in table}.values(), key=np.ndarray.tolist))


def assert_same_samples(ours, stock, env=None, tolerance=0):
    np.random.seed(0)  # noqa: NPY002 - the stock buffers draw from it
    got, expected = ours.sample(1500, env=env), stock.sample(1500, env=env)
    assert type(got) is type(expected)
    describe = lambda tensor: (tensor.shape, tensor.dtype, tensor.device)  # noqa: E731
    assert optree.tree_map(describe, got) == optree.tree_map(describe, expected)
    np.testing.assert_allclose(distinct_rows(got), distinct_rows(expected), rtol=tolerance, atol=tolerance)
    assert (ours.size(), ours.pos, ours.full) == (stock.size(), stock.pos, stock.full)


@pytest.mark.parametrize("n_envs", [1, 3])
@pytest.mark.parametrize("handle_timeouts", [True, False])
@pytest.mark.parametrize(
    ("observation_space", "action_space"),
    [
        (VECTOR, TORQUE),
        (spaces.Box(-1, 1, (2, 2), np.float64), spaces.Discrete(3)),
        (spaces.Discrete(9), spaces.Discrete(3)),
        (spaces.MultiDiscrete([3, 4]), spaces.Box(-1, 1, (2, 2))),
        (spaces.MultiBinary([2, 3]), spaces.MultiDiscrete([3, 4])),
        (NESTED, TORQUE),
    ],
)
def test_same_rows_shapes_and_dtypes_as_stock_after_wrapping(
    observation_space, action_space, n_envs, handle_timeouts
):
    envs = noise(observation_space, action_space, n_envs)
    steps, options = list(steps_of(envs, 50)), {"size": 40, "handle_timeout_termination": handle_timeouts}
    stock = buffers.DictReplayBuffer if observation_space is NESTED else buffers.ReplayBuffer
    assert_same_samples(filled(ReplayBuffer, envs, steps, **options), filled(stock, envs, steps, **options))


def normalizer(envs, **options):
    normalized = vec_env.VecNormalize(envs, clip_reward=0.5, **options)
    for _ in steps_of(normalized, 20):
        pass
    return normalized


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("gamma", [0.0, 0.9])
def test_n_step_returns_equal_stock_even_when_each_reward_is_clipped(normalize, gamma):
    envs = noise(VECTOR)
    steps = list(steps_of(envs, 40))
    ours, stock = (
        filled(cls, envs, steps, n_steps=4, gamma=gamma) for cls in (ReplayBuffer, buffers.NStepReplayBuffer)
    )
    assert_same_samples(ours, stock, normalizer(envs) if normalize else None, tolerance=1e-5)


@pytest.mark.parametrize(
    ("space", "stock"), [(VECTOR, buffers.ReplayBuffer), (NESTED, buffers.DictReplayBuffer)]
)
def test_vec_normalize_applies_while_sampling(space, stock):
    envs = noise(space)
    steps = list(steps_of(envs, 30))
    env = normalizer(envs, norm_obs_keys=["x"] if space is NESTED else None)
    assert_same_samples(filled(ReplayBuffer, envs, steps), filled(stock, envs, steps), env)


@pytest.mark.parametrize(("channels", "transpose"), [(1, True), (3, True), (1, False)])
def test_stacked_noise_is_stored_one_frame_a_step(channels, transpose):
    envs = vec_env.VecFrameStack(noise(spaces.Box(0, 255, (32, 32, channels), np.uint8)), 4)
    envs = vec_env.VecTransposeImage(envs) if transpose else envs
    steps = list(steps_of(envs, 1000))
    ours, stock = (filled(cls, envs, steps[:4], size=8) for cls in (ReplayBuffer, buffers.ReplayBuffer))
    np.testing.assert_array_equal(distinct_rows(ours.sample(100)), distinct_rows(stock.sample(200)))
    # Episodes here last about four steps, and need one frame more. The stock buffer keeps eight a step.
    assert filled(ReplayBuffer, envs, steps, size=2000).nbytes < 2000 * 2.5 * 32 * 32 * channels


def test_no_window_crosses_a_reset_that_had_no_done():
    buffer = ReplayBuffer(100, spaces.Discrete(99), spaces.Discrete(2), "cpu", n_steps=3, gamma=0.5)
    for obs, reward in [(10, 1), (11, 2), (20, 100)]:
        buffer.add(
            np.array([obs]), np.array([obs + 1]), np.array([0]), np.array([reward]), np.array([False]), [{}]
        )
    assert distinct_rows(buffer.sample(50)).tolist() == [[10, 0, 12, 0, 2, 0.25], [11, 0, 12, 0, 2, 0.5]]
    buffer.reset()
    assert buffer.size() == 0
    with pytest.raises(rc.DeadlineExceededError):
        buffer.sample(1)


def test_a_pickle_carries_on_in_the_middle_of_a_window():
    envs = noise(VECTOR)
    steps, options = list(steps_of(envs, 30)), {"n_steps": 3, "gamma": 0.9}
    ours = filled(ReplayBuffer, envs, [], **options)
    for step in steps:
        ours = pickle.loads(pickle.dumps(ours))
        ours.add(*step)
    assert_same_samples(ours, filled(buffers.NStepReplayBuffer, envs, steps, **options), tolerance=1e-5)


def test_format_1_still_loads():
    buffer = pickle.loads((Path(__file__).parent / "fixtures" / "sb3-buffer-1.pkl").read_bytes())
    buffer.add(np.array([12]), np.array([13]), np.array([1]), np.array([4.0]), np.array([True]), [{}])
    expected = [[10, 1, 12, 0, 2, 0.25], [11, 1, 13, 1, 4, 0.25], [12, 1, 13, 1, 4, 0.5]]
    assert distinct_rows(buffer.sample(100)).tolist() == expected


def model_of(algorithm, env, policy="MlpPolicy", **options):
    small = {
        "learning_starts": 0,
        "batch_size": 8,
        "policy_kwargs": {"net_arch": [8]},
        "seed": 0,
        "device": "cpu",
    }
    return getattr(sb3, algorithm)(policy, env, replay_buffer_class=ReplayBuffer, **small, **options)


@pytest.mark.parametrize("algorithm", ["DQN", "SAC", "TD3"])
@pytest.mark.parametrize("n_steps", [1, 3])
def test_models_train_save_and_resume(algorithm, n_steps, tmp_path):
    space = spaces.Dict(x=VECTOR, y=VECTOR)
    envs = vec_env.VecNormalize(noise(space, spaces.Discrete(2) if algorithm == "DQN" else TORQUE))
    options = {"n_steps": n_steps, "gamma": 0.9}
    model = model_of(algorithm, envs, "MultiInputPolicy", replay_buffer_kwargs=options, gamma=0.9)
    before = model.policy.parameters_to_vector()
    model.learn(24)
    model.save(tmp_path / "model")
    model.save_replay_buffer(tmp_path / "buffer")
    resumed = type(model).load(tmp_path / "model", envs)
    resumed.load_replay_buffer(tmp_path / "buffer")
    assert_same_samples(resumed.replay_buffer, model.replay_buffer)
    resumed.learn(8)
    after = resumed.policy.parameters_to_vector()
    assert resumed.replay_buffer.size() == 16
    assert np.isfinite(after).all()
    assert not np.array_equal(before, after)


def test_the_models_seed_decides_the_draws():
    first, second = (model_of("DQN", "CartPole-v1").learn(40).policy.parameters_to_vector() for _ in range(2))
    np.testing.assert_array_equal(first, second)


@pytest.mark.filterwarnings("ignore:`n_steps=3` is ignored")
def test_n_steps_that_would_not_reach_the_buffer_raise():
    with pytest.raises(ValueError, match="Pass replay_buffer_kwargs={'n_steps': 3, 'gamma': 0.99}"):
        model_of("SAC", "Pendulum-v1", n_steps=3)
    with pytest.raises(ValueError, match="Pass replay_buffer_kwargs={'n_steps': 3, 'gamma': 0.9}"):
        model_of("SAC", "Pendulum-v1", gamma=0.9, replay_buffer_kwargs={"n_steps": 3, "gamma": 0.99})
    with pytest.raises(ValueError, match="needs gamma"):
        ReplayBuffer(10, VECTOR, TORQUE, n_steps=3)


def test_what_it_cannot_honour_raises():
    with pytest.raises(ValueError, match="leave optimize_memory_usage off"):
        model_of("DQN", "CartPole-v1", optimize_memory_usage=True)
    with pytest.raises(TypeError, match="n_sampled_goal"):
        model_of("DQN", "CartPole-v1", replay_buffer_kwargs={"n_sampled_goal": 4})
    with pytest.raises(TypeError, match="observation_space has Tuple.*Flatten"):
        ReplayBuffer(10, spaces.Tuple([VECTOR]), TORQUE)


def test_a_refused_step_changes_nothing():
    buffer = ReplayBuffer(10, spaces.Box(0, 255, (2, 3), np.uint8), spaces.Discrete(2))
    good, rest = np.zeros((1, 2, 3), np.uint8), (np.array([0]), np.array([0.0]), np.array([False]), [{}])
    buffer.add(good, good, *rest)
    for bad in (good + 0.5, good.transpose(0, 2, 1)):
        with pytest.raises(ValueError, match="obs"):
            buffer.add(bad, good, *rest)
    assert buffer.size() == 1
