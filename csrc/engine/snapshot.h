// An engine's items at one instant. While it lives the chunks that they read are kept, so their steps can be
// copied out at leisure while writers go on. An engine has one at a time, which one thread at a time uses.
#pragma once

#include "engine/engine.h"
#include "engine/record_split.h"

namespace replaycore {

class Snapshot {
 public:
  // Holds the lock only to copy the index. Throws Blocked while another save is under way.
  explicit Snapshot(Engine& engine, RecordSplit split = {});
  ~Snapshot();
  Snapshot(const Snapshot&) = delete;
  Snapshot& operator=(const Snapshot&) = delete;

  // Call once, before the rest.
  void arrange();
  const std::vector<ChunkEntry>& chunks() const { return entries_; }
  const TableCounters& counters(size_t table) const { return tables_.at(table).counters; }
  const std::vector<EpisodeEntry>& episodes(size_t table) const { return tables_.at(table).episodes; }
  ChunkId id(size_t number) const { return ids_.at(number); }
  size_t item_count(size_t table) const { return tables_.at(table).items.size(); }
  // Writes a table's items from `first` on, as many as `out` takes.
  void copy_items(size_t table, size_t first, std::span<ItemEntry> out) const;
  const RecordSplit& split() const { return split_; }
  // Those of the chunks' mutable pieces, if they have any.
  const std::vector<uint64_t>& edit_serials() const { return edit_serials_; }
  size_t piece_bytes(std::span<const size_t> numbers) const;
  // Where a mapped checkpoint has it.
  HeapAddress piece_address(size_t number) const { return store_.heap().address(chunk_of(number)); }
  // Writes these pieces back to back. With no split a piece is a chunk: its records and then its blobs.
  void copy_pieces(std::span<const size_t> numbers, Byte* out) const;

 private:
  struct Pinned {
    ChunkId id, previous, next, oldest_needed;
    ChunkEntry entry;
    uint32_t number;
    uint64_t edit_serial;
  };

  size_t find(ChunkId id) const;
  const Chunk& chunk_of(size_t piece) const;

  ChunkStore& store_;
  const RecordSplit split_;
  std::vector<uint64_t> edit_serials_;
  const uint64_t created_in_ = fork_identity;
  std::vector<SavedTable> tables_;
  std::vector<Pinned> pinned_;  // by id
  std::vector<ChunkId> ids_;    // by number
  std::vector<ChunkEntry> entries_;
};

}  // namespace replaycore
