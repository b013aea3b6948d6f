"""`Agent.save` and `Agent.restore`."""

import os

import numpy as np
import pytest
import replaycore as rc
from bc.support import HEADS, OUTER, batch, make_agent, snapshot
from replaycore import bc


@pytest.fixture
def path(tmp_path):
    return tmp_path / "agent.npz"


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("network", OUTER)
def test_save_zero_restore_gives_the_same_loss_bit_for_bit(network, head, path):
    agent = make_agent(network, head)
    data = batch(agent, OUTER[network])
    agent.fit_normalizer(data["obs"])
    agent.train(data)
    expected, held = agent.loss(data), agent.variables
    agent.save(path)
    for value in held.values():
        value[...] = 0
    assert agent.loss(data).loss != expected.loss
    agent.restore(path)
    assert agent.loss(data).loss == expected.loss
    assert agent.loss(data).per_example.tobytes() == expected.per_example.tobytes()
    assert all(value is held[name] for name, value in agent.variables.items())


@pytest.mark.parametrize(
    "other",
    [
        {"network": bc.MLP((5, 5))},
        {"network": bc.MLP((5, 4), activation="relu")},
        {"network": bc.GRU(4), "num_outer_dims": 2},
        {"observation_spec": rc.Spec((3,), np.uint8)},
        {"action_spec": rc.Spec((), np.int64, 0, 3)},
        {"action_spec": rc.Spec((4,), np.float32)},
    ],
)
def test_a_different_network_is_refused_even_if_the_shapes_agree(other, path):
    make_agent(seed=1).save(path)
    agent = make_agent(**other)
    before = snapshot(agent)
    with pytest.raises(ValueError, match="different network.*Build the agent as it was saved"):
        agent.restore(path)
    assert snapshot(agent) == before


def test_another_optimizer_takes_the_weights_and_starts_afresh(path):
    trained = make_agent(optimizer=bc.SGD(momentum=0.9))
    data = batch(trained)
    trained.train(data)
    trained.save(path)
    actor, restored, fresh = make_agent(optimizer=None, seed=1), make_agent(seed=1), make_agent()
    actor.restore(path)
    restored.restore(path)
    assert snapshot(actor) == snapshot(restored) == snapshot(trained)
    for name, value in fresh.variables.items():
        value[...] = trained.variables[name]
    restored.train(data)
    fresh.train(data)
    assert snapshot(restored)[1] == snapshot(fresh)[1]


def test_a_failed_save_keeps_the_older_file(path, monkeypatch):
    def disk_full(descriptor):
        raise OSError("no space left")

    agent = make_agent()
    agent.save(path)
    saved = path.read_bytes()
    agent.train(batch(agent))
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="no space"):
        agent.save(path)
    agent.variables["dense0/bias"][0] = np.nan
    with pytest.raises(ValueError, match="dense0/bias holds NaN"):
        agent.save(path)
    assert path.read_bytes() == saved
    assert list(path.parent.iterdir()) == [path]


def test_files_that_are_not_checkpoints(path):
    agent = make_agent()
    with pytest.raises(FileNotFoundError):
        agent.restore(path)
    np.savez(path, weights=np.zeros(3))
    with pytest.raises(ValueError, match="agent.npz: expected the format 'replaycore.bc.checkpoint'"):
        agent.restore(path)
    path.unlink()
    os.mkfifo(path)
    with pytest.raises(ValueError, match="regular file"):
        agent.restore(path)
