"""Greedy and exploring policies."""

import pickle

import numpy as np
import optree
import pytest
import replaycore as rc
from bc.support import HEADS, NETWORKS, assert_same, batch, make_agent
from scipy import stats


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("network", NETWORKS)
def test_unroll_equals_stepping(network, head):
    agent = make_agent(network, head)
    data, policy = batch(agent, (4, 5), ragged=True), agent.policy
    state, steps = policy.get_initial_state(4), []
    for t in range(5):
        action, state = policy.action(data["obs"][:, t], state, is_first=data["is_first"][:, t])
        steps.append(action)
    stepped = optree.tree_map(lambda *rows: np.stack(rows, axis=1), *steps), state
    assert_same(tuple(policy.unroll(data["obs"], is_first=data["is_first"])), stepped, 1e-5)
    assert_same(agent.collect_policy.get_initial_state(4), policy.get_initial_state(4))
    assert_same(agent.collect_policy.unroll(data["obs"], is_first=data["is_first"]).state, state, 1e-5)


@pytest.mark.parametrize(
    "spec",
    [
        rc.Spec((), np.uint8, 250, 255),
        rc.Spec((), np.int8, -128, 127),
        rc.Spec((), bool),
        rc.Spec((2,), np.int32, [0, 5], [9, 6]),
        rc.Spec((2,), np.float32, -0.1, 0.1),
        rc.Spec((2, 1), np.float16, 0.1, 0.7),
        rc.Spec((), np.float16),
        rc.Spec((2,), np.float64, [0, -np.inf], [np.inf, 0]),
    ],
    ids=repr,
)
def test_actions_stay_within_the_spec(spec):
    agent = make_agent(action_spec=spec, loss_fn=print, epsilon_greedy=0.5, exploration_noise=3)
    agent.variables["dense2/weight"][...] *= 1e6
    obs = np.random.default_rng(0).normal(0, 10, (500, 3))
    for policy in (agent.policy, agent.collect_policy):
        actions = policy.action(obs).action
        assert (actions.dtype, actions.shape) == (spec.dtype, (500, *spec.shape))
        assert np.isfinite(actions).all()
        if spec.minimum is not None:
            exact = actions.astype(np.float64)
            assert ((spec.minimum <= exact) & (exact <= spec.maximum)).all()


def test_discrete_exploration_is_epsilon_greedy():
    agent, obs = make_agent(epsilon_greedy=0.2), np.ones((20_000, 3))
    shares = 0.05 + 0.8 * (np.arange(-2, 2) == agent.policy.action(obs[:1]).action)
    counts = np.bincount(agent.collect_policy.action(obs).action + 2)
    assert stats.chisquare(counts, shares * len(obs)).pvalue > 1e-3


def test_continuous_exploration_is_normal_and_scaled_to_the_range():
    agent = make_agent(action_spec=rc.Spec((2,), np.float32, [-50, -100], [50, 100]), exploration_noise=0.02)
    obs = np.ones((5000, 3))
    noise = agent.collect_policy.action(obs).action - agent.policy.action(obs).action
    assert stats.kstest((noise / [1, 2]).ravel(), "norm").pvalue > 1e-3


def test_a_policy_follows_training_and_a_pickled_one_keeps_its_weights():
    agent = make_agent("mlp", "continuous")
    data, policy = batch(agent), agent.policy
    before, copy = policy.action(data["obs"]), pickle.loads(pickle.dumps(policy))
    agent.train(data)
    assert not np.array_equal(policy.action(data["obs"]).action, before.action)
    assert_same(copy.action(data["obs"]), before)


def test_a_pickled_agent_trains_like_the_original():
    agent = make_agent()
    agent.train(batch(agent))
    copy = pickle.loads(pickle.dumps(agent))
    assert [copy.train(batch(agent)).loss for _ in range(3)] == [
        agent.train(batch(agent)).loss for _ in range(3)
    ]
