// A table's counts, which lie in the arena. Anyone may read them at any time. What samplers change has a
// cache line apart from what writers do.
#pragma once

#include "arena/arena.h"
#include "base/random.h"

namespace replaycore {

struct TableState {
  uint64_t allocate_key() { return next_key.fetch_add(1); }
  // For a buffer, whose keys are all handed out under the lock. Returns the first.
  uint64_t allocate_keys(const Lock& /*lock*/, size_t count) {
    next_key.add(count);
    return next_key.load() - count;
  }
  Random next_random(const Arena& arena) {
    return arena.is_guest() ? arena.next_guest_random(seed.load())
                            : Random(seed.load(), series_used.fetch_add(1));
  }
  void set_default_priority(const Lock& /*lock*/, double priority) { default_priority.store(priority); }
  void raise_default_priority(const Lock& lock, double priority) {
    if (priority > default_priority.load()) set_default_priority(lock, priority);
  }
  // Wakes whoever waits on the table. Call it after unlocking.
  void announce() {
    items_came.wake();
    items_went.wake();
  }

  // Changed under the lock, except for `next_key`:
  Cell<uint64_t> inserts;
  Cell<uint64_t> next_key;
  Cell<uint64_t> next_stamp;
  Cell<uint64_t> committed;  // slots that have memory
  Cell<uint64_t> spent;      // samples of the live items, kept only under max_times_sampled
  Cell<uint64_t> departed_sampled;
  Cell<uint64_t> clears;
  Cell<uint64_t> unflagged_breaks;
  Cell<double> default_priority;
  Cell<uint32_t> generations;
  Cell<uint32_t> was_ever_full;
  // Changed by samplers, which may have no lock:
  alignas(kCacheLine) Cell<uint64_t> samples;
  Cell<uint64_t> series_used;
  Cell<uint64_t> seed;
  alignas(kCacheLine) WakeWord items_came;
  WakeWord items_went;
  Mutex turn;  // see Gate::Turn
};

}  // namespace replaycore
