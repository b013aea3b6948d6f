// The MinHeap and MaxHeap selectors. Of equal priorities, the one set longest ago comes first.
// Only the lock's holder reads the heap, and a repair builds it anew, so it is plain memory.
#pragma once

#include "selectors/selector.h"

namespace replaycore {

class Heap final : public Selector {
 public:
  Heap(Arena& arena, SlotArrays& arrays, const LiveSet& live, bool highest_first)
      : size_(*arena.carve_committed<size_t>()),
        entries_(arrays.carve<Entry>()),
        positions_(arrays.carve<uint32_t>()),
        live_(live),
        sign_(highest_first ? -1 : 1) {}

  void insert(SlotId slot, Ranking ranking) override { sift(size_++, entry(slot, ranking)); }
  void update(SlotId slot, Ranking ranking) override { sift(positions_[slot], entry(slot, ranking)); }
  void erase(SlotId slot) override {
    if (positions_[slot] != --size_) sift(positions_[slot], entries_[size_]);
  }
  Pick pick(Random& /*random*/) override { return {entries_[0].slot, 1}; }

  void rebuild(const RankingOf& ranking_of) override {
    size_ = 0;
    for (SlotId slot = 0; slot < live_.extent(); ++slot) {
      if (live_.contains(slot)) insert(slot, ranking_of(slot));
    }
  }

 private:
  struct Entry {
    double rank;
    uint64_t stamp;
    SlotId slot;
    bool precedes(const Entry& other) const {
      return rank != other.rank ? rank < other.rank : stamp < other.stamp;
    }
  };

  Entry entry(SlotId slot, Ranking ranking) const { return {sign_ * ranking.priority, ranking.stamp, slot}; }

  void put(size_t position, const Entry& entry) {
    entries_[position] = entry;
    positions_[entry.slot] = static_cast<uint32_t>(position);
  }

  // Moves the hole up or down to where `entry` belongs.
  void sift(size_t hole, Entry entry) {
    for (; hole > 0 && entry.precedes(entries_[(hole - 1) / 2]); hole = (hole - 1) / 2) {
      put(hole, entries_[(hole - 1) / 2]);
    }
    for (size_t child = 2 * hole + 1; child < size_; hole = child, child = 2 * hole + 1) {
      if (child + 1 < size_ && entries_[child + 1].precedes(entries_[child])) ++child;
      if (!entries_[child].precedes(entry)) break;
      put(hole, entries_[child]);
    }
    put(hole, entry);
  }

  size_t& size_;
  Entry* entries_;
  uint32_t* positions_;
  const LiveSet& live_;
  double sign_;
};

}  // namespace replaycore
