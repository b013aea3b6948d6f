"""`replaycore clone` and the demo's cloning part."""

import json
import re
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from replaycore import bc
from replaycore._cli import _demo_cloning, main

DATA = Path(__file__).parents[3] / "shared/data"


def write(path, obs, action, length=20, reward=1.0):
    """Writes episodes of `length` steps. Each of `obs` and `action` is an array, or a dict of them."""
    columns = {}
    for role, value in (("obs", obs), ("action", action)):
        columns |= {f"{role}/{k}": v for k, v in value.items()} if isinstance(value, dict) else {role: value}
    count = len(next(iter(columns.values())))
    ends = np.arange(count) % length == length - 1
    np.savez(path, **columns, reward=np.full(count, reward), terminated=ends)
    return path


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def score(output):
    return float(re.search(r"episodes: (-?[\d.]+)", output)[1])


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def clone(out, capsys, monkeypatch):
    """Runs the command, without the slow plot unless asked."""

    def run(*arguments, status=0, plot=False):
        with monkeypatch.context() as patch:
            if not plot:
                patch.setitem(sys.modules, "matplotlib", None)
            try:
                found = main(["clone", "--out", str(out), *map(str, arguments)])
            except SystemExit as stop:
                found = stop.code
        captured = capsys.readouterr()
        assert found == status, captured.err
        return captured

    return run


def greedy(out, obs):
    return bc.load_policy(out / "saved_policy").action(obs).action


@pytest.mark.parametrize(
    ("name", "env_id", "mark", "own"),
    [
        ("rllib/cartpole/large.json", "CartPole-v1", 475, "197.0"),
        ("stable-baselines/expert_pendulum.npz", "Pendulum-v1", -200, "-149.9"),
    ],
)
def test_default_options_clone_public_data(name, env_id, mark, own, clone):
    if not (DATA / name).exists():
        pytest.skip(f"the public data set {name} is not here")
    output, errors = clone(DATA / name, "--eval", env_id)
    assert "over 30 episodes" in output
    assert score(output) >= mark
    assert output.endswith(f"the data's own: {own}\n")
    assert not errors


def test_push_t_is_cloned_better_than_by_a_straight_line(clone, out, tmp_path):
    if not (source := DATA / "diffusion-policy/pusht_cchi_v7_replay.zarr").exists():
        pytest.skip("the public data set Push-T is not here")
    store = pytest.importorskip("zarr").open(source, mode="r")
    state, action, ends = (store[name][:] for name in ("data/state", "data/action", "meta/episode_ends"))
    cut = ends[-31]
    flags = {"reward": np.zeros(cut), "terminated": np.isin(np.arange(1, cut + 1), ends)}
    np.savez(tmp_path / "a.npz", obs=state[:cut], action=action[:cut], **flags)
    assert not clone(tmp_path / "a.npz").err
    inputs = np.c_[state, np.ones(len(state))]
    line = inputs[cut:] @ np.linalg.lstsq(inputs[:cut], action[:cut], rcond=None)[0]
    assert np.abs(greedy(out, state[cut:]) - action[cut:]).mean() < np.abs(line - action[cut:]).mean()


@pytest.mark.parametrize("options", [(), ("--gaussian",)])
def test_large_tiny_and_offset_values_are_learnt_side_by_side(options, clone, out, tmp_path):
    signal = np.random.default_rng(0).uniform(-1, 1, (1000, 3))
    obs, action = signal + np.array([1e9, 0, 0]), signal * [100, 1e-5, 1] + [400, 0, 1e9]
    assert not clone(write(tmp_path / "a.npz", obs, action), "--steps", 400, *options).err
    assert (np.abs(greedy(out, obs) - action).mean(axis=0) / [100, 1e-5, 1]).max() < 0.06  # The mean: 0.5


def test_float64_that_float32_can_hold_is_narrowed(clone, out, tmp_path):
    clone(write(tmp_path / "a.npz", np.c_[normal(40), 1e6 + np.arange(40) % 3], normal(40)), "--steps", 1)
    policy = bc.load_policy(out / "saved_policy")
    assert policy.observation_spec.dtype == policy.action_spec.dtype == np.float32


def test_a_large_element_that_is_noise_does_not_choose_the_weights(clone, out, tmp_path):
    values = normal(200, 7)
    obs, action = values[:, :6], np.c_[1000 * values[:, 6], values[:, 0] * values[:, 1]]
    clone(write(tmp_path / "a.npz", obs, action, length=4), "--steps", 600, "--validation", 0.3)
    assert np.abs(greedy(out, obs) - action)[:, 1].mean() < 0.4 * np.abs(action[:, 1]).mean()


