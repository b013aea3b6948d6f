#include "storage/chunk_heap.h"

#include <cerrno>

namespace replaycore {
namespace {

constexpr size_t kFirstExtent = size_t{256} << 10;
constexpr size_t kLastDoubledExtent = size_t{256} << 20;
constexpr size_t kLargestGrowth = size_t{1} << 20;
constexpr size_t kHeaders = 3;  // that one chunk may take: for an extent, its committed part, and a remainder

size_t whole_pages(size_t bytes) { return round_up(bytes, kPage); }

// The whole pages inside a stretch, as a vacant one.
Stretch pages_inside(Stretch stretch) {
  const HeapAddress start = round_up<HeapAddress>(stretch.address(), kPage);
  const HeapAddress end = stretch.end() / kPage * kPage;
  return {Stretch::kVacant, start, end - std::min(start, end)};
}

}  // namespace

size_t ChunkHeap::extent_count() const {
  size_t count = 0;
  while (count < kMostExtents && regions_.bytes(count + 1) != 0) ++count;
  return count;
}

PageRange ChunkHeap::range_of(Stretch stretch) const {
  return regions_.range(stretch.address() >> 32).part(stretch.address() & UINT32_MAX, stretch.bytes());
}

// Headers are set aside before a change begins, so that it cannot fail halfway. It may change the lists.
bool ChunkHeap::has_headers(const Lock& lock, size_t count) {
  if (table_.unused() < count && afford(lock, kPage) && table_.unused() < count) table_.add_page(lock);
  return table_.unused() >= count;
}

void ChunkHeap::link(ChunkId left, ChunkId right) {
  if (left != 0) table_[left].right.store(right);
  if (right != 0) table_[right].left.store(left);
}

void ChunkHeap::list(ChunkId id) {
  const Stretch listed = stretch(id);
  if (listed.use() == Stretch::kVacant) return header_->vacant.insert(table_, id);
  header_->spare.insert(table_, id);
  header_->spare_bytes.add(listed.bytes());
  if (listed.bytes() >= kPage) header_->spare_page_bytes.add(pages_inside(listed).bytes());
}

void ChunkHeap::unlist(ChunkId id) {
  const Stretch listed = stretch(id);
  if (listed.use() == Stretch::kVacant) return header_->vacant.erase(table_, id);
  header_->spare.erase(table_, id);
  header_->spare_bytes.subtract(listed.bytes());
  if (listed.bytes() >= kPage) header_->spare_page_bytes.subtract(pages_inside(listed).bytes());
}

// Leaves an unlisted stretch its first `bytes`, and returns a new one for the rest.
ChunkId ChunkHeap::split(ChunkId id, size_t bytes, Stretch::Use rest) {
  const Stretch whole = stretch(id);
  const ChunkId second = table_.take();
  table_[id].stretch.store({whole.use(), whole.address(), bytes});
  table_[second].stretch.store({rest, whole.address() + bytes, whole.bytes() - bytes});
  link(second, table_[id].right.load());
  link(id, second);
  return second;
}

// Gives an unlisted stretch this use, and takes in the neighbours that have it too.
ChunkId ChunkHeap::merge_and_list(ChunkId id, Stretch::Use use) {
  HeapAddress start = stretch(id).address();
  HeapAddress end = stretch(id).end();
  if (const ChunkId left = table_[id].left.load(); left != 0 && stretch(left).use() == use) {
    start = stretch(left).address();
    unlist(left);
    link(table_[left].left.load(), id);
    table_.put_back(left);
  }
  if (const ChunkId right = table_[id].right.load(); right != 0 && stretch(right).use() == use) {
    end = stretch(right).end();
    unlist(right);
    link(id, table_[right].right.load());
    table_.put_back(right);
  }
  table_[id].stretch.store({use, start, end - start});
  list(id);
  return id;
}

// Makes a chunk of the front of a spare stretch.
ChunkId ChunkHeap::carve(ChunkId id, size_t wanted) {
  unlist(id);
  // A sliver is not worth a header, unless it can grow into vacant pages.
  const ChunkId right = table_[id].right.load();
  const bool can_grow = right != 0 && stretch(right).use() == Stretch::kVacant;
  if (stretch(id).bytes() >= wanted + (can_grow ? kChunkUnit : kSmallestChunk))
    list(split(id, wanted, Stretch::kSpare));
  table_[id].marks.store(0);
  table_[id].stretch.store({Stretch::kChunk, stretch(id).address(), stretch(id).bytes()});
  return id;
}

ChunkId ChunkHeap::reuse(const Lock& lock, size_t least, size_t wanted) {
  const auto find = [&] {
    const ChunkId roomy = header_->spare.find(table_, wanted);
    return roomy != 0 ? roomy : header_->spare.find(table_, least);
  };
  ChunkId id = find();
  if (id != 0 && table_.unused() < kHeaders && stretch(id).bytes() > wanted)
    id = has_headers(lock, kHeaders) ? find() : 0;
  return id == 0 ? 0 : carve(id, wanted);
}

ChunkId ChunkHeap::grow(const Lock& lock, size_t least, size_t wanted) {
  const size_t needed = whole_pages(least);
  // So much that is spare and yet of no use has been left by chunks of another size.
  if (header_->spare_page_bytes.load() > header_->committed.load() / 8) give_back_spare_pages(lock);
  do {
    if (!has_headers(lock, kHeaders) || !afford(lock, needed)) return 0;
  } while (table_.unused() < kHeaders);
  ChunkId id = header_->vacant.find(table_, needed);
  if (id == 0) id = add_extent(lock, whole_pages(wanted));

  const Stretch vacant = stretch(id);
  const ChunkId left = table_[id].left.load();
  const size_t at_hand = left != 0 && stretch(left).use() == Stretch::kSpare ? stretch(left).bytes() : 0;
  // Small chunks share one trip to the kernel.
  const size_t usual = std::clamp<size_t>(header_->committed.load() / 32, kPage, kLargestGrowth);
  const size_t bytes = std::min<size_t>({whole_pages(std::max(wanted - std::min(wanted, at_hand), usual)),
                                         vacant.bytes(), arena_.budget_left() / kPage * kPage});
  try {
    arena_.commit_steps(range_of(vacant).part(0, bytes));
  } catch (...) {
    arena_.discard_steps(range_of(vacant));  // It may have taken the last of a disk.
    throw;
  }
  header_->committed.add(bytes);
  if (arena_.shared() && !is_on_disk() && table_[id].right.load() == 0) {
    const size_t offset = vacant.address() & UINT32_MAX;
    arena_.complete_huge_pages(regions_.range(vacant.address() >> 32), offset, offset + bytes);
  }
  unlist(id);
  if (bytes < vacant.bytes()) list(split(id, bytes, Stretch::kVacant));
  return carve(merge_and_list(id, Stretch::kSpare), wanted);
}

// Extents double at first, and then add an eighth, so that little address space lies idle under a limit.
ChunkId ChunkHeap::add_extent(const Lock& lock, size_t least) {
  const size_t number = extent_count() + 1;
  size_t total = 0;
  for (size_t extent = 1; extent < number; ++extent) total += regions_.bytes(extent);
  size_t bytes = std::max(std::clamp(total, kFirstExtent, kLastDoubledExtent), total / 8);
  bytes = std::min(std::max(bytes, 8 * least), kLargestExtent);
  if (bytes > kHugePage) bytes = round_up(bytes, kHugePage);
  if (number > kMostExtents) fail(Fault::kMemory, "there can be at most 4 TB of steps");
  for (; !arena_.regions(lock).create(number, bytes); bytes = std::max(bytes / 2, least)) {
    if (bytes > least) continue;
    if (is_on_disk() && errno != ENOMEM) throw Pages::no_room_on_disk(errno);
    fail(Fault::kMemory, "no room to grow beyond ", total,
         " bytes of address space for steps; raise ulimit or set max_bytes");
  }
  const PageRange range = regions_.range(number);
  // The first stays on small pages whatever its size, so that a few steps take little.
  if (arena_.affords_huge_pages() && number > 1 && !is_on_disk()) prefer_huge_pages(range.start, range.bytes);
  const ChunkId id = table_.take();
  table_[id].stretch.store({Stretch::kVacant, HeapAddress{number} << 32, range.bytes});
  link(0, id);
  link(id, 0);
  list(id);
  return id;
}

std::vector<HeapAddress> ChunkHeap::map_files(std::span<const uint64_t> sizes,
                                              const std::function<int(size_t)>& open) {
  is_mapped_ = true;
  // The system can map a file's cached pages by huge pages only if it starts on one.
  const auto room = [](uint64_t bytes) { return round_up<uint64_t>(bytes + 1, kHugePage); };
  for (const uint64_t bytes : sizes) require_sound(bytes < kLargestExtent, "a file that is too large");
  std::vector<HeapAddress> addresses;
  while (addresses.size() < sizes.size()) {
    size_t end = addresses.size();
    uint64_t bytes = 0;
    while (end < sizes.size() && bytes + room(sizes[end]) <= kLargestExtent) bytes += room(sizes[end++]);
    HeapAddress address = HeapAddress{arena_.reserve_own_region(bytes)} << 32;
    for (size_t file = addresses.size(); file < end; address += room(sizes[file++])) {
      if (const int descriptor = open(file); sizes[file] != 0)
        map_file_at(at(address), sizes[file], descriptor);
      addresses.push_back(address);
    }
  }
  return addresses;
}

ChunkId ChunkHeap::add_mapped(const Lock& lock, HeapAddress address, size_t bytes) {
  if (table_.unused() == 0) table_.add_page(lock);
  const ChunkId id = table_.take();
  const size_t lead = address % kChunkUnit;
  table_[id].lead.store(static_cast<uint32_t>(lead));
  table_[id].marks.store(0);
  table_[id].stretch.store({Stretch::kChunk, address - lead, round_up(lead + bytes, kChunkUnit)});
  return id;
}

void ChunkHeap::free(ChunkId id) {
  if (!is_mapped_) merge_and_list(id, Stretch::kSpare);
}

void ChunkHeap::cut(ChunkId id, size_t bytes) {
  if (!is_mapped_ && table_.unused() > 0) merge_and_list(split(id, bytes, Stretch::kSpare), Stretch::kSpare);
}

// Gives back the whole pages of a spare stretch.
void ChunkHeap::vacate(const Lock& lock, ChunkId id) {
  const Stretch spare = stretch(id);
  const Stretch pages = pages_inside(spare);
  if (pages.bytes() == 0) return;
  arena_.uncount(pages.bytes());  // First, since it pays for the headers.
  try {
    if (table_.unused() < 2) table_.add_page(lock);
  } catch (...) {
    arena_.count(pages.bytes());
    throw;
  }
  header_->committed.subtract(pages.bytes());
  unlist(id);
  if (pages.end() < spare.end()) list(split(id, pages.end() - spare.address(), Stretch::kSpare));
  if (pages.address() > spare.address())
    list(std::exchange(id, split(id, pages.address() - spare.address(), Stretch::kSpare)));
  // With its vacant neighbours, to which a racing sampler's reads may have given memory.
  arena_.discard_steps(range_of(stretch(merge_and_list(id, Stretch::kVacant))));
}

bool ChunkHeap::afford(const Lock& lock, size_t bytes) {
  if (arena_.within_budget(bytes)) return true;
  if (arena_.shortfall(bytes) > header_->spare_page_bytes.load()) return false;
  header_->spare.for_each_down_to(table_, kPage, [&](ChunkId id) {
    vacate(lock, id);
    return !arena_.within_budget(bytes);
  });
  return arena_.within_budget(bytes);
}

void ChunkHeap::give_back_spare_pages(const Lock& lock) {
  header_->spare.for_each_down_to(table_, kPage, [&](ChunkId id) {
    vacate(lock, id);
    return header_->spare_page_bytes.load() > 0;
  });
}

void ChunkHeap::trim_huge_pages(const Lock& /*lock*/) {
  if (arena_.shared() || !arena_.affords_huge_pages()) return;
  header_->vacant.for_each_down_to(table_, kPage, [&](ChunkId id) {
    arena_.discard_steps(range_of(stretch(id)));
    return true;
  });
}

// Tiles the space between two chunks, and returns the last stretch. Only its edges share a chunk's pages.
ChunkId ChunkHeap::fill_gap(const Lock& lock, ChunkId left, HeapAddress start, HeapAddress end) {
  const auto append = [&](Stretch::Use use, HeapAddress from, HeapAddress to) {
    if (from == to) return;
    if (table_.unused() == 0) table_.add_page(lock);
    const ChunkId id = table_.take();
    table_[id].stretch.store({use, from, to - from});
    link(std::exchange(left, id), id);
    list(id);
  };
  const Stretch pages = pages_inside({Stretch::kSpare, start, end - start});
  if (pages.bytes() == 0) {
    append(Stretch::kSpare, start, end);
    return left;
  }
  append(Stretch::kSpare, start, pages.address());
  append(Stretch::kVacant, pages.address(), pages.end());
  append(Stretch::kSpare, pages.end(), end);
  arena_.discard_steps(range_of(pages));
  return left;
}

void ChunkHeap::rebuild(const Lock& lock, uint64_t other_bytes, const std::function<bool(ChunkId)>& keeps) {
  if (is_mapped_) return arena_.recount(other_bytes + committed_bytes());
  std::vector<std::pair<HeapAddress, ChunkId>> kept;
  uint64_t chunk_bytes = 0;
  table_.for_each_chunk([&](ChunkId id, Chunk& chunk) {
    if (!keeps(id)) return chunk.stretch.store({});
    kept.emplace_back(chunk.stretch.load().address(), id);
    chunk_bytes += chunk.bytes();
  });
  std::ranges::sort(kept);
  table_.rebuild();
  arena_.recount(other_bytes + table_.committed_bytes() + chunk_bytes);
  header_->spare.clear();
  header_->vacant.clear();
  header_->spare_bytes.store(0);
  header_->spare_page_bytes.store(0);
  auto next = kept.begin();
  for (HeapAddress extent = 1, count = extent_count(); extent <= count; ++extent) {
    const HeapAddress end = (extent << 32) + regions_.bytes(extent);
    HeapAddress tiled = extent << 32;
    ChunkId last = 0;
    for (; next != kept.end() && next->first < end; ++next) {
      link(fill_gap(lock, last, tiled, next->first), next->second);
      last = next->second;
      tiled = stretch(last).end();
    }
    link(fill_gap(lock, last, tiled, end), 0);
  }
  header_->committed.store(chunk_bytes + spare_bytes());
  arena_.count(spare_bytes());
}

}  // namespace replaycore
