"""Random use of a writer, against a list of dicts. This also runs over Ray."""

import random

import numpy as np
import pytest
import replaycore as rc

from tests.tables.support import assert_same, drain

STORAGE = {
    "frame": rc.UInt8(),
    "first": rc.UInt8(stack_axis=0),
    "last": rc.UInt8(stack_axis=-1),
    "small": rc.UInt8(stack_axis=0, compress="small"),
}


class Values:
    """Frames that mostly change a little, in stacks that mostly slide by one."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.stacks = {name: [np.zeros((12, 12), np.uint8)] * 3 for name in STORAGE}

    def next(self, name):
        if name not in STORAGE:
            return self.rng.integers(2**40, size={"number": (), "vector": 5, "large": 700}[name])
        stack = self.stacks[name]
        for _ in range(self.rng.choice([0, 1, 3], p=[0.05, 0.9, 0.05])):
            changed = self.rng.random((12, 12)) < self.rng.choice([0, 0.02, 1], p=[0.2, 0.7, 0.1])
            frame = np.where(changed, self.rng.integers(256, size=(12, 12), dtype=np.uint8), stack[-1])
            stack[:] = [*stack[1:], frame]
        return stack[-1] if name == "frame" else np.stack(stack, STORAGE[name].stack_axis)


def random_index(rng, length, keep_alive):
    """An index, and the steps that it stands for."""
    recent = range(max(0, length - keep_alive - 1), length)
    first, last = sorted(rng.choices(recent, k=2))
    kind = rng.choice(["integer", "slice", "list"])
    if kind == "integer":
        return last - rng.choice([0, length]), last
    if kind == "list":
        steps = rng.choices(recent, k=rng.randint(1, 4))
        return [step - rng.choice([0, length]) for step in steps], steps
    index = slice(first - rng.choice([0, length]), rng.choice([last + 1, None]), rng.choice([None, 1, 2, 3]))
    return index, list(range(length))[index]


@pytest.mark.filterwarnings("ignore:trajectory_writer. storage")  # An episode may end before a column comes.
@pytest.mark.parametrize("seed", range(12))
def test_a_writer_follows_the_model(client, seed):
    rng, values = random.Random(seed), Values(seed)
    keep_alive, presence = rng.choice([1, 3, 8, 40]), rng.choice([0.7, 0.97, 1.0])
    names = rng.sample(["number", "vector", "large", *STORAGE], rng.randint(2, 6))
    writer = client.trajectory_writer(keep_alive, storage={name: STORAGE.get(name) for name in names})
    steps, is_open, closed_steps, seen = [], False, 0, set()
    expected = {"queue": [], "ten": []}  # The short queue holds items back while their steps expire.
    arrived = []

    def check_arrivals():
        while any(expected.values()):
            for table, items in expected.items():
                writer.flush(len(items) - 1 + len(expected["ten"]) if items else 1000)
                for item in drain(client, table):
                    assert_same(item, items.pop(0))
                    arrived.append(table)

    for moment in range(400):
        if not is_open:
            steps.append({})
        available = [name for name in names[: 1 + moment // 10] if name not in steps[-1]]
        is_open = rng.random() < 0.2
        given = {
            name: values.next(name) for name in available if rng.random() < (0.5 if is_open else presence)
        }
        writer.append(given, partial_step=is_open)
        steps[-1].update(given)
        seen.update(given)
        closed_steps += not is_open
        assert writer.episode_steps == closed_steps

        item, wanted = {}, {}
        for name in rng.choices(sorted(seen), k=rng.randint(0, 3)) if seen else ():
            index, chosen = random_index(rng, len(steps), keep_alive)
            column = writer.history[name]
            assert len(column) == len(steps)
            if all(step >= len(steps) - keep_alive and name in steps[step] for step in np.ravel(chosen)):
                item[name] = column[index]
                stacked = np.stack([steps[step][name] for step in np.ravel(chosen)])
                wanted[name] = stacked if isinstance(chosen, list) else stacked[0]
                assert_same(item[name].numpy(), wanted[name])
            else:
                with pytest.raises(ValueError, match="has expired|has no value"):
                    column[index]
        for table in rng.choice([["queue"], ["ten"], ["queue", "ten"]]) if item else ():
            writer.create_item(table, 1.0, item)
            expected[table].append(wanted)

        if rng.random() < 0.015:
            check_arrivals()
            clears = rng.random() < 0.5
            writer.end_episode(clear_buffers=clears)
            steps, is_open, closed_steps = [] if clears else steps, False, 0
    check_arrivals()
    assert set(arrived) == {"queue", "ten"}
    assert drain(client, "queue") == drain(client, "ten") == []
