"""The benchmark harness, driven by toy workloads whose figures are fixed. Nothing here is judged by time."""

import itertools
import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from benchmarks.__main__ import main
from benchmarks.harness import OURS, PEERS, Contender, Context, Figure, Target, Workload, measure
from benchmarks.harness.declare import discover
from benchmarks.harness.runner import Options, run_workload
from benchmarks.harness.summary import summarise
from benchmarks.workloads import _atari

pytestmark = pytest.mark.linux(reason="the benchmarks read /proc")

TOYS = """
    import os, socket, sys, time
    from benchmarks.harness import OURS, PEERS, Contender, Figure, Target, Workload

    def fixed(name, *values):
        def run(context):
            print("libraries print")
            for value in values:
                with (context.cache / "turns").open("a") as turns:
                    print(name, os.getpid(), file=turns)
                yield {"time": value, "other": "no tree" if name == "slow" else 1}
        return Contender(name, run, packages=["pytest"], peer=name != "copy")

    def missing(context):
        import a_library_that_is_not_installed
        yield {}

    def crashes(context):
        yield {"time": 1}
        print("last words", file=sys.stderr, flush=True)
        os._exit(3)

    def hangs(context):
        time.sleep(600)
        yield {}

    def misspells(context):
        yield {"tiem": 1}

    def surroundings(context):
        yield {
            "interfaces": " ".join(name for _, name in socket.if_nameindex()),
            "allocator": os.environ.get("MALLOC_TRIM_THRESHOLD_", "default"),
            "marker": os.environ.get("MARKER", "none"),
        }

    TIME = {"time": "µs", "other": "µs"}
    SEEN = dict.fromkeys(["interfaces", "allocator", "marker"], "")
    WORKLOADS = [
        Workload(
            "race", "A race", TIME,
            [fixed(OURS, 999, 1, 2, 30), fixed("fast", 999, 9, 8, 7), fixed("slow", 999, 50, 50, 50),
             fixed("copy", 1, 1, 1, 1), Contender("absent", missing)],
            [Target("peer / ours", Figure("time", PEERS), Figure("time"), at_least=3, goal=5)],
            repeats=3, chart=["time"],
        ),
        Workload("broken", "Broken", TIME, [Contender(OURS, crashes), Contender("typo", misspells)]),
        Workload("stuck", "Stuck", TIME, [Contender("stuck", hangs)]),
        Workload("warm", "Warm", SEEN, [Contender("own", surroundings, environment="own")]),
        Workload("cold", "Cold", SEEN, [Contender("own", surroundings)], warm_allocator=False),
        Workload("server", "Server", SEEN, [Contender("wide", surroundings, loopback_only=True)]),
    ]
"""


@pytest.fixture(scope="module", autouse=True)
def toys(tmp_path_factory):
    root = tmp_path_factory.mktemp("toys")
    (root / "toy_workloads").mkdir()
    (root / "toy_workloads" / "toys.py").write_text(textwrap.dedent(TOYS))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(root)
        patch.setenv("PYTHONPATH", str(root), prepend=os.pathsep)
        yield


def command(folder, *arguments):
    paths = ["--cache", str(folder), "--json", str(folder / "results.json")]
    return main([*arguments, *paths], package="toy_workloads")


def run_toy(name, cache, **options):
    module, workload = discover("toy_workloads")[name]
    return run_workload(module, workload, workload.contenders, Options(cache, **options))


def stored(folder, name):
    return json.loads((folder / "results.json").read_text())["workloads"][name]


@pytest.fixture(scope="module")
def race(tmp_path_factory):
    folder = tmp_path_factory.mktemp("race")
    assert command(folder, "race") == 0
    return folder


def test_ratio_is_of_medians_against_the_best_peer_without_warm_up_or_floors(race):
    results = stored(race, "race")
    assert results["contenders"][OURS]["values"]["time"] == [1, 2, 30]
    (target,) = results["targets"]
    assert (target["value"], target["best_peer"]) == (8 / 2, "fast")
    assert target["absent_peers"] == ["absent"]


