// The part of Items that enters a buffer's steps into a table that has episodes. It does what insert_one()
// does, but knows the selectors, and does once for many items what it can: nothing here is a truth that a
// repair would need, or that a sampler believes before it has read the slot.
#include "table/items.h"

namespace replaycore {
namespace {

constexpr size_t kRunsAhead = 12;
constexpr SlotId kSlotsAhead = 48;

// Gathers the pins or unpins of consecutive items that read the same chunks.
template <void (ChunkStore::*kApply)(const Lock&, ChunkRange, uint32_t)>
class Tally {
 public:
  Tally(const Lock& lock, ChunkStore& store) : lock_(lock), store_(store) {}

  void count(ChunkRange range) {
    if (range.first != range_.first || range.last != range_.last) {
      apply();
      range_ = range;
    }
    ++count_;
  }
  void apply() {
    if (count_ != 0) (store_.*kApply)(lock_, range_, std::exchange(count_, 0));
  }

 private:
  const Lock& lock_;
  ChunkStore& store_;
  ChunkRange range_;
  uint32_t count_ = 0;
};

}  // namespace

// With a stream to each item, every one has an episode and a chunk of its own, and so has its victim.
inline void Items::prefetch_run(std::span<const RunPart> later, std::span<const NewItem> items,
                                SlotId slot) const {
  prefetch_near(later[2 * kRunsAhead].lineage);
  prefetch_near(&later[2 * kRunsAhead].lineage->current);
  episodes_->prefetch_entry(later[kRunsAhead].lineage->current.entry);
  const auto prefetch_chunks = [&](ChunkRange range) {
    prefetch_near(&store_.heap().table().mapped(range.first));
    prefetch_near(&store_.heap().table().mapped(range.last));
  };
  if (items.size() > kRunsAhead) prefetch_chunks(items[kRunsAhead].place.range);
  if (const SlotId victim = slot + kRunsAhead; victim < live_.extent() && slots_.is_live(victim)) {
    episodes_->prefetch_entry(slots_.episode(victim).load());
    prefetch_chunks(slots_.range(victim));
  }
}

[[gnu::flatten]] void Items::insert_steps(const Lock& lock, std::span<const NewItem> items,
                                          std::span<const RunPart> runs) {
  // Copies of these handles stay in registers, where each load of shared memory would reload a member.
  OrderList order = *order_;
  Slots slots = slots_;
  SumTree* const tree = sample_tree_;
  Episodes& episodes = *episodes_;
  Tally<&ChunkStore::pin> pins(lock, store_);  // Their writers hold those chunks meanwhile.
  Tally<&ChunkStore::unpin> unpins(lock, store_);
  const bool evicts_own = items.size() > options_.max_size;
  uint64_t key = state_.allocate_keys(lock, items.size());
  if (live_.size() == 0) keys_.align(key, 0);
  SlotId home = keys_.home(key);
  SlotId slot = live_.lowest_free();
  // Once it is full, each item takes the last victim's slot, which stays in the live set until the end.
  bool is_reusing = false;
  for (; !runs.empty(); runs = runs.subspan(1)) {
    if (runs.size() > 2 * kRunsAhead) prefetch_run(runs, items, slot);
    const RunPart& run = runs.front();
    Lineage& lineage = *run.lineage;
    if (run.ending == Ending::kBroken) state_.unflagged_breaks.add(1);
    if (run.begins) episodes.begin(lock, lineage, run.lacks_final_obs);
    const uint32_t entry = run.items == 0 ? 0 : episodes.enter(lock, lineage, items[0].place.range);
    for (const NewItem& item : items.first(run.items)) {
      slots.episode(slot).store(entry);
      pins.count(item.place.range);
      if (tree != nullptr) tree->insert(slot, {item.priority, 0});
      order.insert(slot, {});
      slots.publish(lock, slot,
                    {{item.place.range, ItemKind::kWindow, item.place.extent}, item.priority, key}, 0);
      if (!is_reusing) live_.insert(slot);
      if (slot != home) keys_.insert(key, slot);
      episodes.add(lock, lineage, slot, item.place.extent);
      state_.inserts.add(1);
      ++key;
      home = home == options_.max_size ? 0 : home + 1;
      is_reusing = is_reusing || live_.size() > options_.max_size;
      if (!is_reusing) {
        slot = live_.lowest_free();
        continue;
      }
      slot = order.oldest();
      slots.prefetch_for_publishing(slot + kSlotsAhead);
      if (slots.kill(lock, slot) > 0) state_.departed_sampled.add(1);
      episodes.remove(lock, slot);
      if (tree != nullptr) tree->erase(slot);
      order.erase_oldest(slot);
      keys_.erase(slots.key(slot), slot);
      if (evicts_own) pins.apply();
      unpins.count(slots.range(slot));
    }
    items = items.subspan(run.items);
    if (run.ending != Ending::kOpen) episodes.close(lock, lineage, run.ending);
  }
  if (is_reusing) live_.erase(slot);
  episodes.note_change(lock);
  pins.apply();
  unpins.apply();
}

}  // namespace replaycore
