// A table's items, and all that is derived from them: the live set, the key index, the selectors, a queue's
// ring, the episodes and the pins on chunks. It decides where an item goes and which leaves, but not when.
//
// Threading: a method that takes a Lock needs it held. The const ones need none, and may see a change half
// made; slots.h says how to read an item all the same.
//
// Invariants, whenever the lock is free and its last holder finished:
// 1. The live slots are the truth, and repair() derives the rest from them.
// 2. At most max_size slots are live. One is spare, so that an item is published before its victim goes.
// 3. The sum trees are settled.
#pragma once

#include <optional>

#include "selectors/order_list.h"
#include "selectors/sum_tree.h"
#include "table/episodes.h"
#include "table/key_index.h"
#include "table/options.h"
#include "table/priority_range.h"
#include "table/queue_ring.h"
#include "table/state.h"

namespace replaycore {

struct SavedItem {
  NewItem item;
  uint64_t stamp;
  SlotId slot;
  int32_t times_sampled;
};

// Made one at a time, so that loading needs no second list of them.
struct SavedItems {
  size_t count;
  size_t highest;  // the one with the highest key
  std::function<SavedItem(size_t)> at;
};

class Items {
 public:
  Items(Arena& arena, ChunkStore& store, const TableOptions& options, TableState& state);

  size_t size() const { return queue_ ? queue_->size() : std::min<size_t>(live_.size(), options_.max_size); }
  const Slots& slots() const { return slots_; }
  // Every slot below this has memory, whatever a writer is doing.
  size_t committed_slots() const { return state_.committed.load(); }
  // In a queue it includes the items that were taken but not yet reclaimed.
  const LiveSet& live() const { return live_; }
  bool was_taken(SlotId slot) const { return queue_ && stamps_[slot].load() < queue_->head(); }
  const PriorityRange& priority_range() const { return priority_range_; }
  // Null unless the table is prioritised.
  const SumTree* sample_tree() const { return sample_tree_; }
  // Null unless the table is a queue.
  const QueueRing* queue() const { return queue_ ? &*queue_ : nullptr; }
  QueueRing* queue() { return queue_ ? &*queue_ : nullptr; }
  // Null unless the options say that it has them.
  const Episodes* episodes() const { return episodes_ ? &*episodes_ : nullptr; }
  Episodes* episodes(const Lock& /*lock*/) { return episodes_ ? &*episodes_ : nullptr; }
  SlotId find(const Lock& /*lock*/, uint64_t key) const { return keys_.find(key, keys_.home(key)); }
  // For a table whose sampler or remover goes by age.
  template <class Visit>
  void for_each_oldest_first(const Lock& /*lock*/, const Visit& visit) const {
    order_->for_each(visit);
  }
  // Of one draw picking this live item. One that is never drawn counts as if all were equal.
  double probability(SlotId slot) const;

  size_t committed_bytes() const;
  // What the index would take if it had only this many items, under max_bytes.
  size_t least_bytes(size_t items) const;
  // Under max_bytes, evicts until the index can have this many slots and episodes. False if it never could.
  bool make_room(const Lock& lock, size_t slots, size_t episodes);
  // Gives back the memory of the slots above the highest item.
  void shrink(const Lock& lock, Effort effort);
  // Commits memory for this many slots, or somewhat more. False if max_bytes forbids it.
  bool grow(const Lock& lock, size_t slots);
  // Needs make_room() for at least these items, and evicts for the rest. A table that is bounded by its size
  // must therefore have room for all. A buffer's `runs` account for the items, in order.
  void insert(const Lock& lock, std::span<const NewItem> items, std::span<const RunPart> runs);
  // Returns how many keys it found. Updates come before deletes. `weights` are the sample tree's for those
  // priorities, if there is one.
  size_t mutate(const Lock& lock, std::span<const uint64_t> keys, std::span<const double> priorities,
                const float* weights, std::span<const uint64_t> deletes);
  // These three need an item.
  Pick pick_sample(const Lock& /*lock*/, Random& random) { return sample_selector_->pick(random); }
  void remove(const Lock& lock, SlotId slot);
  void remove_victim(const Lock& lock);
  // Removes the items that a queue's consumers have taken.
  void reclaim(const Lock& lock);
  void clear(const Lock& lock);

  // See Table for these five. restore() returns the first key from `next_key` on that suits the key index.
  std::vector<SavedItem> save(const Lock& lock);
  void reserve(const Lock& lock, size_t extent, size_t items);
  uint64_t restore(const Lock& lock, size_t extent, const SavedItems& items, uint64_t next_key);
  void repair(const Lock& lock);
  void evict_surplus(const Lock& lock);

 private:
  std::unique_ptr<Selector> make_selector(const SelectorOptions& options, SumTree*& tree);
  uint64_t next_stamp(const Lock& lock);
  bool grow_for(const Lock& lock, size_t items, size_t runs);
  void prefetch_run(std::span<const RunPart> later, std::span<const NewItem> items, SlotId slot) const;
  // These six leave the trees for settle().
  void insert_steps(const Lock& lock, std::span<const NewItem> items, std::span<const RunPart> runs);
  void insert_one(const Lock& lock, NewItem item);
  void place(const Lock& lock, SlotId slot, const NewItem& item, uint64_t stamp, int32_t times_sampled);
  void erase(const Lock& lock, SlotId slot);
  void erase_victim(const Lock& lock);
  size_t update(const Lock& lock, std::span<const uint64_t> keys, std::span<const double> priorities,
                const float* weights);
  void settle();

  Arena& arena_;
  ChunkStore& store_;
  const TableOptions options_;
  TableState& state_;
  SlotArrays arrays_;
  Slots slots_;
  LiveSet live_;
  KeyIndex keys_;
  Cell<uint64_t>* stamps_ = nullptr;  // for heaps and queues
  std::optional<QueueRing> queue_;
  std::optional<Episodes> episodes_;
  std::unique_ptr<Selector> sample_selector_, victim_selector_;
  // The selectors again, where they are of these kinds:
  SumTree* sample_tree_ = nullptr;
  SumTree* victim_tree_ = nullptr;
  OrderList* order_ = nullptr;
  PriorityRange priority_range_;
};

}  // namespace replaycore
