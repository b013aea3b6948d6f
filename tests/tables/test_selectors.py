"""Every sampler with every remover, against a plain model, and the distributions of random draws."""

import collections
import random

import numpy as np
import pytest
import replaycore as rc
from replaycore.rate_limiters import MinSize
from replaycore.selectors import Fifo, Lifo, MaxHeap, MinHeap, Prioritized, Uniform
from scipy import stats

from tests.tables.model import ModelTable
from tests.tables.support import SELECTORS, dataset, kind_of, put

PRIORITIES = [0.0, 0.0, 0.5, 1.0, 1.0, 2.0, 1e-3, 1e6]  # Repeats make ties, and tables of zeros.


def only_table(*arguments, **options):
    return rc.Server([rc.Table("t", *arguments, **options)]).localhost_client()


@pytest.mark.parametrize("remover", SELECTORS, ids=kind_of)
@pytest.mark.parametrize("sampler", SELECTORS, ids=kind_of)
@pytest.mark.parametrize(("max_size", "max_times_sampled"), [(1, 0), (5, 0), (7, 1), (19, 3)])
def test_a_table_follows_the_model(sampler, remover, max_size, max_times_sampled):
    rng = random.Random(f"{sampler}{remover}{max_size}")
    client = only_table(sampler, remover, max_size, MinSize(1), max_times_sampled, seed=1)
    model = ModelTable(sampler, remover, max_size, max_times_sampled)
    writer, keys = client.trajectory_writer(1), [2**53]

    def is_present(key):
        """Setting an item's own priority again says whether it is there, and moves it behind its equals."""
        found = client.update_priorities("t", [key], [model.items[key].priority])
        model.update(key, model.items[key].priority)
        return found

    def insert(value):
        priority = rng.choice(PRIORITIES)
        writer.append(value)
        keys.append(writer.create_item("t", priority, writer.history[-1]))
        model.insert(keys[-1], value, priority, is_present)

    for value in range(250):
        action = rng.choices(["insert", "sample", "update", "delete", "reset"], [50, 20, 20, 5, 0.5])[0]
        chosen = rng.choices(keys[-2 * max_size :], k=3)
        if action == "insert":
            insert(value)
        elif action == "sample" and model.items:
            count = rng.randint(1, min(3, len(model.items)))
            info, data = next(iter(dataset(client, "t").batch(count)))
            for row in zip(*(field.tolist() for field in (*info, data)), strict=True):
                model.check_draw(*row)
        elif action == "update":
            priorities = rng.choices(PRIORITIES, k=3)
            assert client.update_priorities("t", chosen, priorities) == sum(
                key in model.items for key in chosen
            )
            for key, priority in zip(chosen, priorities, strict=True):
                model.update(key, priority)
        elif action == "delete":
            client.mutate_priorities("t", deletes=chosen[:2])
            for key in chosen[:2]:
                model.items.pop(key, None)
        elif action == "reset":
            client.reset("t")
            model.reset()
        info = client.server_info()["t"]
        limiter = info.rate_limiter_info
        assert (info.current_size, info.num_unique_samples) == (len(model.items), model.unique_samples)
        assert (limiter.insert_stats.completed, limiter.sample_stats.completed) == (
            model.inserts,
            model.samples,
        )
    assert len(set(keys)) == len(keys)


@pytest.mark.parametrize("remover", [Fifo(), Lifo(), MaxHeap(), MinHeap()], ids=kind_of)
@pytest.mark.parametrize("sampler", SELECTORS, ids=kind_of)
def test_a_buffer_follows_the_model(sampler, remover):
    rng = random.Random(f"{sampler}{remover}")
    buffer = rc.ReplayBuffer(6, sampler=sampler, remover=remover, max_times_sampled=2, seed=0)
    model = ModelTable(sampler, remover, 6, 2)  # keyed by value, since `add` returns no key
    for value in range(300):
        priority = rng.choice(PRIORITIES)
        buffer.add(value, 0, 0.0, value + 1, False, False, priority=priority)
        model.insert(value, value, priority, lambda _: False)
        if rng.random() < 0.7:
            info, data = buffer.sample(1)
            drawn = data["obs"].item()
            model.check_draw(drawn, *(field.item() for field in info[1:]), data["next_obs"].item() - 1)
            priority = rng.choice(PRIORITIES)
            assert buffer.update_priorities(info.key, [priority]) == (drawn in model.items)
            model.update(drawn, priority)
        assert len(buffer) == len(model.items)


@pytest.mark.parametrize("max_times_sampled", [0, 10**9], ids=["lock-free", "locked"])
@pytest.mark.parametrize(
    "sampler", [Uniform(), Prioritized(0.0), Prioritized(0.6), Prioritized(2.0)], ids=repr
)
def test_draws_have_their_distribution_after_deletes(sampler, max_times_sampled):
    client = only_table(sampler, Fifo(), 60, MinSize(1), max_times_sampled, seed=3)
    keys = put(client, "t", range(60))
    client.mutate_priorities("t", {key: 1.0 + i % 7 for i, key in enumerate(keys)}, deletes=keys[::3])
    kept = np.array([i for i in range(60) if i % 3])
    weights = (1.0 + kept % 7) ** getattr(sampler, "priority_exponent", 0)
    counts = np.bincount(next(iter(dataset(client, "t").batch(50_000))).data, minlength=60)
    assert counts[::3].sum() == 0
    assert stats.chisquare(counts[kept], 50_000 * weights / weights.sum()).pvalue > 1e-3


@pytest.mark.parametrize(
    ("remover", "weights"), [(Uniform(), [1, 1, 1, 1]), (Prioritized(1.0), [1, 2, 3, 4])]
)
def test_a_random_remover_picks_among_the_old_items_and_the_new(remover, weights):
    client = only_table(Uniform(), remover, 3, MinSize(1), seed=5)
    writer, victims = client.trajectory_writer(1), collections.Counter()
    writer.append(0)
    for _ in range(1000):
        keys = [writer.create_item("t", priority, writer.history[-1]) for priority in (1, 2, 3, 4)]
        victims.update(i for i, key in enumerate(keys) if not client.update_priorities("t", [key], [1.0]))
        client.reset("t")
    assert (
        stats.chisquare([victims[i] for i in range(4)], np.array(weights) * 1000 / sum(weights)).pvalue > 1e-3
    )


def test_heaps_take_negative_priorities_and_prioritized_does_not():
    client = only_table(MinHeap(), MaxHeap(), 5, MinSize(1))
    for priority in (1.0, -3.0, -2.0):
        client.insert(priority, {"t": priority})
    assert next(client.sample("t"))[0].info.priority == -3
    with pytest.raises(ValueError, match="not negative"):
        only_table(Uniform(), Prioritized(1.0), 5, MinSize(1)).insert(0, {"t": -1.0})


def test_a_seed_repeats_the_draws():
    def draws(seed):
        client = only_table(Uniform(), Uniform(), 50, MinSize(1), seed=seed)
        put(client, "t", range(100))
        return next(iter(dataset(client, "t").batch(40))).data.tolist()

    assert draws(1) == draws(1) != draws(2)
    assert draws(None) != draws(None)


@pytest.mark.parametrize("exponent", [-1.0, float("nan"), float("inf"), "1"])
def test_a_bad_exponent_is_refused(exponent):
    with pytest.raises((TypeError, ValueError), match="priority_exponent"):
        Prioritized(exponent)
