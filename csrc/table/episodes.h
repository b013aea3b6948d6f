// The episodes of a buffer in which every step is an item and the oldest goes first. An episode's records are
// consecutive in one chain, so its ends and a signpost every few steps find any of them without a long walk.
//
// Threading: a method that takes a Lock needs it held. The const ones need none, and give garbage about an
// episode that is being evicted, which is bounded but must not be believed until it is confirmed.
//
// Invariants:
// 1. A stream's items leave in the order of their steps. So a confirmed item vouches for its episode's entry
//    and for all that follows it in its stream. Anything earlier needs still_has().
// 2. An entry lives as long as one of its items. Its `first` passes a step, or its name goes, before the
//    step's chunks are let go.
// 3. An episode's `end` is final before it is marked as closed, and links join only episodes that have items.
// 4. The live slots and their entry numbers are the truth, with each entry's name, origin and links. repair()
//    derives the rest.
// 5. A signpost is a hint, which the slot that it names must bear out.
#pragma once

#include <optional>

#include "table/runs.h"
#include "table/slots.h"

namespace replaycore {

// Slots that share a stamp.
inline constexpr size_t kSlotGroup = 64;

// One reading of an entry. Positions count an episode's observations from 0.
struct Episode {
  static constexpr uint64_t kLacksFinalObs = 4;
  static constexpr int kFlagBits = 3;
  static constexpr int kLifeBits = 8;  // An open episode gets a new entry if all of its items were evicted.

  uint64_t name() const { return identity >> kFlagBits; }
  uint64_t id() const { return (name() >> kLifeBits) - 1; }
  Ending ending() const { return static_cast<Ending>(identity & 3); }
  bool is_closed() const { return ending() != Ending::kOpen; }
  bool lacks_final_obs() const { return (identity & kLacksFinalObs) != 0; }
  int64_t last_obs() const { return lacks_final_obs() ? end - 1 : end; }
  int64_t positions() const { return last_obs() + 1; }
  int64_t position_of(uint32_t record_number) const {
    return first + (record_number - origin - static_cast<uint32_t>(first));
  }

  uint64_t identity;
  int64_t first;  // the oldest step that it still has
  int64_t last;   // the newest that is an item
  int64_t end;    // the position after the newest step
  uint32_t origin;
  uint32_t entry;
};

// An item's place among the episodes, and among the chunks.
struct Spot {
  Episode episode;
  int64_t position;
  ChunkId chunk;
  uint32_t index;
};

// A checkpoint's row for an episode, as docs/checkpoint-format.md describes it.
struct EpisodeEntry {
  uint64_t id;
  uint64_t previous_id;
  uint64_t first;
  uint64_t steps_before;
  uint32_t ending;
  uint32_t lacks_final_obs;
};
static_assert(sizeof(EpisodeEntry) == 40);

class Episodes {
 public:
  static constexpr size_t kEntryBytes = 48;
  // Bounds on what episodes add to a table's index, for each slot.
  static constexpr size_t kMostBytesPerSlot = kEntryBytes + 6;
  static constexpr uint64_t kMostIds = uint64_t{1} << 52;

  Episodes(Arena& arena, ChunkStore& store, SlotArrays& slot_arrays, const Slots& slots,
           const LiveSet& items);

  // Every live entry is below this.
  uint32_t extent() const { return static_cast<uint32_t>(entries_in_use_.extent()); }
  // Its name is zero if the entry is free.
  Episode read(uint32_t entry) const {
    const Entry& stored = entries_[entry];
    const uint64_t identity = stored.identity.load();
    const int64_t first = stored.first.load();
    const auto from_first = [first](uint32_t low) { return first + (low - static_cast<uint32_t>(first)); };
    const int64_t last = from_first(stored.last.load());
    return {identity, first, last, from_first(stored.end.load()), stored.origin.load(), entry};
  }
  bool has(EpisodeRef episode) const {
    return episode.name != 0 && entries_[episode.entry].identity.load() >> Episode::kFlagBits == episode.name;
  }
  // A reading that is all about this episode, unless it has gone.
  std::optional<Episode> reread(EpisodeRef known) const {
    const Episode episode = read(known.entry);
    const bool is_whole = episode.name() == known.name && has(known) && episode.end > episode.first;
    return is_whole ? std::optional(episode) : std::nullopt;
  }
  uint64_t steps_before(const Episode& episode) const { return entries_[episode.entry].steps_before.load(); }
  // The episode before or after it in its stream. Nothing if that has no item, or this one no longer has.
  std::optional<Episode> previous(const Episode& episode) const;
  std::optional<Episode> next(const Episode& episode) const;
  // Call ChunkStore::order_reads() between reading its records and this.
  bool still_has(EpisodeRef episode, int64_t position) const {
    return entries_[episode.entry].first.load() <= position && has(episode);
  }

