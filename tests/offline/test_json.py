"""RLlib's JSON records: every way to lay steps out, and every way to save the text."""

import codecs
import gzip
import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from offline.samples import (
    assert_same,
    dumps,
    line,
    make_episodes,
    pack,
    rows,
    save_lines,
    split,
    table,
    without,
)
from replaycore.offline import read

EPISODES = make_episodes()
TABLE = table(EPISODES)
LINES = [line(part) for part in split(TABLE, 4)]
TEXT = "\n".join(LINES) + "\n"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.json"


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    lengths=st.lists(st.integers(1, 6), min_size=1, max_size=5),
    nested=st.booleans(),
    packed=st.sampled_from([(), ("obs", "new_obs"), tuple(TABLE)]),
    size=st.integers(1, 12),
    files=st.integers(1, 3),
    random=st.randoms(use_true_random=False),
)
def test_episodes_are_rebuilt_however_they_are_cut_and_interleaved(
    tmp_path_factory, lengths, nested, packed, size, files, random
):
    if nested and not packed:  # Plain JSON cannot always tell a tuple from a list of steps.
        packed = ("obs", "new_obs")
    episodes = make_episodes(lengths, nested=nested)
    columns = table(episodes)
    turns = list(columns["eps_id"])
    random.shuffle(turns)
    order = np.argsort(np.argsort(turns, kind="stable"))
    lines = [line(part, packed) for part in split(rows(columns, order), size)]
    folder = tmp_path_factory.mktemp("cut")
    for number, chunk in enumerate(np.array_split(np.array(lines), files), 9):  # 10 must sort after 9.
        save_lines(folder / f"part-{number}.json", chunk)
    assert_same(sorted(read(folder), key=lambda episode: episode.id), episodes)


def test_packed_columns_keep_their_dtype_and_come_back_writable(path):
    found = list(read(save_lines(path, [line(TABLE, packed=TABLE)])))
    assert_same(found, EPISODES, dtypes=True)
    assert all(episode.obs.flags.writeable and episode.action.flags.writeable for episode in found)


@pytest.mark.parametrize("packs_cells", [False, True])
def test_one_step_a_line_without_a_type(path, packs_cells):
    steps = [rows(TABLE, i) for i in range(15)]
    if packs_cells:
        steps = [{**step, "obs": pack(step["obs"]), "new_obs": pack(step["new_obs"])} for step in steps]
    assert_same(read(save_lines(path, map(dumps, steps))), EPISODES)


def test_records_wrapped_in_a_value_object(path):
    assert_same(read(save_lines(path, [f'{{"value": {text}}}' for text in LINES])), EPISODES)


@pytest.mark.parametrize("size", [1, 2, 3, 15])
def test_a_plain_tuple_space_is_a_list_of_columns(path, size):
    episodes = make_episodes([5, 3, 7], nested=True)
    columns = table(episodes)
    lines = [line(rows(columns, slice(5)))] + [
        line(part) for part in split(rows(columns, slice(5, None)), size)
    ]
    assert_same(read(save_lines(path, lines)), episodes)


def test_two_steps_of_a_pair_are_not_transposed(path):
    episodes = [replace(episode, action=(episode.action, episode.action + 10)) for episode in EPISODES]
    parts = [rows(table(episodes), slice(3)), *split(rows(table(episodes), slice(3, None)), 2)]
    assert_same(read(save_lines(path, map(line, parts))), episodes)


@pytest.mark.parametrize("dtype", [bool, int, float])
def test_dones_are_terminations_unless_the_info_names_a_time_limit(path, dtype):
    columns = without(TABLE, "terminateds", "truncateds", "eps_id")
    columns["dones"] = (TABLE["terminateds"] | TABLE["truncateds"]).astype(dtype)
    columns["infos"] = [{"TimeLimit.truncated": True} if cut else {} for cut in TABLE["truncateds"]]
    assert_same(read(save_lines(path, [line(columns)])), EPISODES)


def test_ids_alone_separate_episodes_and_invent_no_ending(path):
    found = list(read(save_lines(path, [line(without(TABLE, "terminateds", "truncateds"))])))
    assert [(episode.id, len(episode)) for episode in found] == [(0, 5), (1, 3), (2, 7)]
    assert not any(episode.terminated.any() or episode.truncated.any() for episode in found)


def test_missing_steps_break_an_episode(path):
    (episode,) = make_episodes([8])
    first, second = read(save_lines(path, [line(rows(table([episode]), [0, 1, 2, 5, 6, 7]))]))
    np.testing.assert_array_equal(first.obs, episode.obs[:4])
    np.testing.assert_array_equal(second.obs, episode.obs[5:])