@pytest.mark.parametrize("options", [(), ("--network", "gru", "--hidden", 8, "--sequence-length", 8)])
def test_errors_are_shown_beside_a_constant_answer_with_a_warning_if_no_better(options, clone, out, tmp_path):
    """The observation tells two of the actions. Another is noise, and the last never varies."""
    turn = np.arange(800) % 4
    obs = (turn == 0)[:, None] + 0.0
    noise = np.random.default_rng(0).choice([-3.0, 3.0], 800)
    action = {"told": 8.0 * (turn == 0), "key": (turn == 0) + 0, "noise": noise, "fixed": np.full(800, 0.1)}
    output, errors = clone(
        write(tmp_path / "a.npz", obs, action), "--steps", 200, "--learning-rate", 0.02, *options
    )
    found = re.findall(r"Validation error (\S+) \(action\['(\w+)'\].*: (\S+)", output)
    figures = {name: (float(own.strip("%")), float(constant.strip("%"))) for own, name, constant in found}
    assert figures == {
        "fixed": (0, 0),
        "key": (0, pytest.approx(25, abs=2)),
        "noise": pytest.approx((3, 3), abs=0.15),
        "told": pytest.approx((0, 3), abs=0.2),
    }
    assert re.fullmatch(r".*warning: the clone's action\['noise'\] is no better than .* the mean.*\n", errors)