  // For many slots, fetch all their ranges, then call this for all, so that their cache misses overlap.
  void prefetch_spot(SlotId slot) const {
    prefetch(entries_ + slots_.episode(slot).load());
    if (const ChunkId chunk = slots_.range(slot).first; chunk != 0) prefetch(&store_[chunk]);
  }
  void prefetch_entry(uint32_t entry) const {
    prefetch_near(entries_ + entry);
    prefetch_near(&entries_[entry].next);
  }
  Spot spot(SlotId slot) const { return spot_in(read(slots_.episode(slot).load()), slot); }
  // An item of the episode at or soon after `position`, or else its last, which may be a little before.
  Spot spot_near(const Episode& episode, int64_t position) const;

  // It rises whenever an item has come or an episode has ended.
  uint64_t changes() const { return header_->changes.load(); }
  // The generation of the newest item that is wholly entered.
  uint32_t newest() const { return header_->newest.load(); }
  // For each group of slots, a stamp that changes after an item has entered it, and then is that item's
  // generation. And one that changes after one of its priorities has.
  const Cell<uint32_t>* entered() const { return entered_; }
  const Cell<uint32_t>* reweighed() const { return reweighed_; }
  uint64_t begun() const { return header_->begun.load(); }

  size_t committed_bytes() const { return entry_arrays_.bytes(header_->committed.load()); }
  size_t least_bytes() const;
  size_t size() const { return entries_in_use_.size(); }
  // What grow() would commit, to have this many entries. It returns false if max_bytes forbids that.
  size_t missing_bytes(size_t entries) const;
  bool grow(const Lock& lock, size_t entries) {
    return entries <= header_->committed.load() || commit_entries(lock, entries);
  }
  void shrink(const Lock& lock, Effort effort);
  // Call when the table has grown to `slots`, or before it shrinks to that.
  void resize(const Lock& lock, size_t slots);

  void begin(const Lock& lock, Lineage& lineage, bool lacks_final_obs);
  // For an item that has just gone live. Needs an entry to spare.
  void add(const Lock& lock, Lineage& lineage, SlotId slot, uint32_t steps);
  // Call after adding some.
  void note_change(const Lock& /*lock*/) { header_->changes.add(1); }
  void close(const Lock& lock, const Lineage& lineage, Ending ending);
  // For an item that has just died, before its chunks are unpinned.
  void remove(const Lock& lock, SlotId slot) {
    Entry& entry = entries_[slots_.episode(slot).load()];
    if (entry.last_slot.load() == slot) return release(lock, slots_.episode(slot).load());
    entry.first.add(1);
  }
  void note_reweighed(const Lock& lock, std::span<const SlotId> slots);
  // Returns the entry for the items that are about to go live, whose slots must first be given it. It lasts
  // for as long as they keep coming.
  uint32_t enter(const Lock& lock, Lineage& lineage, ChunkRange first) {
    if (!has(lineage.current)) create(lock, lineage, first);
    return lineage.current.entry;
  }
  // Appends the item's episode if this is its oldest.
  void save(const Lock& lock, SlotId slot, std::vector<EpisodeEntry>& saved) const;
  void set_begun(const Lock& /*lock*/, uint64_t count) { header_->begun.store(count); }
  void repair(const Lock& lock, size_t slots);

 private:
  struct Header {
    Cell<uint64_t> begun;
    Cell<uint64_t> changes;
    Cell<uint32_t> newest;
    Cell<uint32_t> reweighings;
    Cell<uint32_t> committed;  // entries that have memory
    Cell<uint32_t> signpost_mask;
  };
  struct Entry {
    Cell<uint64_t> identity;
    Cell<int64_t> first;
    Cell<uint64_t> steps_before;  // in its stream
    Cell<uint32_t> last;          // These two are the low bits of positions.
    Cell<uint32_t> end;
    Cell<uint32_t> origin;  // the number in its chain of position 0's record
    Cell<SlotId> last_slot;
    Cell<uint32_t> previous;  // These two hold an entry plus one, or zero.
    Cell<uint32_t> next;
  };
  static_assert(sizeof(Entry) == kEntryBytes);

  uint32_t record_number(ChunkRange range) const {
    return store_[range.first].records_before.load() + range.index;
  }
  Spot spot_in(const Episode& episode, SlotId slot) const {
    const ChunkRange range = slots_.range(slot);
    if (range.first == 0) return {episode, episode.first, 0, 0};  // Its page was given back.
    return {episode, episode.position_of(record_number(range)), range.first, range.index};
  }
  std::optional<Episode> follow(const Episode& episode, const Cell<uint32_t>& link) const;
  Cell<SlotId>& signpost(uint32_t entry, int64_t position) const;
  [[gnu::noinline]] void post(uint32_t entry, uint64_t position, SlotId slot);
  size_t roomy(size_t entries) const;
  bool commit_entries(const Lock& lock, size_t entries);
  [[gnu::noinline]] void create(const Lock& lock, Lineage& lineage, ChunkRange range);
  [[gnu::noinline]] void release(const Lock& lock, uint32_t entry);
  void post_all(size_t slots);

  ChunkStore& store_;
  const Slots& slots_;
  const LiveSet& items_;
  Header* header_;
  Cell<SlotId>* signposts_;
  Cell<uint32_t>* entered_;
  Cell<uint32_t>* reweighed_;
  SlotArrays entry_arrays_;
  Entry* entries_;
  LiveSet entries_in_use_;
};

}  // namespace replaycore
