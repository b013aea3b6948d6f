#include "table/lock_free_sampler.h"

namespace replaycore {
namespace {

constexpr int kFailuresBeforeScan = 16;
constexpr double kLongestSettling = 0.02;  // seconds

}  // namespace

void LockFreeSampler::sample(RowSink& sink, size_t least, size_t most) {
  with_claim(sink, least, most, [&](size_t count) { draw_rows(sink, count); });
}

size_t LockFreeSampler::claim_samples(size_t least, size_t most) {
  for (uint64_t samples = state_.samples.load();;) {
    const size_t count = gate_.available_after(samples, most);
    if (count < least) throw gate_.sample_obstacle(least);
    if (state_.samples.compare_exchange(samples, samples + count)) return count;
  }
}

void LockFreeSampler::refund_samples(size_t count) {
  uint64_t seen = state_.samples.load();
  while (!state_.samples.compare_exchange(seen, seen - std::min<uint64_t>(seen, count))) {
  }
  state_.announce();
}

bool LockFreeSampler::is_tree_abandoned() {
  const uint64_t version = tree_ != nullptr ? tree_->version() : 0;
  if (version % 2 == 0) return false;
  const double now = now_seconds();
  if (unsettled_version_ == version) return now - unsettled_since_ > kLongestSettling;
  unsettled_since_ = now;
  unsettled_version_ = version;
  return false;
}

void LockFreeSampler::draw_rows(RowSink& sink, size_t count) {
  Random random = state_.next_random(arena_);
  Candidate candidates[kStagedRows];
  size_t block = kStagedRows;
  int failures = 0;
  for (const size_t end = sink.rows + count; sink.rows < end;) {
    const size_t table_size = items_.size();
    if (table_size == 0) throw gate_.sample_obstacle(1);
    if (failures == kFailuresBeforePause) throw overtaken();
    const bool by_scan =
        (failures > 0 && failures % kFailuresBeforeScan == 0) || (failures == 0 && is_tree_abandoned());
    const size_t drawn =
        draw_candidates(random, {candidates, std::min(by_scan ? kStagedRows : block, end - sink.rows)},
                        by_scan ? kByScan : kUsually);
    const size_t kept = sink.keep_confirmed(slots_, {candidates, drawn}, 1, table_size);
    // Where items are short-lived, the first of a long block would be gone before it could be confirmed.
    block = kept < drawn ? std::max<size_t>(block / 4, 1) : std::min(block * 2, kStagedRows);
    // A dead end in the tree lets a trickle through, which must not keep the scan from starting.
    const bool progressed = kept > 0 && (by_scan || drawn * 8 >= std::min(block / 2, end - sink.rows));
    failures = progressed ? 0 : failures + 1;
  }
}

size_t LockFreeSampler::draw_candidates(Random& random, std::span<Candidate> candidates, Method method,
                                        bool needs_ranges) const {
  const bool by_scan = method == kByScan;
  SlotId storage[kStagedRows];
  const std::span<SlotId> drawn(storage, candidates.size());
  const bool weighted = method != kEqually && tree_ != nullptr && !tree_->is_all_zero();
  double total = 0;
  if (by_scan) {
    total = draw_by_scan(random, drawn);
  } else if (weighted) {
    total = tree_->total();
    tree_->draw(random, drawn, {slots_.first_slot(), Slots::kSlotBytes});
  } else {
    const LiveSet& live = items_.live();
    const size_t extent = live.extent();
    const size_t members = live.size();
    for (SlotId& slot : drawn) slot = live.draw(random, members, extent);
  }
  const bool by_weight = by_scan ? total > 0 : weighted;
  for (const SlotId slot : drawn) {
    if (slot == kNoSlot) continue;
    slots_.prefetch_slot(slot);
    if (needs_ranges) slots_.prefetch_range(slot);
  }
  const double uniform = 1 / static_cast<double>(std::max<size_t>(items_.size(), 1));
  size_t found = 0;
  for (const SlotId slot : drawn) {
    Candidate& candidate = candidates[found];
    if (slot == kNoSlot || !slots_.read(slot, candidate)) continue;
    candidate.probability = uniform;
    if (by_weight) {
      // A weight is set before its item goes live, so this one is the candidate's own.
      const double weight = tree_->weight_of(slot).load();
      if (weight == 0) continue;
      candidate.probability = weight < total ? weight / total : 1;
    }
    ++found;
  }
  return found;
}

// Trusts nothing that a stopped writer may have left half done. Returns the live items' weight, and
// draws uniformly if that is zero.
double LockFreeSampler::draw_by_scan(Random& random, std::span<SlotId> drawn) const {
  const auto end = static_cast<SlotId>(items_.committed_slots());
  const auto weight_of = [&](SlotId slot, bool weighted) -> double {
    if (!slots_.is_live(slot)) return 0;
    return weighted ? tree_->weight_of(slot).load() : 1;
  };
  const auto sum = [&](bool weighted) {
    double result = 0;
    for (SlotId slot = 0; slot < end; ++slot) result += weight_of(slot, weighted);
    return result;
  };
  const double total = tree_ != nullptr ? sum(true) : 0;
  const double range = total > 0 ? total : sum(false);
  std::vector<std::pair<double, size_t>> targets;
  targets.reserve(drawn.size());
  for (size_t i = 0; i < drawn.size(); ++i) targets.emplace_back(random.fraction() * range, i);
  std::ranges::sort(targets);
  std::ranges::fill(drawn, kNoSlot);
  auto target = targets.begin();
  double passed = 0;
  for (SlotId slot = 0; slot < end && target != targets.end(); ++slot) {
    passed += weight_of(slot, total > 0);
    for (; target != targets.end() && target->first < passed; ++target) drawn[target->second] = slot;
  }
  return total;
}

}  // namespace replaycore
