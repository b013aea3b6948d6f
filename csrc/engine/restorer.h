// Fills a new engine from a checkpoint: reserve each table, load or map every piece, load each table, then
// finish(). It believes nothing that it is given. After an error the engine is good only for destroying. Used
// by one thread.
#pragma once

#include <optional>

#include "engine/engine.h"
#include "engine/record_split.h"

namespace replaycore {

class Restorer {
 public:
  struct WindowShape {
    uint32_t stride;
    uint32_t most_steps;
  };

  // A checkpoint does not say what kind its items are. They are windows if a shape is given, or else
  // trajectories.
  Restorer(Engine& engine, std::vector<ChunkEntry> chunks, std::optional<WindowShape> windows,
           RecordSplit split = {});

  // Version 1 does not say how many episodes there are.
  void reserve_table(size_t table, size_t extent, size_t items, std::optional<size_t> episodes);
  void load_piece(size_t number, std::span<const Byte> segment, size_t offset);
  // The same, for a piece of a file that the heap has mapped at `file`.
  void map_piece(size_t number, HeapAddress file, uint64_t file_bytes, uint64_t offset);
  void load_table(size_t table, const TableCounters& counters, std::span<const ItemEntry> items);
  void finish();

 private:
  // Returns the number of the piece's chunk.
  size_t claim(size_t piece, uint64_t file_bytes, uint64_t offset);
  Body body_for(size_t number);
  void link_chunks();
  SavedItem convert(const ItemEntry& entry) const;

  Engine& engine_;
  ChunkStore& store_;
  std::vector<ChunkEntry> entries_;
  std::vector<ChunkId> ids_;
  std::vector<ChunkId> mapped_values_;  // for each chunk, if a mapped checkpoint has any
  std::vector<uint32_t> chain_starts_;
  std::vector<uint64_t> records_before_ = {0};  // each chunk, and the end
  std::optional<WindowShape> windows_;
  RecordSplit split_;
  std::vector<bool> is_loaded_;  // of each piece
  uint64_t overdraft_;
};

}  // namespace replaycore
