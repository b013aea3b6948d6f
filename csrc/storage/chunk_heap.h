// Where chunks' bodies lie. The heap is a list of extents, each tiled by stretches that split and merge:
// chunks, spare memory, and vacant pages. Spare memory in the wrong place goes back to the system and is
// committed again elsewhere, so fragments cost address space but little of max_bytes.
//
// A heap may instead be a checkpoint's files, mapped read-only. Its chunks then lie where the files have
// them, at any address and with no room to spare. It has no free space, and never changes once it is filled.
//
// Threading: at() and body() need no lock. The rest do. Nothing here reads or writes a body.
//
// Invariants:
// 1. The chunks' stretches are the truth, and each changes with one store. Free space is whatever they leave,
//    and rebuild() derives all else from them, whatever state a killed writer left.
// 2. Every stretch ever stored lies inside an extent, which stays mapped. A stale one is safe to read.
// 3. A chunk's pages have memory before it exists. Neighbours are never both spare, or both vacant.
#pragma once

#include "storage/free_lists.h"

namespace replaycore {

class ChunkHeap {
 public:
  explicit ChunkHeap(Arena& arena)
      : arena_(arena), regions_(arena.regions()), table_(arena), header_(arena.carve_committed<Header>()) {}

  const ChunkTable& table() const { return table_; }
  Byte* at(HeapAddress address) const { return regions_.start(address >> 32) + (address & UINT32_MAX); }
  Body body(const Chunk& chunk) const {
    const Stretch stretch = chunk.stretch.load();
    if (is_mapped_) [[unlikely]]
      return {at(address(chunk)),
              size_t{chunk.records.load()} * chunk.stride.load() + chunk.blob_bytes.load()};
    return {at(stretch.address()), stretch.bytes()};
  }
  HeapAddress address(const Chunk& chunk) const {
    return chunk.stretch.load().address() + (is_mapped_ ? chunk.lead.load() : 0);
  }
  bool is_mapped() const { return is_mapped_; }
  bool is_on_disk() const { return is_mapped_ || arena_.has_steps_file(); }

  // Set-up, by one thread, of a heap with no extent: maps files of these sizes, and returns their addresses,
  // which are the same in every process. `open` gives a file's descriptor, which stays the caller's.
  std::vector<HeapAddress> map_files(std::span<const uint64_t> sizes, const std::function<int(size_t)>& open);
  // A chunk that starts there, in one of those files.
  ChunkId add_mapped(const Lock& lock, HeapAddress address, size_t bytes);

  // With the headers.
  uint64_t committed_bytes() const { return header_->committed.load() + table_.committed_bytes(); }
  uint64_t spare_bytes() const { return header_->spare_bytes.load(); }
  uint64_t spare_page_bytes() const { return header_->spare_page_bytes.load(); }
  size_t extent_count() const;

  // A chunk of `wanted` bytes or as few as `least`, both in whole units, or zero. reuse() takes only spare
  // memory, and grow() commits more where max_bytes allows.
  ChunkId reuse(const Lock& lock, size_t least, size_t wanted);
  ChunkId grow(const Lock& lock, size_t least, size_t wanted);
  // These two never fail. cut() frees what follows a chunk's first `bytes`, if it has a header to hand.
  void free(ChunkId id);
  void cut(ChunkId id, size_t bytes);

  // Gives back spare pages if the budget then allows this many more bytes. Returns whether it does.
  bool afford(const Lock& lock, size_t bytes);
  void give_back_spare_pages(const Lock& lock);
  // For a heap that has stopped growing: gives back the vacant pages that came with a huge one.
  void trim_huge_pages(const Lock& lock);
  // Keeps the chunks that `keeps` chooses, and gives back every page that they do not need.
  // `other_bytes` is what the arena has committed besides the heap.
  void rebuild(const Lock& lock, uint64_t other_bytes, const std::function<bool(ChunkId)>& keeps);

 private:
  struct Header {
    Cell<uint64_t> committed;  // chunks and spare memory
    Cell<uint64_t> spare_bytes;
    Cell<uint64_t> spare_page_bytes;  // those of them that are whole pages
    FreeLists spare;
    FreeLists vacant;
  };

  Stretch stretch(ChunkId id) const { return table_[id].stretch.load(); }
  PageRange range_of(Stretch stretch) const;
  bool has_headers(const Lock& lock, size_t count);
  void link(ChunkId left, ChunkId right);
  void list(ChunkId id);
  void unlist(ChunkId id);
  ChunkId split(ChunkId id, size_t bytes, Stretch::Use rest);
  ChunkId merge_and_list(ChunkId id, Stretch::Use use);
  ChunkId carve(ChunkId id, size_t wanted);
  ChunkId add_extent(const Lock& lock, size_t least);
  void vacate(const Lock& lock, ChunkId id);
  ChunkId fill_gap(const Lock& lock, ChunkId left, HeapAddress start, HeapAddress end);

  Arena& arena_;
  const Regions& regions_;
  ChunkTable table_;
  Header* header_;
  bool is_mapped_ = false;
};

}  // namespace replaycore