def test_contenders_take_turns_in_processes_of_their_own(race):
    turns = [line.split() for line in (race / "turns").read_text().splitlines()]
    rounds = [[name for name, _ in turns[i : i + 4]] for i in range(4, 16, 4)]
    assert all(sorted(names) == ["copy", "fast", OURS, "slow"] for names in rounds)
    assert len({names[0] for names in rounds}) == 3
    assert len({int(pid) for _, pid in turns} - {os.getpid()}) == 4
    assert not list(race.glob("scratch-*"))


def test_report_gives_targets_absent_peers_and_versions(race, capsys):
    command(race, "--show", str(race / "results.json"), "--markdown")
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "| peer / ours (fast) | 4.00 | ≥ 3, goal 5 | met, short of the goal (without absent) |" in lines
    assert "| slow | 50.0 ±0% | cannot run |" in lines
    assert "- slow could not run other: no tree" in lines
    assert any(line.startswith("- absent could not run: ModuleNotFoundError") for line in lines)
    assert f"| pytest | {pytest.__version__} |" in lines


def test_chart_shows_the_libraries_that_ran_from_best_to_worst(race):
    command(race, "--show", str(race / "results.json"), "--chart", str(race / "chart.svg"))
    texts = [node.text for node in ElementTree.parse(race / "chart.svg").iterfind(".//{*}text")]
    assert texts[:7] == [OURS, "fast", "slow", "2.00", "8.00", "50.0", "A race: time (µs)"]


def test_filtered_out_peers_are_named_beside_the_verdict(tmp_path):
    command(tmp_path, "ra*", "-c", "Replay", "-c", "slow", "--repeats", "1")
    (target,) = stored(tmp_path, "race")["targets"]
    assert (target["value"], target["absent_peers"]) == (50, ["fast", "absent"])


@pytest.mark.parametrize("arguments", [["nothing"], ["-c", "nobody"], ["--scale", "0"], ["--show", __file__]])
def test_bad_arguments_run_nothing(tmp_path, arguments):
    with pytest.raises(SystemExit, match="2"):
        command(tmp_path, *arguments)
    assert not list(tmp_path.iterdir())


def test_a_crash_of_ours_is_reported_and_fails_the_command(tmp_path):
    assert command(tmp_path, "broken") == 1
    contenders = stored(tmp_path, "broken")["contenders"]
    assert contenders[OURS]["error"] == "exited with status 3. last words"
    assert "tiem" in contenders["typo"]["error"]


def test_a_stuck_contender_is_ended_and_reported(tmp_path):
    assert run_toy("stuck", tmp_path, timeout=0.1)["stuck"]["error"] == "no answer in 0.1 s"


