// The prioritised selector: a tree with sixteen float32 weights, one cache line, in each node.
//
// Threading: the Selector methods need the lock. The const ones do not.
//
// Invariants:
// 1. A parent is recomputed from its children, never adjusted, so a settled tree depends only on its items.
// 2. A weight is zero, or between kLeastWeight and kMostWeight, so no sum overflows or vanishes.
// 3. A draw chooses at each node from its own snapshot of that node, with a fresh random number, and never
//    chooses a zero. While the tree is unsettled a draw may therefore fail, but cannot leave the tree.
// 4. `version` is odd while the tree is unsettled.
#pragma once

#include <span>

#include "selectors/selector.h"

namespace replaycore {

class SumTree final : public Selector {
 public:
  static constexpr size_t kFanOut = 16;
  static constexpr double kLeastWeight = 1e-30;
  static constexpr double kMostWeight = 1e29;
  struct Node {
    Cell<float> weights[kFanOut];
  };

  struct Array {
    const Byte* start;
    size_t entry_bytes;
  };

  SumTree(Arena& arena, SlotArrays& arrays, const LiveSet& live, double exponent);

  void insert(SlotId slot, Ranking ranking) override;
  void update(SlotId slot, Ranking ranking) override { insert(slot, ranking); }
  void erase(SlotId slot) override;
  [[gnu::noinline]] void settle() override;
  Pick pick(Random& random) override;
  void rebuild(const RankingOf& ranking_of) override;

  // For many updates at once: weigh() them before locking, then set() up to 1,024. It passes over kNoSlot.
  [[gnu::noinline]] void weigh(std::span<const double> priorities, float* weights) const;
  void set(std::span<const SlotId> slots, const float* weights);
  // Takes the nodes above a slot from the cores that last drew from them, so that the lock is held less long.
  void prefetch_for_setting(SlotId slot) const {
    size_t node = slot;
    for (size_t level = 0; level < kScatteredLevels && level < height_; ++level)
      prefetch_for_writing(levels_[level] + (node /= kFanOut));
  }
  double largest_priority() const { return largest_priority_; }

  const Cell<float>& weight_of(SlotId slot) const {
    return levels_[0][slot / kFanOut].weights[slot % kFanOut];
  }
  uint64_t version() const { return header_->version.load(); }
  double total() const;
  // True only if every weight was zero at some moment during the call.
  bool is_all_zero() const;
  // Fills `slots` with independent draws, and kNoSlot for those that failed. It starts to fetch their entries
  // of `read_next`, whose cache misses then overlap with its own work.
  void draw(Random& random, std::span<SlotId> slots, Array read_next = {}) const;
  // The child that `fraction` of the node's weight falls in, or kFanOut if there is none.
  static size_t choose(const Node& node, float fraction);

 private:
  static constexpr size_t kMostLevels = 8;
  static constexpr size_t kScatteredLevels = 3;  // Higher ones have few nodes, which a batch's updates share.
  static constexpr size_t kMostUnsettled = 1024;

  struct Header {
    Cell<uint64_t> version;
    double last_priority;  // Most items enter with the priority of the one before.
    float last_weight;
  };

  Header* header_;
  Node* levels_[kMostLevels] = {};  // the items' own weights first
  size_t height_ = 0;
  const LiveSet& live_;
  double exponent_;
  double largest_priority_;
  // Guarded by the lock:
  uint32_t unsettled_[kMostUnsettled] = {};  // lowest nodes whose parents are out of date
  size_t unsettled_count_ = 0;
};

}  // namespace replaycore
