// Gathers a ReplayBuffer's items into output arrays: n-step transitions, or padded sequences.
#pragma once

#include "table/sink.h"
#include "transitions/gather.h"
#include "transitions/layout.h"
#include "transitions/n_step_return.h"

namespace replaycore {

// How far one call looks ahead. It takes no more steps than an item has.
struct Horizon {
  uint32_t steps;
  double gamma;
};

class TransitionSink final : public RowSink {
 public:
  // `columns` has an array for each of the layout's columns. A null one is left out.
  TransitionSink(const ChunkStore& store, const TransitionLayout& layout, Byte* const* columns,
                 Horizon horizon);
  TransitionSink(const ChunkStore& store, const TransitionLayout& layout, Byte* const* columns)
      : TransitionSink(store, layout, columns, {layout.windows.length, layout.windows.gamma}) {}

  size_t stage(const Slots& slots, std::span<Candidate> candidates) override;

 private:
  [[gnu::noinline]] void read_ahead(const Slots& slots, std::span<const Candidate> candidates);
  size_t stage_transitions(const Slots& slots, std::span<const Candidate> candidates);
  inline bool locate(const Slots& slots, const Candidate& candidate, size_t row, RecordRef* taps);
  [[gnu::noinline]] bool locate_by_walking(const Slots& slots, const Candidate& candidate, size_t row,
                                           RecordRef* taps);
  bool walk(const Slots& slots, const Candidate& candidate);
  void put_return(const NStepReturn& total, size_t row);
  void put_reward_by_element(size_t row);
  [[gnu::noinline]] void prefetch_frames(const Slots& slots, std::span<const Candidate> candidates,
                                         size_t row) const;
  // Leaves the row's taps in `records_`, and writes all that is not a field.
  bool locate_sequence(const Slots& slots, const Candidate& candidate, size_t row);
  size_t stage_sequences(const Slots& slots, std::span<const Candidate> candidates);
  size_t bytes_to_fetch() const;
  const Byte* fetch_records(const Slots& slots, const Candidate& candidate, size_t bytes) const;
  [[gnu::noinline]] size_t stage_with_threads(const Slots& slots, std::span<const Candidate> candidates);
  size_t row_taps() const { return layout_.windows.sequences ? size_t{layout_.windows.length} + 1 : 2; }
  size_t steps_of(const Candidate& candidate) const {
    return std::min(candidate.summary.steps(), horizon_.steps);
  }
  // Reading it is a cache miss, which most layouts can do without.
  ChunkId chunk_of(const Slots& slots, const Candidate& candidate) const {
    return layout_.needs_chunks ? slots.range(candidate.slot).first : 0;
  }

  Byte* column(TransitionLayout::Column which) const { return outcomes_[which]; }
  template <class T>
  void put(TransitionLayout::Column which, size_t at, T value) {
    if (column(which) != nullptr) std::memcpy(column(which) + at * sizeof value, &value, sizeof value);
  }

  const ChunkStore& store_;
  const TransitionLayout& layout_;
  Byte* const* outcomes_;
  const Horizon horizon_;
  Gather gather_;
  std::vector<RecordRef> records_;  // of one item, and the one after
  std::vector<float> rewards_;
};

}  // namespace replaycore
