"""Chi-square tests of the draws, on the vector and portable paths. As a script, it prints the counts."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import replaycore as rc
from replaycore.selectors import Prioritized, Uniform

DRAWS = 300_000
# max_size, items added, exponent (None is uniform), remover. The sizes straddle the levels of the tree.
CASES = {
    "uniform, part full": (1000, 37, None, None),
    "uniform, wrapped": (300, 1000, None, None),
    "uniform, removed at random": (300, 1000, None, Uniform()),
    "one node": (15, 15, 1.0, None),
    "two levels": (17, 40, 0.6, None),
    "three levels, part full": (4000, 257, 2.0, None),
    "four levels, wrapped": (4100, 9000, 0.6, None),
    "removed by priority": (300, 1000, 1.0, Prioritized(1.0)),
    "exponent zero": (50, 50, 0.0, None),
}


def draw(max_size, added, exponent, remover):
    sampler = Uniform() if exponent is None else Prioritized(exponent)
    buffer, rng = (
        rc.ReplayBuffer(max_size, sampler=sampler, remover=remover, seed=1),
        np.random.default_rng(0),
    )
    steps, no = np.arange(added), np.zeros(added, bool)
    priorities = rng.uniform(1, 5, added)
    buffer.extend(steps, steps, steps, steps + 1, no, no, priority=priorities)
    info, data = next(buffer.epochs(max_size))
    live = data["action"]
    priorities[live[::3]] = rng.uniform(1, 9, len(live[::3]))
    buffer.update_priorities(info.key[::3], priorities[live[::3]])
    weights = priorities ** (exponent or 0) * np.isin(steps, live)
    expected = weights / weights.sum()

    batches = [buffer.sample(size) for size in [1, 7, 256, 736] * (DRAWS // 1000)]
    drawn = np.concatenate([batch.data["action"] for batch in batches])
    reported = np.concatenate([batch.info.probability for batch in batches])
    np.testing.assert_allclose(reported, expected[drawn], rtol=1e-5)
    assert buffer.min_probability() == pytest.approx(expected[live].min(), rel=1e-5)
    info = batches[-1].info
    np.testing.assert_allclose(
        info.weights(0.4, normalize=False), (len(live) * info.probability) ** -0.4, 1e-6
    )
    eighths = np.searchsorted(np.sort(live), drawn) * 8 // len(live)
    return {
        "counts": np.bincount(drawn, minlength=added)[live].tolist(),
        "expected": (expected[live] * DRAWS).tolist(),
        "neighbours": np.bincount(8 * eighths[::2] + eighths[1::2], minlength=64).reshape(8, 8).tolist(),
    }


@pytest.fixture(scope="module", params=["vector", "portable"])
def results(request):
    environment = {name: value for name, value in os.environ.items() if name != "REPLAYCORE_PORTABLE"}
    environment |= {"REPLAYCORE_PORTABLE": "1"} if request.param == "portable" else {}
    printed = json.loads(subprocess.check_output([sys.executable, __file__], env=environment))
    if request.param == "portable":
        assert not printed["uses vectors"]
    elif not printed["uses vectors"]:
        pytest.skip("this CPU has no vector path")
    return printed


@pytest.mark.parametrize("case", CASES)
def test_draws_follow_the_stated_distribution_independently(results, case):
    stats = pytest.importorskip("scipy.stats")
    counts, expected = np.array(results[case]["counts"]), np.array(results[case]["expected"])
    assert counts.sum() == DRAWS
    # Too good a fit would mean that the draws are stratified.
    assert 1e-4 < stats.chisquare(counts, expected).pvalue < 1 - 1e-4
    assert stats.chi2_contingency(results[case]["neighbours"]).pvalue > 1e-4
    skewed = expected * np.resize([0.95, 1.05], len(expected))
    assert stats.chisquare(counts, skewed * DRAWS / skewed.sum()).pvalue < 1e-4, "the test has no power"


@pytest.mark.parametrize("remover", [Uniform(), Prioritized(1.0)], ids=str)
def test_a_random_remover_follows_its_distribution(remover):
    stats = pytest.importorskip("scipy.stats")
    buffer, steps, no = rc.ReplayBuffer(4, remover=remover, seed=0), np.arange(5), np.zeros(5, bool)
    removed = []
    for _ in range(1500):
        buffer.clear()
        buffer.extend(steps, steps, steps, steps + 1, no, no, priority=steps + 1)
        removed.append(steps.sum() - next(buffer.epochs(4)).data["action"].sum())
    weights = (steps + 1.0) ** getattr(remover, "priority_exponent", 0)
    assert stats.chisquare(np.bincount(removed), 1500 * weights / weights.sum()).pvalue > 1e-4


@pytest.mark.parametrize("scale", [1e-300, 1e-25, 1e25])
def test_extreme_priorities_still_give_proper_probabilities(scale):
    buffer, steps, no = rc.ReplayBuffer(4, sampler=Prioritized(1), seed=0), np.arange(3), np.zeros(3, bool)
    buffer.extend(steps, steps, steps, steps + 1, no, no, priority=[0, scale, scale])
    info, data = buffer.sample(200)
    assert set(data["action"].tolist()) == {1, 2}
    assert set(info.probability.tolist()) == {0.5}
    assert set(info.priority.tolist()) == {scale}


if __name__ == "__main__":
    print(
        json.dumps({"uses vectors": rc._core.uses_avx2} | {name: draw(*case) for name, case in CASES.items()})
    )
