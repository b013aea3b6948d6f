// A table's items, and the protocol by which samplers read them without the lock.
//
// A slot's state word holds a generation, odd while the slot is live, and the item's sample count.
//   Writer:  fills the slot, then stores an odd generation. To remove the item it makes the generation even
//            with a read-modify-write, and only then lets its chunks be reused.
//   Sampler: loads the state, reads the slot and copies its steps, then confirms with a compare-and-swap.
//
// The two read-modify-writes on one word are ordered. If the sampler's came first, its reads happen before
// the removal and so before any reuse. If it came second, it saw the new generation and fails. Until then
// everything that the sampler read may be garbage, or zeros that no item could have. Generations are counted
// for the whole table, since a slot forgets its own when its page is given back. A sampler would be fooled
// only by sleeping through exactly 2^31 inserts, the last of them into its slot.
#pragma once

#include "selectors/live_set.h"
#include "storage/chunks.h"

namespace replaycore {

inline constexpr int kKeyBits = 54;  // The rest of a key names the source in a mix, or the shard.
inline constexpr uint32_t kLongestWindow = (1 << 23) - 1;

enum class ItemKind : uint8_t {
  kWindow,      // a buffer's item: consecutive steps, which are followed by one more record
  kTrajectory,  // a server's item, whose recipe says which records make it
};

// Where an item's steps are, and how to read them.
struct Place {
  ChunkRange range;
  ItemKind kind = ItemKind::kWindow;
  uint32_t extent = 0;  // a window's steps, or the distance of a recipe from the end of the last chunk
};

// Enough of a Place to read most items without its range, in one word, so that it is never seen torn.
//   window:      0 | 23 bits of steps | 40 bits of address
//   trajectory:  1 | 31 zero bits     | 32 bits of distance
class Summary {
 public:
  Summary() = default;
  static Summary of_window(uint32_t steps, HeapAddress address) {
    return Summary(uint64_t{steps} << kAddressBits | (address >> kAddressBits == 0 ? address : 0));
  }
  static Summary of_trajectory(uint32_t recipe_distance) { return Summary(kTrajectoryBit | recipe_distance); }

  ItemKind kind() const { return (word_ & kTrajectoryBit) != 0 ? ItemKind::kTrajectory : ItemKind::kWindow; }
  // These two are for a window. The address is that of its records if they lie in one chunk, in the heap's
  // first terabyte, or else zero.
  uint32_t steps() const { return static_cast<uint32_t>(word_ >> kAddressBits); }
  HeapAddress address() const { return word_ & ((uint64_t{1} << kAddressBits) - 1); }
  // For a trajectory.
  uint32_t recipe_distance() const { return static_cast<uint32_t>(word_); }

 private:
  friend class Slots;
  static constexpr int kAddressBits = 40;
  static constexpr uint64_t kTrajectoryBit = uint64_t{1} << 63;

  explicit Summary(uint64_t word) : word_(word) {}

  uint64_t word_;
};

struct NewItem {
  Place place;
  double priority = 0;
  uint64_t key = 0;  // zero to take the table's next
};

// A sampler's unconfirmed reading of a slot.
struct Candidate {
  SlotId slot;
  uint64_t state;
  uint64_t key;
  double priority;
  Summary summary;
  double probability;

  uint32_t generation() const { return static_cast<uint32_t>(state >> 32); }
  int32_t times_sampled() const { return static_cast<int32_t>(state & INT32_MAX); }
};

class Slots {
 public:
  Slots(SlotArrays& arrays, const ChunkStore& store, Cell<uint32_t>& generations)
      : generations_(generations),
        slots_(arrays.carve<Slot>()),
        ranges_(arrays.carve<Range>()),
        store_(store) {}

