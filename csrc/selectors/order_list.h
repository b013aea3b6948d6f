// The FIFO and LIFO selectors: a list of slots in order of insertion.
//
// Invariant: the forward links always form the list, since each change to them is one store. The backward
// links are derived from them.
#pragma once

#include "selectors/selector.h"

namespace replaycore {

class OrderList final : public Selector {
 public:
  OrderList(Arena& arena, SlotArrays& arrays, const LiveSet& live, bool newest_first)
      : ends_(arena.carve_committed<Links>()),
        links_(arrays.carve<Links>()),
        live_(live),
        newest_first_(newest_first) {}

  void insert(SlotId slot, Ranking /*ranking*/) override {
    const Node newest = ends_->before.load();
    links_[slot].after.store(kEnds);
    links_[slot].before.store(newest);
    at(newest).after.store(slot + 1);
    ends_->before.store(slot + 1);
  }

  void erase(SlotId slot) override {
    const Node before = links_[slot].before.load();
    const Node after = links_[slot].after.load();
    at(before).after.store(after);
    at(after).before.store(before);
  }

  Pick pick(Random& /*random*/) override {
    return {(newest_first_ ? ends_->before : ends_->after).load() - 1, 1};
  }

  void rebuild(const RankingOf& /*ranking_of*/) override {
    Node kept = kEnds;
    for (Node node = ends_->after.load(); node != kEnds; node = at(node).after.load()) {
      if (live_.contains(node - 1)) {
        at(node).before.store(std::exchange(kept, node));
      } else {
        at(kept).after.store(at(node).after.load());
      }
    }
    ends_->before.store(kept);
  }

  // Of two or more.
  SlotId oldest() const { return ends_->after.load() - 1; }
  void erase_oldest(SlotId slot) {
    const Node after = links_[slot].after.load();
    ends_->after.store(after);
    links_[after - 1].before.store(kEnds);
  }
  // Oldest first.
  template <class Visit>
  void for_each(const Visit& visit) const {
    for (Node node = ends_->after.load(); node != kEnds; node = at(node).after.load()) visit(node - 1);
  }

 private:
  using Node = uint32_t;  // a slot plus one, or the ends of the list
  static constexpr Node kEnds = 0;
  struct Links {
    Cell<Node> before;
    Cell<Node> after;
  };

  Links& at(Node node) const { return node == kEnds ? *ends_ : links_[node - 1]; }

  Links* ends_;
  Links* links_;
  const LiveSet& live_;
  bool newest_first_;
};

}  // namespace replaycore
