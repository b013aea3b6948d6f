"""What an agent computes, and what it learns."""

import collections

import gymnasium
import numpy as np
import pytest
import replaycore as rc
from bc.support import DISCRETE, HEADS, NESTED_OBS, OUTER, VECTOR, Linear, batch, make_agent, snapshot
from replaycore import bc


def features(spec, obs, *, fit=False, **options):
    """What the network is given for `obs`."""
    seen = []

    class Watched(Linear):
        def forward(self, params, inputs, state, is_first):
            seen.append(inputs[:, 0])
            return super().forward(params, inputs, state, is_first)

    agent = bc.Agent(spec, DISCRETE, Watched(), **options)
    if fit:
        agent.fit_normalizer(obs)
    agent.policy.action(obs)
    return seen[0]


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("network", OUTER)
def test_loss_changes_nothing_and_is_what_train_returns(network, head):
    agent = make_agent(network, head)
    data, before = batch(agent, OUTER[network]), snapshot(agent)
    first, second = agent.loss(data), agent.loss(data)
    assert snapshot(agent) == before
    trained = agent.train(data)
    assert first.loss == second.loss == trained.loss > agent.loss(data).loss
    assert trained.per_example.tobytes() == first.per_example.tobytes()
    assert (trained.per_example.dtype, trained.per_example.shape) == (np.float32, OUTER[network][:1])
    assert (trained.per_example >= 0).all()
    assert agent.train_step == 1


def test_weights_scale_the_loss_but_not_the_per_example_losses():
    agent, weights = make_agent(), np.arange(8.0)
    plain, weighted = agent.loss(batch(agent)), agent.loss(batch(agent), weights=weights)
    np.testing.assert_array_equal(weighted.per_example, plain.per_example)
    assert weighted.loss == pytest.approx(np.mean(weights * plain.per_example))
    assert agent.loss(batch(agent), weights=3).loss == pytest.approx(3 * plain.loss)


def test_accuracy_is_the_share_of_greedy_matches():
    for head in ("discrete", "nested", "summed"):
        agent = make_agent("mlp", head)
        data = batch(agent, (200,))
        chosen, shown = agent.policy.action(data["obs"]).action, data["action"]
        hits = chosen == shown if head == "discrete" else chosen["keys"] == shown["keys"]
        assert agent.loss(data).accuracy == pytest.approx(hits.mean())
    agent = make_agent("mlp", "continuous")
    assert agent.loss(batch(agent)).accuracy is None


@pytest.mark.parametrize(
    ("space", "actions", "outcomes"),
    [
        (gymnasium.spaces.MultiDiscrete([12, 385], start=[-1, 0]), [[-1, 384], [10, 0], [3, 7]], 12 * 385),
        (gymnasium.spaces.MultiBinary([2, 1]), [[[0], [1]], [[1], [1]], [[0], [0]]], 4),
        (rc.Spec((2,), bool), [[False, True], [True, True], [False, False]], 4),
    ],
)
def test_several_discrete_elements_have_a_default_loss(space, actions, outcomes):
    agent = bc.Agent(VECTOR, space, bc.MLP(()), bc.Adam(0.1))
    agent.variables["dense0/weight"][...] = 0
    data = {"obs": np.eye(3), "action": np.array(actions)}
    losses = [agent.train(data).loss for _ in range(20)]
    assert losses[0] == pytest.approx(np.log(outcomes))
    assert agent.loss(data).accuracy == 1
    assert agent.policy.action(np.eye(3)).action.tolist() == actions


def test_the_default_loss_of_a_nest_is_the_sum_of_its_leaves():
    agent = make_agent("mlp", "summed", network=bc.MLP(()))
    agent.variables["dense0/weight"][...] = 0
    agent.variables["dense0/bias"][...] = [*np.log([1, 2, 5, 1, 3, 99]), 0.5, 1]  # The 99 is of no action.
    info = agent.loss({"obs": np.zeros((1, 3)), "action": {"keys": [[1, 2]], "move": [[0, 3]]}})
    assert info.loss == pytest.approx(-np.log(2 / 8) - np.log(3 / 4) + (0.5**2 + 2**2) / 2)
    assert info.accuracy == 0.5


