#include "storage/read_ahead.h"

#include "port/paging.h"

namespace replaycore {

bool ReadAhead::went_to_disk(const ChunkStore& store, HeapAddress probe) {
  constexpr int kQuietBlocks = 4;  // of rows, after which the pages count as being there
  constinit thread_local uint64_t known_reads = 0;
  constinit thread_local int blocks_left = 0;
  if (blocks_left == 0 && probe != 0) {
    const volatile Byte touched [[maybe_unused]] = racy_load<Byte>(store.at(probe));
  }
  const uint64_t reads = disk_reads();
  blocks_left = std::exchange(known_reads, reads) != reads ? kQuietBlocks : std::max(blocks_left - 1, 0);
  return blocks_left > 0;
}

void ReadAhead::add(const Byte* start, size_t bytes) {
  const Byte* end = start + bytes;
  if (!ranges_.empty() && start <= ranges_.back().second + kPage && ranges_.back().first <= end + kPage) {
    ranges_.back() = {std::min(ranges_.back().first, start), std::max(ranges_.back().second, end)};
  } else if (bytes != 0) {
    ranges_.emplace_back(start, end);
  }
}

void ReadAhead::request() {
  std::ranges::sort(ranges_);
  for (auto range = ranges_.begin(); range != ranges_.end();) {
    auto [start, end] = *range;
    for (; range != ranges_.end() && range->first <= end + kPage; ++range) end = std::max(end, range->second);
    request_pages(start, static_cast<size_t>(end - start));
  }
  ranges_.clear();
}

}  // namespace replaycore