def test_discrete_actions_that_the_observations_do_not_explain_draw_a_warning(clone, tmp_path):
    output, errors = clone(
        write(tmp_path / "a.npz", np.zeros((400, 1)), np.arange(400) % 4 // 3), "--steps", 80
    )
    assert re.search(r"error (2\d\.\d%) .* the commonest choice: \1", output)
    assert "no better than always answering the commonest choice" in errors


def test_one_held_out_episode_does_not_choose_early_weights(clone, out, tmp_path):
    """Each episode has its own arbitrary actions, so the validation loss only rises."""
    obs, action = normal(100, 8), np.arange(100) % 3
    output, _ = clone(write(tmp_path / "a.npz", obs, action), "--steps", 400)
    records = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    assert min(records, key=lambda record: record["validation_loss"])["step"] < 50
    assert "step 400 of 400" in output
    assert np.mean(greedy(out, obs) == action) >= 0.8


@pytest.mark.parametrize(("noise", "length", "decays"), [(1, 400, True), (0, 400, False), (1, 40, False)])
def test_weights_decay_once_few_episodes_have_only_noise_left(noise, length, decays, clone, out, tmp_path):
    """The second feature is always 0, so nothing else moves its weights from their deviation of 0.7."""
    obs = normal(4000, 2) * [1, 0]
    action = (2 * obs[:, 0] + noise * np.random.default_rng(1).logistic(size=4000) > 0).astype(int)
    clone(
        write(tmp_path / "a.npz", obs, action, length),
        "--steps",
        400,
        "--learning-rate",
        0.03,
        "--hidden",
        64,
    )
    with np.load(out / "checkpoint.npz") as last:
        assert (last["variables/dense0/weight"][1].std() < 0.5) == decays


def test_without_validation_the_last_weights_are_kept(clone, out, tmp_path):
    output, _ = clone(write(tmp_path / "a.npz", normal(40, 2), normal(40)), "--steps", 90, "--validation", 0)
    assert "Training error" in output
    with np.load(out / "checkpoint.npz") as last, np.load(out / "saved_policy/weights.npz") as kept:
        np.testing.assert_array_equal(kept["dense0/weight"], last["variables/dense0/weight"])


def test_the_reading_options_apply_to_every_source(clone, out, tmp_path):
    first = np.arange(40) % 10 == 0
    np.savez(path := tmp_path / "robot.npz", arm=normal(40, 3), grip=normal(40), push=normal(40), start=first)
    (broken := tmp_path / "broken.json").write_text("oops")
    assert "Name it with --column obs=NAME" in clone(path, status=1).err
    choices = ["obs=arm", "obs=grip", "action=push", "reward=", "episode_start=start"]
    options = ["--layout", "rlds", "--max-episode-steps", 5, "--on-bad-record", "skip", "--steps", 2]
    output, errors = clone(path, broken.parent / "*.*", *options, *(f"--column={text}" for text in choices))
    assert output.count("36 steps in 8 episodes") == 2
    assert "replaycore clone: skipped 1 bad record" in errors
    assert bc.load_policy(out / "saved_policy").observation_spec.keys() == {"arm", "grip"}


def test_a_generated_expert_is_cloned_saved_plotted_and_played(clone, out, tmp_path):
    pytest.importorskip("matplotlib")
    obs = normal(2000, 4) * [0.5, 0.5, 0.05, 0.5]
    action = (obs @ [0.05, 0.2, 2, 0.5] > 0).astype(int)[:, None]  # [N, 1], as Stable-Baselines has it
    path = write(tmp_path / "expert.npz", obs, action)
    output, _ = clone(path, "--eval", "CartPole-v1", "--steps", 400, "--episodes", 2, plot=True)
    assert "2,000 steps in 100 episodes (10 held out), mean return 20.0" in output
    assert score(output) >= 475
    assert (out / "learning_curve.png").read_bytes().startswith(b"\x89PNG")
    explored = bc.load_policy(out / "saved_collect_policy", seed=0).action(obs).action
    assert 0.02 < np.mean(explored != greedy(out, obs)) < 0.08


def test_validation_holds_out_whole_episodes_and_the_best_weights_are_kept(clone, out, tmp_path):
    """Each episode repeats one observation and an arbitrary action, so only a leak could predict it."""
    obs, action = np.repeat(normal(40, 8), 20, axis=0), np.repeat(np.arange(40) % 4, 20)
    output, _ = clone(write(tmp_path / "a.npz", obs, action), "--steps", 200, "--validation", 0.5)
    records = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    assert records[-1]["loss"] < 0.1
    assert records[-1]["validation_loss"] > np.log(4)
    best = min(records, key=lambda record: record["validation_loss"])
    assert f"step {best['step']} of 200: validation loss {best['validation_loss']:.4g}" in output
    assert np.mean(greedy(out, obs) == action) < 0.9


@pytest.mark.parametrize(("shares", "expected"), [((), 0.75), (("--shares", 4, 1), 0.2)])
def test_shares_weigh_the_sources(shares, expected, clone, out, tmp_path):
    """With nothing to observe, squared error is least at the mean of the mixed actions."""
    zeros = write(tmp_path / "zeros.npz", np.zeros((100, 1), np.float32), np.zeros(100, np.float32))
    ones = write(tmp_path / "ones.npz", np.zeros((300, 1)), np.ones(300))
    clone(zeros, ones, *shares, "--steps", 200, "--learning-rate", 0.01, "--validation", 0)
    assert greedy(out, np.zeros((1, 1)))[0] == pytest.approx(expected, abs=0.02)


def test_tiny_and_huge_features_are_both_learnt(clone, out, tmp_path):
    signal = normal(1000, 2)
    obs, action = signal * [1e-6, 1e6] + [0, 1e7], (signal.sum(axis=1) > 0).astype(int)
    clone(write(tmp_path / "a.npz", obs, action), "--steps", 600)
    assert np.mean(greedy(out, obs) == action) > 0.95


def test_nested_specs_are_inferred(clone, out, tmp_path):
    obs = {"x": normal(400, 2), "cell": np.arange(400) % 3 + 5}
    action = {"push": np.tanh(obs["x"]), "keys": np.stack([obs["cell"] - 7, obs["x"][:, 0] > 0], axis=1)}
    clone(write(tmp_path / "a.npz", obs, action), "--steps", 300)
    chosen = greedy(out, obs)
    assert np.mean(chosen["keys"] == action["keys"]) > 0.97
    assert np.abs(chosen["push"] - action["push"]).mean() < 0.1


def test_a_gru_learns_to_repeat_the_first_observation(clone, out, tmp_path):
    cues, obs = np.arange(60) % 2, np.zeros((60, 5, 1))
    obs[:, 0, 0] = 2 * cues - 1
    path = write(tmp_path / "a.npz", obs.reshape(-1, 1), np.repeat(cues, 5), length=5)
    clone(path, "--network", "gru", "--hidden", 8, "--sequence-length", 6, "--steps", 120)
    assert (bc.load_policy(out / "saved_policy").unroll(obs).action == cues[:, None]).all()


def test_a_second_run_starts_afresh_and_repeats_the_first(clone, out, tmp_path):
    path, runs = write(tmp_path / "a.npz", normal(100, 3), normal(100, 2)), []
    for _ in range(2):
        output, _ = clone(path, "--steps", 5, "--gaussian")
        runs.append((output, (out / "saved_policy/weights.npz").read_bytes()))
    assert runs[0] == runs[1]
    assert len((out / "metrics.jsonl").read_text().splitlines()) == 5
    assert ".[plot]" in output


@pytest.mark.parametrize(
    ("stored", "options", "warning", "learnt"),
    [
        ((-1.5, 1.5), (), None, (-1.5, 1.5)),
        ((-1.5, 1.5), ("--rescale-actions",), None, (-1.5, 1.5)),
        ((-0.5, 0.5), (), "If it was recorded on a scale of -1 to 1", (-0.5, 0.5)),
        ((-0.5, 0.5), ("--rescale-actions",), "rescaled from -1 to 1", (-1, 1)),
        ((1, 7), (), "50.0% of the values are clipped", (1, 2)),
        ((1, 7), ("--rescale-actions",), "rescaled from 1 to 7", (-2, 2)),
        ((1, 7), ("--rescale-actions", -8, 8), None, (0.25, 1.75)),
    ],
)
def test_actions_on_another_scale(stored, options, warning, learnt, clone, out, tmp_path):
    obs = np.tile(np.eye(3)[:2], (50, 1))
    path = write(tmp_path / "a.npz", obs, np.tile(np.float32(stored), 50)[:, None])
    _, errors = clone(path, "--eval", "Pendulum-v1", "--episodes", 1, "--steps", 120, *options)
    assert warning in errors if warning else not errors
    np.testing.assert_allclose(greedy(out, obs[:2]).ravel(), learnt, atol=0.05)


def test_an_environment_that_never_ends_is_cut_short(clone, tmp_path, monkeypatch):
    class Endless(gymnasium.Env):
        observation_space = action_space = gymnasium.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return 0, {}

        def step(self, action):
            return 0, 1.0, False, False, {}

    spec = gymnasium.envs.registration.EnvSpec("Endless-v0", Endless)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    path = write(tmp_path / "a.npz", np.zeros(40, int), np.zeros(40, int))
    assert score(clone(path, "--eval", spec.id, "--steps", 1, "--episodes", 1).out) == 10_000


@pytest.mark.parametrize(
    ("obs", "action", "options", "message"),
    [
        (0.0, 0, ("--shares", 1, 2), "one number for each of 1 sources"),
        (0.0, 0, ("--steps", 0), "must be a positive integer"),
        (0.0, 0, ("--rescale-actions",), "needs --eval"),
        (0.0, 0, ("--sequence-length", 4), "needs --network gru"),
        (0.0, 0, ("--gaussian",), "continuous actions"),
        (0.0, 0, ("--eval", "Nowhere-v0"), "Nowhere"),
        (0.0, 0, ("--eval", "Pendulum-v1"), r"obs has shape \(4,\), but .* \(3,\)"),
        (0.0, 0, ("--eval", "CartPole-v1", "--rescale-actions"), "are discrete"),
        (0.0, 2, ("--eval", "CartPole-v1"), "the environment takes 0 to 1"),
        (0.0, 0.5, ("--eval", "CartPole-v1"), "holds 0.5"),
        (np.nan, 0, (), "obs holds NaN"),
        (0.0, np.inf, (), "action holds NaN or infinity"),
        (0.0, "left", (), "action"),
    ],
)
def test_a_failure_is_one_line_and_writes_nothing(obs, action, options, message, clone, out, tmp_path):
    path = write(tmp_path / "a.npz", np.full((40, 4), obs), np.full(40, action))
    _, errors = clone(path, *options, status=2 if "--steps" in options else 1)
    assert re.fullmatch(f"replaycore clone: .*{message}.*\n", errors)
    assert not out.exists()


@pytest.mark.parametrize(("order", "message"), [(1, "must be a dict"), (-1, "expected an array of numbers")])
def test_sources_of_different_structures_are_refused(order, message, clone, tmp_path):
    nested = write(tmp_path / "nested.npz", {"x": normal(40, 2)}, normal(40))
    flat = write(tmp_path / "flat.npz", normal(40, 2), normal(40))
    assert message in clone(*[nested, flat][::order], status=1).err


def test_the_demo_clones_its_expert(capsys):
    _demo_cloning.run()
    assert score(capsys.readouterr().out) >= 475
