// A chunk holds consecutive steps of one writer: fixed-size records that grow from its front, and blobs
// (frames and trajectory recipes) that grow from its back. A writer's chunks form a chain.
//
// Its header lies apart from its body, in the ChunkTable. Free stretches of the heap have such headers too.
#pragma once

#include "arena/arena.h"

namespace replaycore {

// Names a header. Zero is none.
using ChunkId = uint32_t;
// A place in the heap, in 42 bits: the number of an extent, and 32 bits of offset in it. Zero is nowhere.
using HeapAddress = uint64_t;

inline constexpr size_t kChunkUnit = 64;
inline constexpr size_t kLargestChunk = size_t{3} << 30;
inline constexpr size_t kMostExtents = Regions::kLastOfSteps;
inline constexpr size_t kLargestExtent = (size_t{4} << 30) - kHugePage;

// Where a body lies and what it is used for, in one word, so that it is never seen torn.
//   2 bits of use | 26 bits of size | 36 bits of address, both in units
class Stretch {
 public:
  enum Use : uint8_t {
    kNone,  // The header describes nothing.
    kChunk,
    kSpare,   // free, and backed by memory
    kVacant,  // free, and whole pages that have no memory
  };

  Stretch() = default;
  // Both must be whole units, inside an extent.
  Stretch(Use use, HeapAddress address, size_t bytes)
      : word_(uint64_t{use} << 62 | bytes / kChunkUnit << 36 | address / kChunkUnit) {}

  Use use() const { return static_cast<Use>(word_ >> 62); }
  HeapAddress address() const { return (word_ & ((uint64_t{1} << 36) - 1)) * kChunkUnit; }
  size_t bytes() const { return (word_ >> 36 & ((1 << 26) - 1)) * kChunkUnit; }
  HeapAddress end() const { return address() + bytes(); }

 private:
  uint64_t word_;
};

struct Chunk {
  static constexpr uint32_t kSaved = 1, kOneEdit = 2;

  Cell<Stretch> stretch;
  Cell<uint64_t> serial;  // names its contents in checkpoints, once they are final
  Cell<uint32_t> stride;  // bytes in each record
  Cell<uint32_t> records;
  Cell<uint32_t> blob_bytes;
  Cell<ChunkId> next;
  Cell<ChunkId> previous;
  Cell<ChunkId> oldest_needed;  // the earliest chunk whose frames these records may use
  Cell<uint32_t> pins;
  Cell<Owner> owner;
  union {
    Cell<ChunkId> left;   // its neighbour in the extent
    Cell<uint32_t> lead;  // in a mapped file: how far into its stretch its body starts
  };
  union {
    Cell<ChunkId> right;
    Cell<ChunkId> values;  // in a mapped file: a chunk whose records are its mutable values, or zero
  };
  union {
    Cell<ChunkId> next_free;
    Cell<uint32_t> marks;  // for a chunk: kSaved if a save has held it, and kOneEdit for each edit
  };
  union {
    Cell<ChunkId> previous_free;
    Cell<uint32_t> records_before;  // for a chunk: in its chain, modulo 2^32
  };

  size_t bytes() const { return stretch.load().bytes(); }
  bool in_use() const { return pins.load() != 0 || owner.load() != 0; }
};
static_assert(sizeof(Chunk) == kCacheLine);

// A chunk's bytes in this process.
struct Body {
  Byte* start = nullptr;
  size_t bytes = 0;

  // Blobs are addressed by their distance from here, which survives a move to a chunk of another size.
  Byte* end() const { return start + bytes; }
};

// The steps of one item start at record `index` of chunk `first`, and all that it reads ends in `last`.
struct ChunkRange {
  ChunkId first = 0;
  uint32_t index = 0;
  ChunkId last = 0;
};

}  // namespace replaycore
