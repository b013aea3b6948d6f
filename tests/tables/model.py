"""A table as plain Python. Where a selector picks by chance, it checks the choice that was made."""

import dataclasses

import pytest
from replaycore.selectors import Fifo, Lifo, MaxHeap, Prioritized, Uniform


@dataclasses.dataclass
class Item:
    value: int
    priority: float
    ranked_at: int
    times_sampled: int = 0


class ModelTable:
    def __init__(self, sampler, remover, max_size, max_times_sampled):
        self.sampler, self.remover = sampler, remover
        self.max_size, self.max_times_sampled = max_size, max_times_sampled
        self.items = {}  # by key, oldest first
        self.clock = self.inserts = self.samples = self.unique_samples = 0

    def chances(self, selector):
        """The probability of each key that can be picked."""
        keys = list(self.items)
        if isinstance(selector, (Fifo, Lifo)):
            return {keys[0 if isinstance(selector, Fifo) else -1]: 1.0}
        if isinstance(selector, Prioritized):
            weights = {
                key: item.priority**selector.priority_exponent
                for key, item in self.items.items()
                if item.priority > 0
            }
            if weights:
                return {key: weight / sum(weights.values()) for key, weight in weights.items()}
        if isinstance(selector, (Uniform, Prioritized)):
            return dict.fromkeys(keys, 1 / len(keys))
        sign = -1 if isinstance(selector, MaxHeap) else 1
        return {min(keys, key=lambda key: (sign * self.items[key].priority, self.items[key].ranked_at)): 1.0}

    def insert(self, key, value, priority, is_present):
        assert key not in self.items
        self.clock += 1
        self.inserts += 1
        self.items[key] = Item(value, priority, self.clock)
        if len(self.items) > self.max_size:
            (victim,) = (key for key in self.chances(self.remover) if not is_present(key))
            del self.items[victim]

    def update(self, key, priority):
        if key in self.items:
            self.clock += 1
            self.items[key].priority, self.items[key].ranked_at = priority, self.clock

    def check_draw(self, key, probability, table_size, priority, times_sampled, value):
        assert probability == pytest.approx(self.chances(self.sampler)[key], rel=1e-5)
        item = self.items[key]
        item.times_sampled += 1
        self.samples += 1
        self.unique_samples += item.times_sampled == 1
        assert (table_size, priority, times_sampled, value) == (
            len(self.items),
            item.priority,
            item.times_sampled,
            item.value,
        )
        if item.times_sampled == self.max_times_sampled:
            del self.items[key]

    def reset(self):
        self.items.clear()
        self.inserts = self.samples = self.unique_samples = 0
