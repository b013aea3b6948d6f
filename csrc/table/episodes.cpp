#include "table/episodes.h"

namespace replaycore {
namespace {

constexpr int64_t kSignpostSpacing = 32;
constexpr size_t kSlotsPerSignpost = 8;  // So at most half are in use, and most survive collisions.
constexpr int kSignpostsTried = 64;
constexpr size_t kLeastEntries = 16;

uint32_t signpost_mask_for(size_t slots) {
  return narrow<uint32_t>(std::bit_floor(std::max<size_t>(slots / kSlotsPerSignpost, 1)) - 1);
}

}  // namespace

Episodes::Episodes(Arena& arena, ChunkStore& store, SlotArrays& slot_arrays, const Slots& slots,
                   const LiveSet& items)
    : store_(store),
      slots_(slots),
      items_(items),
      header_(arena.carve_committed<Header>()),
      signposts_(slot_arrays.carve<Cell<SlotId>>(kSlotsPerSignpost)),
      entered_(slot_arrays.carve<Cell<uint32_t>>(kSlotGroup)),
      reweighed_(slot_arrays.carve<Cell<uint32_t>>(kSlotGroup)),
      entry_arrays_(arena, slot_arrays.capacity()),
      entries_(entry_arrays_.carve<Entry>()),
      entries_in_use_(arena, entry_arrays_) {}

// A link is cleared before the entry that it names is reused, and never set again.
std::optional<Episode> Episodes::follow(const Episode& episode, const Cell<uint32_t>& link) const {
  const uint32_t target = link.load();
  if (target == 0) return std::nullopt;
  const std::optional<Episode> other = reread({read(target - 1).name(), target - 1});
  return link.load() == target && has({episode.name(), episode.entry}) ? other : std::nullopt;
}

std::optional<Episode> Episodes::previous(const Episode& episode) const {
  return follow(episode, entries_[episode.entry].previous);
}

std::optional<Episode> Episodes::next(const Episode& episode) const {
  return follow(episode, entries_[episode.entry].next);
}

Cell<SlotId>& Episodes::signpost(uint32_t entry, int64_t position) const {
  return signposts_[Random(entry, static_cast<uint64_t>(position)).next() & header_->signpost_mask.load()];
}

Spot Episodes::spot_near(const Episode& episode, int64_t position) const {
  int64_t posted = round_up(std::max<int64_t>(position, 1), kSignpostSpacing);
  for (int tried = 0; tried < kSignpostsTried && posted + kSignpostSpacing <= episode.last; ++tried) {
    const SlotId slot = signpost(episode.entry, posted).load();
    slots_.prefetch_range(slot);
    Candidate item{};
    if (slots_.read(slot, item) && slots_.episode(slot).load() == episode.entry) {
      const Spot found = spot_in(episode, slot);
      if (found.position == posted && slots_.is_unchanged(item)) return found;
    }
    posted += kSignpostSpacing;
  }
  return spot_in(episode, entries_[episode.entry].last_slot.load());
}

size_t Episodes::least_bytes() const {
  return entry_arrays_.bytes(std::min(kLeastEntries, entry_arrays_.capacity()));
}

size_t Episodes::roomy(size_t entries) const {
  const size_t committed = header_->committed.load();
  if (entries <= committed) return committed;
  return std::min(std::max(entries, committed + std::max(kLeastEntries, committed / 32)),
                  entry_arrays_.capacity());
}

size_t Episodes::missing_bytes(size_t entries) const {
  return entry_arrays_.bytes(roomy(entries)) - committed_bytes();
}

bool Episodes::commit_entries(const Lock& lock, size_t entries) {
  const size_t target = roomy(entries);
  if (target == header_->committed.load()) return true;
  if (!store_.heap(lock).afford(lock, missing_bytes(entries)) ||
      !entry_arrays_.grow(header_->committed.load(), target))
    return false;
  header_->committed.store(narrow<uint32_t>(target));
  return true;
}

void Episodes::shrink(const Lock& /*lock*/, Effort effort) {
  const size_t committed = header_->committed.load();
  const size_t worthwhile = effort == Effort::kThorough ? committed : committed / 2;
  const size_t least = size() == 0 && effort == Effort::kThorough ? 0 : kLeastEntries;
  if (std::max(size(), least) >= worthwhile) return;
  const size_t extent = entries_in_use_.occupied_extent();
  if (extent >= worthwhile) return;
  const size_t target = std::max(extent, least);
  entries_in_use_.extend_to(extent);
  header_->committed.store(narrow<uint32_t>(target));
  entry_arrays_.shrink(committed, target);
}

void Episodes::resize(const Lock& /*lock*/, size_t slots) {
  if (signpost_mask_for(slots) != header_->signpost_mask.load()) post_all(slots);
}

void Episodes::post_all(size_t slots) {
  header_->signpost_mask.store(signpost_mask_for(slots));
  for (SlotId slot = 0; slot < items_.extent(); ++slot) {
    if (!items_.contains(slot)) continue;
    const Spot found = spot(slot);
    if (found.position % kSignpostSpacing == 0 && found.position > 0)
      signpost(found.episode.entry, found.position).store(slot);
  }
}

void Episodes::begin(const Lock& /*lock*/, Lineage& lineage, bool lacks_final_obs) {
  lineage = {.id = header_->begun.load(),
             .steps_before = lineage.steps_before + lineage.items,
             .current = {},
             .previous = lineage.current,
             .lacks_final_obs = lacks_final_obs};
  header_->begun.add(1);
}

void Episodes::create(const Lock& /*lock*/, Lineage& lineage, ChunkRange range) {
  const uint32_t number = entries_in_use_.lowest_free();
  const uint64_t life = (lineage.current.name + 1) % (1 << Episode::kLifeBits);
  lineage.current = {(lineage.id + 1) << Episode::kLifeBits | life, number};
  const auto position = static_cast<uint32_t>(lineage.items);
  Entry& entry = entries_[number];
  entry.first.store(static_cast<int64_t>(lineage.items));
  entry.last.store(position);
  entry.end.store(position);
  entry.steps_before.store(lineage.steps_before);
  entry.origin.store(record_number(range) - position);
  entry.previous.store(lineage.items == 0 && has(lineage.previous) ? lineage.previous.entry + 1 : 0);
  entry.next.store(0);
  entry.identity.store(lineage.current.name << Episode::kFlagBits |
                       (lineage.lacks_final_obs ? Episode::kLacksFinalObs : 0));
  entries_in_use_.insert(number);
}

// The first item links its episode to the one before, and later ones leave a signpost.
void Episodes::post(uint32_t entry, uint64_t position, SlotId slot) {
  if (position > 0) {
    signpost(entry, static_cast<int64_t>(position)).store(slot);
  } else if (const uint32_t previous = entries_[entry].previous.load(); previous != 0) {
    entries_[previous - 1].next.store(entry + 1);
  }
}

void Episodes::add(const Lock& /*lock*/, Lineage& lineage, SlotId slot, uint32_t steps) {
  const uint32_t number = lineage.current.entry;
  const uint64_t position = lineage.items++;
  Entry& entry = entries_[number];
  entry.last_slot.store(slot);
  entry.end.store(static_cast<uint32_t>(position + steps));
  entry.last.store(static_cast<uint32_t>(position));
  if (position % kSignpostSpacing == 0) post(number, position, slot);
  const uint32_t generation = slots_.generation(slot);
  entered_[slot / kSlotGroup].store(generation);
  header_->newest.store(generation);
}

void Episodes::close(const Lock& /*lock*/, const Lineage& lineage, Ending ending) {
  if (!has(lineage.current)) return;
  Cell<uint64_t>& identity = entries_[lineage.current.entry].identity;
  identity.store(identity.load() | static_cast<uint64_t>(ending));
  header_->changes.add(1);
}

void Episodes::release(const Lock& /*lock*/, uint32_t entry) {
  if (const uint32_t next = entries_[entry].next.load(); next != 0) entries_[next - 1].previous.store(0);
  entries_[entry].identity.store(0);
  entries_in_use_.erase(entry);
}

void Episodes::note_reweighed(const Lock& /*lock*/, std::span<const SlotId> slots) {
  header_->reweighings.add(1);
  const uint32_t stamp = header_->reweighings.load();
  for (const SlotId slot : slots) {
    if (slot != kNoSlot) reweighed_[slot / kSlotGroup].store(stamp);
  }
}

void Episodes::save(const Lock& /*lock*/, SlotId slot, std::vector<EpisodeEntry>& saved) const {
  const Spot found = spot(slot);
  const Episode& episode = found.episode;
  if (found.position != episode.first) return;
  const std::optional<Episode> before = previous(episode);
  saved.push_back({episode.id(), before ? before->id() : kNoEpisode, static_cast<uint64_t>(episode.first),
                   steps_before(episode), static_cast<uint32_t>(episode.ending()),
                   static_cast<uint32_t>(episode.lacks_final_obs())});
}

// Works on a copy, and stores only final values, since samplers are reading the entries meanwhile.
void Episodes::repair(const Lock& /*lock*/, size_t slots) {
  struct Extent {
    int64_t first = INT64_MAX, last = -1, end = 0;
    SlotId last_slot = 0;
  };
  const uint32_t committed = header_->committed.load();
  std::vector<Extent> extents(committed);
  uint32_t newest = header_->newest.load();
  for (SlotId slot = 0; slot < items_.extent(); ++slot) {
    Candidate item{};
    if (!slots_.read(slot, item)) continue;
    const Spot found = spot(slot);
    Extent& extent = extents[found.episode.entry];
    extent.first = std::min(extent.first, found.position);
    if (found.position > extent.last)
      extent = {extent.first, found.position, found.position + item.summary.steps(), slot};
    if (item.generation() != slots_.newest_generation()) continue;
    newest = item.generation();
    entered_[slot / kSlotGroup].store(newest);
  }
  const auto is_live = [&](uint32_t entry) { return entry < committed && extents[entry].last >= 0; };
  for (uint32_t number = 0; number < committed; ++number) {
    if (!is_live(number)) continue;
    Entry& entry = entries_[number];
    entry.last_slot.store(extents[number].last_slot);
    entry.end.store(static_cast<uint32_t>(extents[number].end));
    entry.last.store(static_cast<uint32_t>(extents[number].last));
    entry.first.store(extents[number].first);
    const uint32_t previous = entry.previous.load();
    if (previous == 0) continue;
    if (is_live(previous - 1)) {
      entries_[previous - 1].next.store(number + 1);
    } else {
      entry.previous.store(0);
    }
  }
  for (uint32_t number = 0; number < committed; ++number) {
    if (!is_live(number) && entries_[number].identity.load() != 0) entries_[number].identity.store(0);
  }
  entries_in_use_.extend_to(committed);
  entries_in_use_.rebuild(is_live);
  entries_in_use_.extend_to(entries_in_use_.occupied_extent());
  entry_arrays_.discard_from(committed);
  post_all(slots);
  header_->reweighings.add(1);
  for (size_t group = 0; group * kSlotGroup < items_.extent(); ++group)
    reweighed_[group].store(header_->reweighings.load());
  header_->newest.store(newest);
  header_->changes.add(1);
}

}  // namespace replaycore