@pytest.mark.parametrize("shape", [(3,), (4, 4)])
def test_one_differing_pixel_breaks_an_episode(path, shape):
    columns = table([replace(EPISODES[0], obs=np.zeros((6, *shape), np.uint8))])
    columns["new_obs"][1].flat[-1] = 1
    assert [len(episode) for episode in read(save_lines(path, [line(columns, columns)]))] == [2, 3]


def test_step_numbers_show_missing_steps_where_observations_cannot(path):
    columns = {**without(table(make_episodes([8])), "new_obs"), "t": np.arange(8)}
    lines = [line(rows(columns, kept)) for kept in ([0, 1, 3], [4], [6, 7])]
    assert [len(episode) for episode in read(save_lines(path, lines))] == [2, 2, 2]


def test_bare_nan_and_infinity(path):
    episodes = make_episodes()
    episodes[0].obs[2] = np.nan, np.inf, -np.inf
    assert_same(read(save_lines(path, [line(part) for part in split(table(episodes), 2)])), episodes)


def test_spare_numeric_columns_become_extras(path):
    columns = {**TABLE, "action_logp": -np.arange(15.0), "note": ["text"] * 15, "unroll_id": [0] * 15}
    second = list(read(save_lines(path, [line(columns)])))[1]
    assert {name: column.tolist() for name, column in second.extras.items()} == {"action_logp": [-5, -6, -7]}


def test_an_action_of_one_element_joins_scalar_actions(path):
    first, second = split(TABLE, 8)
    second["actions"] = second["actions"][:, None]
    assert_same(read(save_lines(path, [line(first), line(second)])), EPISODES)


class TestMultiAgent:
    HUNTER, PREY = make_episodes([6], seed=1), make_episodes([6], nested=True, seed=2)

    @pytest.fixture
    def game(self, path):
        def record(hunter, prey):
            prey = {**prey, "obs": pack(prey["obs"]), "new_obs": pack(prey["new_obs"])}
            batches = {"hunter": hunter, "prey": prey}
            return dumps({"type": "MultiAgentBatch", "count": 2, "policy_batches": batches})

        return save_lines(path, map(record, split(table(self.HUNTER), 2), split(table(self.PREY), 2)))

    def test_each_policy_has_its_own_episodes(self, game):
        found = list(read(game))
        assert [episode.policy_id for episode in found] == ["hunter", "prey"]
        assert_same(found, self.HUNTER + self.PREY)

    def test_policy_id_chooses_one(self, game):
        assert_same(read(game, policy_id="prey"), self.PREY)

    def test_an_unknown_policy_lists_the_known_ones(self, game):
        with pytest.raises(ValueError, match="no steps of policy 'wolf'; found 'hunter', 'prey'"):
            list(read(game, policy_id="wolf"))

    def test_agents_that_share_a_policy_and_an_episode_stay_apart(self, path):
        episodes = make_episodes([4, 4])
        columns = table(episodes)
        columns["agent_index"], columns["eps_id"] = columns["eps_id"], np.zeros(8, int)
        assert_same(read(save_lines(path, [line(rows(columns, [0, 4, 1, 5, 2, 6, 3, 7]))])), episodes)


SAVED = {
    "byte-order mark": codecs.BOM_UTF8 + TEXT.encode(),
    "marks from joined files": "".join(f"\ufeff{text}\n" for text in LINES).encode(),
    "CRLF": TEXT.replace("\n", "\r\n").encode(),
    "CR after long lines": TEXT.replace("\n", " " * 300_000 + "\r").encode(),
    "blank lines": ("\n" + TEXT.replace("\n", "\n\n \t\n")).encode(),
    "no last newline": TEXT.rstrip().encode(),
    "UTF-16": TEXT.encode("utf-16"),
    "indented": "\n".join(json.dumps(json.loads(text), indent=2) for text in LINES).encode(),
    "one array": f"[{','.join(LINES)}]".encode(),
    "gzip": gzip.compress(TEXT.encode()),
}


@pytest.mark.parametrize("way", SAVED)
def test_how_the_text_was_saved_changes_nothing(path, way):
    path.write_bytes(SAVED[way])
    assert_same(read(path), EPISODES)


def test_a_zip_is_read_in_place(tmp_path):
    with zipfile.ZipFile(tmp_path / "data.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("b/10.json", "\n".join(LINES[2:]))
        archive.writestr("b/2.json", "\n".join(LINES[:2]))
        archive.writestr("__MACOSX/b/._2.json", b"\0\5")
    assert_same(read(tmp_path), EPISODES)
    assert [file.name for file in tmp_path.iterdir()] == ["data.zip"]