def test_cross_entropy_survives_huge_logits():
    agent = make_agent(network=bc.MLP(()))
    agent.variables["dense0/weight"][...] = 0
    agent.variables["dense0/bias"][...] = [1e4, 0, 0, -1e4]
    info = agent.loss({"obs": np.zeros((3, 3)), "action": np.array([-2, -1, 1])})
    assert info.per_example.tolist() == [0, 1e4, 2e4]


def test_a_scalar_float_action_keeps_the_batch_axis():
    agent = make_agent(action_spec=rc.Spec((), np.float32))
    data = batch(agent)
    errors = agent.policy.action(data["obs"]).action - data["action"]
    np.testing.assert_allclose(agent.loss(data).per_example, errors**2, rtol=1e-6)


def test_padding_has_no_effect_whatever_it_holds():
    clean, dirty = make_agent("gru"), make_agent("gru")
    data = batch(clean, (4, 5), ragged=True)
    data["mask"][0, 1] = False  # A hole, with real steps after it.
    spoiled = {name: value.copy() for name, value in data.items()}
    spoiled["obs"][~data["mask"]], spoiled["action"][~data["mask"]] = np.nan, 99
    info = clean.train(data)
    assert dirty.train(spoiled).loss == info.loss
    assert snapshot(dirty) == snapshot(clean)
    assert not info.per_step[~data["mask"]].any()
    np.testing.assert_allclose(info.per_example, info.per_step.sum(1) / data["mask"].sum(1), rtol=1e-6)
    assert info.loss == pytest.approx(info.per_step[data["mask"]].mean())


def test_state_is_reset_at_an_episode_start():
    agent = make_agent("gru")
    data = batch(agent, (2, 6))
    alone = agent.loss({name: value[:, 3:] for name, value in data.items()}).per_step
    reset = agent.loss(data | {"is_first": np.tile(np.arange(6) == 3, (2, 1))}).per_step
    np.testing.assert_allclose(reset[:, 3:], alone, rtol=1e-6)
    assert not np.allclose(agent.loss(data).per_step[:, 3:], alone, rtol=1e-3)


def test_default_preprocessing():
    obs = {
        "pixels": np.array([[[0, 51], [102, 255]]], np.uint8),
        "arm": (np.array([[0.5, -7]]), np.array([1])),
        "touching": np.array([True]),
    }
    expected = [0.5, -7, *(0, 0, 1, 0), *(0, 0.2, 0.4, 1), 1]  # Keys are sorted.
    np.testing.assert_allclose(features(NESTED_OBS, obs)[0], expected, rtol=1e-6)
    chosen = {"pixels": lambda rows: rows.max(axis=2), "arm": ("drop", "float")}
    assert features(NESTED_OBS, obs, preprocessing=chosen)[0].tolist() == [1, 51, 255, 1]


def test_the_normalizer_standardises_floats_and_leaves_bytes_and_constants_unscaled():
    rng = np.random.default_rng(0)
    floats = rng.normal([1000, 0, 5], [10, 1e-3, 0], (500, 3)).astype(np.float32)
    pixels = rng.integers(256, size=(500, 1), dtype=np.uint8)
    seen = features((VECTOR, rc.Spec((1,), np.uint8)), (floats, pixels), fit=True)
    np.testing.assert_allclose(seen[:, :3].mean(axis=0), 0, atol=1e-4)
    np.testing.assert_allclose(seen[:, :3].std(axis=0), [1, 1, 0], atol=1e-4)
    np.testing.assert_allclose(seen[:, 3:], pixels / 255, rtol=1e-6)


def test_the_normalizer_ignores_padding():
    agent = make_agent("gru")
    data = batch(agent, (4, 5), ragged=True)
    agent.fit_normalizer(data["obs"], mask=data["mask"])
    expected = data["obs"][data["mask"]].mean(axis=0)
    np.testing.assert_allclose(agent.variables["normalizer/mean"], expected, atol=1e-6)