def test_contender_gets_its_environment_and_the_allocator_of_its_workload(tmp_path, monkeypatch):
    python = tmp_path / "envs" / "own" / "bin" / "python"
    python.parent.mkdir(parents=True)
    python.write_text(f'#!/bin/sh\nMARKER=own exec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "4096")
    warm, cold = (run_toy(name, tmp_path)["own"]["skipped"] for name in ("warm", "cold"))
    assert (warm["marker"], warm["allocator"]) == ("own", str(1 << 30))
    assert (cold["marker"], cold["allocator"]) == ("none", "default")


def test_a_server_sees_only_loopback(tmp_path):
    probe = ["unshare", "--map-root-user", "--net", "ip", "link"]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("network namespaces are not available")
    assert run_toy("server", tmp_path)["wide"]["skipped"]["interfaces"] == "lo"


def test_a_server_does_not_run_without_its_namespace(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    record = run_toy("server", tmp_path)["wide"]
    assert "unshare" in record["error"]
    assert not record["skipped"]


@pytest.mark.parametrize(
    ("values", "bounds", "verdict"),
    [
        ([5], {"at_least": 5}, "met"),
        ([4.9], {"at_least": 5, "goal": 9}, "MISSED"),
        ([9], {"at_least": 5, "goal": 9}, "met"),
        ([1501], {"at_most": 1500}, "MISSED"),
        ([701], {"at_most": 1500, "goal": 700}, "met, short of the goal"),
        ([700], {"at_most": 1500, "goal": 700}, "met"),
        ([float("nan")], {"at_most": 1}, "MISSED"),
        ([1], {}, ""),
        (None, {"at_most": 1}, "not measured"),
    ],
)
def test_verdicts(values, bounds, verdict):
    workload = Workload("w", "W", {"m": "µs"}, [Contender(OURS, None)], [Target("t", Figure("m"), **bounds)])
    record = {"values": {"m": values} if values else {}, "skipped": {}, "error": None}
    assert summarise(workload, {OURS: record})["targets"][0]["verdict"] == verdict


def test_per_call_skips_no_input_and_charges_only_the_calls(monkeypatch):
    clock, seen = [0.0], []
    monkeypatch.setattr(measure.time, "perf_counter", lambda: clock[0])

    def dear_inputs():
        for i in itertools.count():
            clock[0] += 1
            yield (i,)

    def call(i):
        clock[0] += 1e-3
        seen.append(i)

    inputs = dear_inputs()
    assert measure.per_call(call, inputs) == pytest.approx(1000)
    assert [*seen, *next(inputs)] == list(range(len(seen) + 1))
    assert measure.per_call(call, inputs, finish=lambda: next(inputs)) > 5000


def test_resident_bytes_counts_touched_pages():
    before = measure.resident_bytes()
    block = np.ones(64 << 20, np.uint8)
    assert measure.resident_bytes() - before == pytest.approx(block.nbytes, rel=0.1)


def test_every_target_and_panel_names_a_declared_figure():
    workloads = discover("benchmarks.workloads")
    assert workloads
    for _, workload in workloads.values():
        names = [contender.name for contender in workload.contenders]
        assert len(set(names)) == len(names), workload.name
        assert set(workload.chart) <= workload.measures.keys(), workload.name
        for target in workload.targets:
            for figure in filter(None, (target.numerator, target.denominator)):
                assert figure.measure in workload.measures, target
                assert figure.contender in (*names, PEERS), target


def test_workload_modules_import_only_numpy():
    script = (
        "import sys, numpy.random; before = set(sys.modules)\n"
        "from benchmarks.harness.declare import discover; discover('benchmarks.workloads')\n"
        "new = {name.split('.')[0] for name in sys.modules.keys() - before}\n"
        "print(*sorted(new - sys.stdlib_module_names - {'numpy', '__mp_main__'}))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[1], text=True)
    assert output.split() == ["benchmarks"]


def test_recorded_steps_follow_each_other_within_an_episode(tmp_path):
    pytest.importorskip("ale_py")
    context = Context(tmp_path, tmp_path, scale=400 / _atari.STEPS)
    _atari.record(context, ["breakout"])
    steps = list(itertools.islice(_atari.load(context, "breakout").transitions(), 400))
    follows = [np.array_equal(one[3], other[0]) for one, other in itertools.pairwise(steps)]
    assert follows == [not step[4] for step in steps[:-1]]
    assert not all(follows)


def test_every_workload_runs_for_replaycore_at_a_small_scale(tmp_path):
    pytest.importorskip("ale_py")
    results = tmp_path / "results.json"
    paths = ["--cache", str(tmp_path), "--json", str(results)]
    assert (
        main(["w*", "mixing", "checkpoints", "-c", OURS, "--scale", "0.004", "--repeats", "1", *paths]) == 0
    )
    workloads = json.loads(results.read_text())["workloads"]
    assert {"mixing", "checkpoints"} < workloads.keys()
    for name, workload in workloads.items():
        assert workload["contenders"], name
        for contender in workload["contenders"].values():
            assert contender["medians"], name
            assert {*contender["medians"], *contender["skipped"]} == workload["measures"].keys(), name
