// How large a writer's chunks should be. Large ones cost fewer trips to the lock and fewer raw frames. But
// each writer has one part-filled, and where items leave out of order one survivor keeps a whole chunk.
#pragma once

#include "storage/step_log.h"

namespace replaycore {

struct ChunkDemand {
  size_t stored_steps;  // roughly, when the tables are full
  size_t item_steps;
  size_t writers;
  uint64_t max_bytes;
  bool departs_in_order;
  bool is_compressed;
};

inline ChunkPlan plan_chunks(const ChunkDemand& demand) {
  constexpr size_t kUsualSteps = 64;
  constexpr size_t kEfficientSteps = 16;
  constexpr size_t kLeastBytes = size_t{32} << 10;
  constexpr size_t kMostBytes = size_t{8} << 20;

  // Shifts, since this runs with every step.
  const auto per_writer = [&](size_t amount) { return amount >> std::bit_width(demand.writers / 2); };
  const size_t most_bytes =
      demand.max_bytes == 0 ? kMostBytes : std::min(kMostBytes, per_writer(demand.max_bytes / 64));
  if (!demand.departs_in_order) return {demand.item_steps, 0, demand.item_steps, most_bytes, true};
  const size_t steps = per_writer(demand.stored_steps);
  // Moving to the next chunk costs several steps' time, so short ones are worth a larger share.
  const size_t share = std::max<size_t>(
      demand.is_compressed ? steps / 128 : std::max(steps / 32, std::min(steps / 16, kEfficientSteps)), 2);
  return {std::max(std::min(share, kUsualSteps), demand.item_steps / 8), kLeastBytes, share, most_bytes,
          true};
}

}  // namespace replaycore
