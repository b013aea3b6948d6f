// Where a table puts the rows that it draws. A sink belongs to one call or iterator, and so to one thread.
#pragma once

#include <span>

#include "base/error.h"
#include "table/slots.h"

namespace replaycore {

inline constexpr size_t kLargestBatch = size_t{1} << 28;  // rows
inline constexpr size_t kStagedRows = 256;                // at once, so that their cache misses overlap

struct InfoColumns {
  uint64_t* key = nullptr;
  double* probability = nullptr;
  int64_t* table_size = nullptr;
  double* priority = nullptr;
  int32_t* times_sampled = nullptr;
};

// Where a call's rows go.
struct Destination {
  Byte* const* columns;
  InfoColumns info;
  const uint32_t* positions = nullptr;  // see RowSink
};

class RowSink {
 public:
  virtual ~RowSink() = default;

  // Takes at most kStagedRows candidates.
  // Copies the candidates' steps to the rows from `rows` on, over whatever was staged there before. Stops at
  // the first that makes no sense, and returns how many it copied. It may throw only about a candidate that
  // it has confirmed.
  virtual size_t stage(const Slots& slots, std::span<Candidate> candidates) = 0;

  // Whether the item is one that this sink can read now.
  virtual bool takes(const Candidate& /*candidate*/) const { return true; }
  // Whether the candidate at which stage() stopped needed another step, which has gone.
  virtual bool was_overtaken() const { return false; }

  // Stages the candidates and keeps them up to the first that has changed, adding `samples`, 0 or 1, to the
  // count of each. Returns how many it kept.
  size_t keep_confirmed(const Slots& slots, std::span<Candidate> candidates, uint32_t samples,
                        size_t table_size) {
    const size_t staged = stage(slots, candidates);
    // Each confirmation waits for the stores before it, so there are none in between.
    size_t kept = 0;
    while (kept < staged && slots.confirm(candidates[kept], samples)) ++kept;
    accept(candidates.first(kept), table_size);
    if (kept < staged) return kept;
    if (staged < candidates.size() && !was_overtaken() && slots.confirm(candidates[staged], 0)) {
      fail(Fault::kCorrupt, "an item's stored steps are damaged");
    }
    return staged;
  }
  void aim_at(const Destination& destination) {
    info = destination.info;
    positions = destination.positions;
  }
  size_t position(size_t row) const { return positions == nullptr ? row : positions[row]; }

  size_t rows = 0;
  InfoColumns info;
  // For a source of a mix: where its rows go in the output.
  const uint32_t* positions = nullptr;

 private:
  // Keeps the next staged rows.
  void accept(std::span<const Candidate> confirmed, size_t table_size) {
    const size_t first = std::exchange(rows, rows + confirmed.size());
    if (positions == nullptr)
      return write_info(confirmed, table_size, [first](size_t i) { return first + i; });
    write_info(confirmed, table_size, [own = positions + first](size_t i) { return own[i]; });
  }
  // A column at a time, since stores to one line are quickest one after another.
  template <class RowOf>
  void write_info(std::span<const Candidate> confirmed, size_t table_size, RowOf row_of) const {
    const auto write = [&](auto* column, auto value_of) {
      for (size_t i = 0; i < confirmed.size(); ++i) column[row_of(i)] = value_of(confirmed[i]);
    };
    write(info.key, [](const Candidate& each) { return each.key; });
    write(info.probability, [](const Candidate& each) { return each.probability; });
    write(info.table_size, [=](const Candidate& /*each*/) { return static_cast<int64_t>(table_size); });
    write(info.priority, [](const Candidate& each) { return each.priority; });
    write(info.times_sampled, [](const Candidate& each) { return each.times_sampled(); });
  }
};

}  // namespace replaycore