  static constexpr size_t kSlotBytes = 32;
  const Byte* first_slot() const { return reinterpret_cast<const Byte*>(slots_); }
  void prefetch_slot(SlotId slot) const { prefetch(slots_ + slot); }
  void prefetch_range(SlotId slot) const { prefetch(ranges_ + slot); }
  void prefetch_for_publishing(SlotId slot) const {
    prefetch_near(slots_ + slot);
    prefetch_near(ranges_ + slot);
  }
  bool is_live(SlotId slot) const { return is_live_state(slots_[slot].state.load()); }
  uint32_t generation(SlotId slot) const { return static_cast<uint32_t>(slots_[slot].state.load() >> 32); }
  uint32_t newest_generation() const { return generations_.load() + 1; }
  uint64_t key(SlotId slot) const { return slots_[slot].key.load(); }
  double priority(SlotId slot) const { return slots_[slot].priority.load(); }
  int32_t times_sampled(SlotId slot) const {
    return static_cast<int32_t>(slots_[slot].state.load() & INT32_MAX);
  }
  ChunkRange range(SlotId slot) const {
    return {ranges_[slot].first.load(), ranges_[slot].index.load(), ranges_[slot].last.load()};
  }
  Cell<uint32_t>& episode(SlotId slot) const { return ranges_[slot].episode; }
  Place place(const Candidate& candidate) const {
    const Summary summary = candidate.summary;
    return {range(candidate.slot), summary.kind(),
            summary.kind() == ItemKind::kWindow ? summary.steps() : summary.recipe_distance()};
  }

  // False if the slot is not live.
  bool read(SlotId slot, Candidate& candidate) const {
    const Slot& stored = slots_[slot];
    candidate.slot = slot;
    candidate.state = stored.state.load();
    candidate.key = stored.key.load();
    candidate.priority = stored.priority.load();
    candidate.summary = Summary(stored.summary.load());
    return is_live_state(candidate.state);
  }

  // As confirm(), for a reader of nothing but Cells.
  bool is_unchanged(const Candidate& candidate) const {
    return generation(candidate.slot) == candidate.generation();
  }
  // True if all that was read since read() belongs to the item. Adds `samples`, 0 or 1, to its count.
  bool confirm(Candidate& candidate, uint32_t samples) const {
    for (uint64_t seen = candidate.state; seen >> 32 == candidate.generation();) {
      const uint64_t counted = seen + ((seen & INT32_MAX) == INT32_MAX ? 0 : samples);
      if (slots_[candidate.slot].state.compare_exchange(seen, counted)) {
        candidate.state = counted;
        return true;
      }
    }
    return false;
  }

  void publish(const Lock& /*lock*/, SlotId slot, const NewItem& item, int32_t times_sampled) {
    Slot& target = slots_[slot];
    ranges_[slot].first.store(item.place.range.first);
    ranges_[slot].index.store(item.place.range.index);
    ranges_[slot].last.store(item.place.range.last);
    target.key.store(item.key);
    target.priority.store(item.priority);
    target.summary.store(summarize(item.place).word_);
    const uint32_t generation = generations_.load() + 2;
    generations_.store(generation);
    target.state.store(uint64_t{generation + 1} << 32 | static_cast<uint32_t>(times_sampled));
  }
  void set_priority(const Lock& /*lock*/, SlotId slot, double priority) {
    slots_[slot].priority.store(priority);
  }
  // Returns how often the item was sampled.
  int32_t kill(const Lock& /*lock*/, SlotId slot) {
    return static_cast<int32_t>(slots_[slot].state.fetch_add(uint64_t{1} << 32) & INT32_MAX);
  }

 private:
  struct Slot {
    Cell<uint64_t> state;
    Cell<uint64_t> key;
    Cell<double> priority;
    Cell<uint64_t> summary;
  };
  static_assert(sizeof(Slot) == kSlotBytes);
  struct Range {
    Cell<ChunkId> first;
    Cell<uint32_t> index;
    Cell<ChunkId> last;
    Cell<uint32_t> episode;  // its entry, if the table has episodes
  };

  static bool is_live_state(uint64_t state) { return ((state >> 32) & 1) != 0; }

  Summary summarize(const Place& place) const {
    if (place.kind == ItemKind::kTrajectory) return Summary::of_trajectory(place.extent);
    const Chunk& chunk = store_.heap().table().mapped(place.range.first);
    const bool in_one_chunk = size_t{place.range.index} + place.extent < chunk.records.load();
    const HeapAddress record = store_.heap().address(chunk) + size_t{place.range.index} * chunk.stride.load();
    return Summary::of_window(place.extent, in_one_chunk ? record : 0);
  }

  Cell<uint32_t>& generations_;
  Slot* slots_;
  Range* ranges_;
  const ChunkStore& store_;
};

}  // namespace replaycore
