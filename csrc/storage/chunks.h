// Who holds each chunk: its writer, the items that read it, and a save.
//
// Threading: a method that takes a Lock needs it held. A chunk's owner fills it without the lock, and
// samplers read it without.
//
// Invariants:
// 1. A chunk is freed when it has no owner and no item pins it. `pins` and the totals are derived from the
//    owners and the tables' live slots, and are rebuilt from them after a death.
// 2. Bytes that an item reads never change or move while it is live.
// 3. While a saver is registered, no chunk that was pinned when it began is freed.
// 4. A chunk gets its serial when its owner lets go, from a random series of the process that sees to that.
//    So a serial names one content, however often the engine is forked, copied or loaded.
#pragma once

#include <optional>

#include "storage/chunk_heap.h"

namespace replaycore {

// Whether to give back only memory that is worth the work of getting it again, or all that can be.
enum class Effort : uint8_t { kCheap, kThorough };

// The owner of a chunk that outlives every process.
inline constexpr Owner kKeptForGood = kMaxOwners + 1;

// See edits.h.
struct EditState {
  Cell<uint32_t> versions[4][16];  // for values of four sizes
  Cell<uint64_t> target;           // a chunk, and an offset in it
  Cell<uint64_t> series;
  Cell<uint32_t> bytes;
  Cell<ChunkId> journal;
};

class ChunkStore {
 public:
  explicit ChunkStore(Arena& arena) : arena_(arena), heap_(arena), header_(arena.carve_committed<Header>()) {}

  // These take any id or address that was ever stored. They throw only if it cannot be mapped.
  Chunk& operator[](ChunkId id) const { return heap_.table()[id]; }
  Body body(ChunkId id) const { return body((*this)[id]); }
  Body body(const Chunk& chunk) const { return heap_.body(chunk); }
  Byte* at(HeapAddress address) const { return heap_.at(address); }
  // Orders the caller's reads of bodies against their reuse: either they all came before, or the caller now
  // sees whatever was stored before a chunk was freed. It does for many reads what Slots::confirm() does.
  void order_reads() const { header_->recycled.fetch_add(0); }
  EditState& edit_state() const { return header_->edits; }
  const ChunkHeap& heap() const { return heap_; }
  ChunkHeap& heap(const Lock& /*lock*/) { return heap_; }
  std::vector<HeapAddress> map_files(std::span<const uint64_t> sizes,
                                     const std::function<int(size_t)>& open) {
    return heap_.map_files(sizes, open);
  }

  // The smallest usual size at or above `bytes`.
  static size_t round_size(size_t bytes);
  // The largest chunk that a writer should ask for, so that idle writers leave most of max_bytes to the rest.
  size_t fair_size() const;
  // An empty chunk of about `wanted` bytes, and at least `least`, that this process owns.
  // Zero if there is none and max_bytes forbids growing.
  ChunkId acquire(const Lock& lock, size_t least, size_t wanted);
  // Makes this process the owner of a chunk that has none, so that its contents may change again.
  void take_over(const Lock& lock, ChunkId id);
  void release(const Lock& lock, ChunkId id);
  // For an owner that cannot get the lock: the next sweep releases the chunk.
  void abandon(ChunkId id);
  // Takes back what was abandoned or fell free during a save. sweep() also looks for dead owners.
  void collect(const Lock& lock) { collect(lock, {}); }
  void sweep(const Lock& lock);
  // Gives back the pages of headers that many small chunks have left.
  void compact_headers(const Lock& lock, Effort effort);
  // Gives back all the memory that no chunk needs.
  void trim(const Lock& lock);

  // What the heap would still take if every item went. The bounds are quick, and the figure takes a walk.
  uint64_t least_held_bytes() const;
  uint64_t most_held_bytes() const;
  uint64_t held_bytes(const Lock& lock) const;

  // For so many items that read these chunks.
  void pin(const Lock& lock, ChunkRange range, uint32_t items = 1) {
    for_each_in(lock, range, [items](ChunkId /*id*/, Chunk& chunk) { chunk.pins.add(items); });
  }
  void unpin(const Lock& lock, ChunkRange range, uint32_t items = 1) {
    for_each_in(lock, range, [this, items](ChunkId id, Chunk& chunk) {
      chunk.pins.subtract(items);
      if (!chunk.in_use()) recycle(id);
    });
  }

  // Whether a living process is saving.
  bool being_saved(const Lock& lock);
  void begin_save(const Lock& lock);
  // Needs no lock. The chunks that fell free meanwhile are collected by the next sweep.
  void end_save();

  // The first and last steps of a repair. The tables pin their items in between. See ChunkHeap::rebuild().
  void forget_pins(const Lock& lock);
  void rebuild(const Lock& lock, uint64_t other_bytes);

  template <class Visit>
  void for_each(const Visit& visit) const {
    heap_.table().for_each_chunk(visit);
  }

 private:
  struct Header {
    Cell<uint64_t> owned_bytes;
    Cell<uint64_t> owned_chunks;
    Cell<uint64_t> acquired_amid_plenty;  // bytes, since there was last no more spare memory than is useful
    Cell<Owner> saver;
    Cell<uint32_t> sweep_wanted;
    Cell<uint32_t> recycled;
    EditState edits;
  };

  template <class Visit>
  void for_each_in(const Lock& /*lock*/, ChunkRange range, const Visit& visit) {
    Chunk* chunk = &heap_.table().mapped(range.first);
    ChunkId id = chunk->oldest_needed.load();
    if (id != range.first) chunk = &heap_.table().mapped(id);
    for (visit(id, *chunk); id != range.last; visit(id, *chunk)) {
      id = chunk->next.load();  // Freeing a chunk leaves this alone.
      chunk = &heap_.table().mapped(id);
    }
  }
  Owner join(const Lock& lock);
  uint64_t next_serial();
  bool is_held_by_save(ChunkId id) const;
  [[gnu::noinline]] void recycle(ChunkId id);
  void give_back_lasting_surplus(const Lock& lock, size_t acquiring);
  void collect(const Lock& lock, const std::vector<Owner>& departed);

  Arena& arena_;
  ChunkHeap heap_;
  Header* header_;
  // Guarded by the lock:
  uint64_t acquired_since_sweep_ = 0;
  uint64_t last_serial_ = 0;
  std::optional<uint64_t> serials_of_;  // the process that drew them
};

}  // namespace replaycore
