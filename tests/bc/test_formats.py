"""Files written in version 1 of the formats must keep loading. Never regenerate fixtures/v1."""

import json
from pathlib import Path

import numpy as np
import pytest
from bc.support import NESTED_OBS, make_agent
from replaycore import bc

V1 = Path(__file__).parent / "fixtures/v1"
EXPECTED = json.loads((V1 / "expected.json").read_text())
OBS = {
    "pixels": np.arange(0, 240, 10, np.uint8).reshape(2, 3, 2, 2),
    "arm": (np.linspace(-2, 2, 12).reshape(2, 3, 2), np.array([[-1, 0, 1], [2, 1, 0]])),
    "touching": np.array([[True, False, True], [False, False, True]]),
}


def test_a_saved_gru_policy():
    action, state = bc.load_policy(V1 / "gru_policy").unroll(OBS)
    assert action["keys"].tolist() == EXPECTED["gru_keys"]
    np.testing.assert_allclose(action["move"], EXPECTED["gru_move"], atol=1e-5)
    np.testing.assert_allclose(state, EXPECTED["gru_state"], atol=1e-5)


def test_a_saved_gaussian_collect_policy():
    policy = bc.load_policy(V1 / "mlp_collect_policy", seed=0)
    drawn = policy.action(np.ones((20_000, 3))).action
    np.testing.assert_allclose(drawn.mean(axis=0), EXPECTED["mlp_mean"], atol=0.03)
    np.testing.assert_allclose(drawn.std(axis=0), EXPECTED["mlp_deviation"], rtol=0.03)


def test_a_checkpoint_resumes_with_its_optimizer():
    agent = make_agent("gru", observation_spec=NESTED_OBS, seed=1)
    agent.restore(V1 / "checkpoint.npz")
    assert agent.train_step == 3
    data = {"obs": OBS, "action": np.array([[-2, -1, 0], [1, 0, -1]])}
    assert [agent.train(data).loss for _ in range(3)] == pytest.approx(EXPECTED["losses"], rel=1e-5)
