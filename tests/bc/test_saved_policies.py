"""`PolicySaver` and `load_policy`."""

import json
import subprocess
import sys

import numpy as np
import pytest
import replaycore as rc
from bc.support import HEADS, NESTED_OBS, NETWORKS, Linear, assert_same, batch, make_agent
from fuzz.fuzz_policy import fuzz
from replaycore import bc


def save(agent, root, **options):
    bc.PolicySaver({"greedy": agent.policy, "collect": agent.collect_policy}, **options).save(root)
    return root / "greedy"


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("network", NETWORKS)
def test_a_loaded_policy_acts_as_the_agent_did(network, head, tmp_path):
    agent = make_agent(network, head, observation_spec=NESTED_OBS, epsilon_greedy=0.5)
    obs = batch(agent, (16, 4))["obs"]
    agent.fit_normalizer(obs)
    loaded = bc.load_policy(save(agent, tmp_path, onnx=False))
    assert_same(loaded.unroll(obs), agent.policy.unroll(obs))
    assert (loaded.observation_spec, loaded.action_spec) == (NESTED_OBS, HEADS[head]["action_spec"])
    a, b, c = (bc.load_policy(tmp_path / "collect", seed=seed).unroll(obs) for seed in (1, 1, 2))
    assert_same(a, b)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        assert_same(a, c)


def test_output_spec_names_the_action(tmp_path):
    agent = make_agent(action_spec=rc.Spec((), np.int64, 0, 1, name="inlining_decision"))
    assert json.loads((save(agent, tmp_path) / "output_spec.json").read_text()) == [
        {
            "logging_name": "inlining_decision",
            "tensor_spec": {"name": "action", "port": 0, "type": "int64_t", "shape": [1]},
        }
    ]


def test_a_saver_writes_the_weights_of_the_moment_as_plain_arrays(tmp_path):
    agent = make_agent()
    saver = bc.PolicySaver({"p": agent.policy})
    saver.save(tmp_path)
    agent.train(batch(agent))
    saver.save(tmp_path)
    with np.load(tmp_path / "p/weights.npz", allow_pickle=False) as arrays:
        assert_same({name: arrays[name] for name in agent.variables}, agent.variables)


WITHOUT_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys("onnx onnxruntime tensorboard torch jax gymnasium matplotlib".split()))
import numpy as np
from replaycore import bc

policy = bc.load_policy(sys.argv[1] + "/greedy")
print(policy.action(np.eye(3)).action.tolist())
bc.PolicySaver({"again": policy}).save(sys.argv[1])
agent = bc.Agent(policy.observation_spec, policy.action_spec, bc.MLP(), bc.Adam())
bc.Trainer(sys.argv[1], agent).train([{"obs": np.eye(3), "action": np.arange(3) - 1}], None, 1)
bc.PolicySaver({"again": policy}, onnx=True)
"""


def test_no_extra_is_needed_to_load_save_or_train(tmp_path):
    agent = make_agent()
    save(agent, tmp_path)
    result = subprocess.run([sys.executable, "-c", WITHOUT_EXTRAS, tmp_path], capture_output=True, text=True)
    assert json.loads(result.stdout) == agent.policy.action(np.eye(3)).action.tolist()
    assert {p.name for p in (tmp_path / "again").iterdir()} == {
        "policy.json",
        "weights.npz",
        "output_spec.json",
    }
    assert (tmp_path / "checkpoint.npz").exists()
    assert result.stderr.endswith("pip install '.[onnx]'\n")


def test_custom_code_is_passed_again_and_leaves_no_stale_export(tmp_path):
    save(make_agent(), tmp_path)
    own = {"network": Linear(), "preprocessing": np.sin}
    agent = make_agent("mlp", "continuous", **own)
    folder, obs = save(agent, tmp_path), batch(agent)["obs"]
    assert not (folder / "model.onnx").exists()
    assert_same(bc.load_policy(folder, **own).action(obs), agent.policy.action(obs))
    with pytest.raises(ValueError, match="Pass one as network="):
        bc.load_policy(folder, preprocessing=np.sin)
    with pytest.raises(ValueError, match="Pass it again as preprocessing="):
        bc.load_policy(folder, network=Linear())
    with pytest.raises(ValueError, match="ONNX cannot hold"):
        save(agent, tmp_path, onnx=True)


@pytest.mark.parametrize("name", ["", "..", "a/b", "/absolute", 3])
def test_a_name_is_one_folder(name):
    with pytest.raises(ValueError, match="name of one folder"):
        bc.PolicySaver({name: make_agent().policy})


def test_the_root_is_not_a_policy(tmp_path):
    save(make_agent(), tmp_path)
    with pytest.raises(FileNotFoundError, match="ROOT/saved_policy"):
        bc.load_policy(tmp_path)


@pytest.mark.parametrize(
    ("change", "match"),
    [
        ({"version": 2}, "has version 2. Upgrade"),
        ({"format": "other"}, "expected the format"),
        ({"network": {"kind": "MLP", "hidden_sizes": [5, 4], "activation": "relu"}}, "not saved with this"),
    ],
)
def test_a_changed_description_is_refused(change, match, tmp_path):
    path = save(make_agent(), tmp_path) / "policy.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(ValueError, match=match):
        bc.load_policy(path.parent)


def test_a_short_fuzzing_run(tmp_path):
    outcomes = fuzz(tmp_path, range(400))
    assert min(outcomes["loaded"], outcomes["refused"]) > 20