def test_gymnasium_spaces_and_named_tuples_serve_as_specs():
    spaces, pair = gymnasium.spaces, collections.namedtuple("pair", "seen cell")
    action_space = spaces.Discrete(3, start=5)
    agent = bc.Agent(pair(spaces.Box(-1, 1, (2,)), spaces.Discrete(4)), action_space, bc.MLP(), seed=0)
    actions = agent.collect_policy.action(pair(np.zeros((50, 2)), np.arange(50) % 4)).action
    assert [action in action_space for action in actions] == [True] * 50


def test_a_learning_rate_function_gets_the_steps_taken_so_far():
    asked = []
    agent = make_agent(optimizer=bc.Adam(lambda step: asked.append(step) or 0.0))
    before = snapshot(agent)[1]
    for _ in range(3):
        agent.train(batch(agent))
    assert asked == [0, 1, 2]
    assert snapshot(agent)[1] == before


def test_the_seed_fixes_the_weights():
    a, b, c = (snapshot(bc.Agent(VECTOR, DISCRETE, bc.MLP(), seed=seed)) for seed in (1, 1, 2))
    assert a == b != c


def test_the_gaussian_head_learns_the_mean_and_the_spread():
    spec, rng = rc.Spec((1,), np.float32), np.random.default_rng(0)
    optimizer = bc.Adam(lambda step: 3e-2 * (1 - step / 600))
    agent = bc.Agent(rc.Spec((), np.int64, 0, 1), spec, bc.MLP(()), optimizer, gaussian=True, seed=0)
    means, deviations = np.array([-1, 2]), np.array([0.2, 1])
    for obs in rng.integers(2, size=(600, 128)):
        agent.train({"obs": obs, "action": rng.normal(means[obs], deviations[obs])[:, None]})
    drawn = agent.collect_policy.action(np.tile([0, 1], 5000)).action.reshape(-1, 2)
    np.testing.assert_allclose(drawn.mean(axis=0), means, atol=0.06)
    np.testing.assert_allclose(drawn.std(axis=0), deviations, rtol=0.06)


def test_the_gru_remembers_a_cue_and_the_mlp_cannot():
    """The cue shows at the first of ten steps only, and is the right action at all of them."""
    rng = np.random.default_rng(0)

    def episodes(count):
        cue, obs = rng.integers(4, size=count), rng.normal(0, 0.1, (count, 10, 4))
        obs[np.arange(count), 0, cue] += 1
        return {"obs": obs, "action": np.repeat(cue[:, None], 10, axis=1)}

    def final_accuracy(network):
        specs = rc.Spec((4,), np.float32), rc.Spec((), np.int64, 0, 3)
        agent = bc.Agent(*specs, network, bc.Adam(1e-2), num_outer_dims=2, seed=0)
        for _ in range(200):
            agent.train(episodes(32))
        unseen = episodes(1000)
        return np.mean(agent.policy.unroll(unseen["obs"]).action[:, -1] == unseen["action"][:, -1])

    assert final_accuracy(bc.GRU(16)) > 0.99
    assert final_accuracy(bc.MLP()) < 0.32  # Chance is 0.25, with a deviation of 0.014.


@pytest.mark.parametrize("spec", [DISCRETE, rc.Spec((2,), np.float32, [-1, -2], [1, 2])], ids=str)
def test_the_short_cuts_for_plain_batches_and_networks_change_no_bit(spec):
    class Derived(bc.MLP):
        pass

    rng = np.random.default_rng(0)
    plain, general = (bc.Agent(VECTOR, spec, kind((8, 8)), bc.Adam(), seed=0) for kind in (bc.MLP, Derived))
    for _ in range(5):
        obs = rng.standard_normal((16, *VECTOR.shape)).astype(VECTOR.dtype)
        obs[0, 0] = 1e30  # Finite, though its square is not.
        action = rng.uniform(spec.minimum, spec.maximum, (16, *spec.shape)).astype(spec.dtype)
        quick = plain.train({"obs": obs, "action": action})
        slow = general.train({"obs": obs.tolist(), "action": action.tolist()})
        assert (quick.loss, quick.accuracy) == (slow.loss, slow.accuracy)
        np.testing.assert_array_equal(quick.per_example, slow.per_example, strict=True)
    np.testing.assert_equal(plain.variables, general.variables)
