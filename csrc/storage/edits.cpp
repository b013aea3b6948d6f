#include "storage/edits.h"

#include "base/random.h"
#include "port/entropy.h"
#include "storage/copy.h"

namespace replaycore {
namespace {

constexpr size_t kLeastUncachedEdit = size_t{8} << 10;

// In two halves, so that tests can stop a thread between them.
template <class Copy>
void copy_edited(Byte* to, const Byte* from, size_t bytes, const Copy& copy) {
  copy(to, from, bytes / 2);
  before_store();
  copy(to + bytes / 2, from + bytes / 2, bytes - bytes / 2);
}

void copy_cached(Byte* to, const Byte* from, size_t bytes) { racy_copy(to, from, bytes); }
void copy_around_cache(Byte* to, const Byte* from, size_t bytes) { copy_mostly_uncached(to, from, bytes); }

}  // namespace

const Byte* Edits::stored(const Field& field, RecordRef record) const {
  if (!store_.heap().is_mapped()) return record.bytes + field.offset;
  const Chunk& chunk = store_[record.chunk];
  const Chunk& values = store_[chunk.values.load()];
  const size_t index = static_cast<size_t>(record.bytes - store_.body(chunk).start) / chunk.stride.load();
  return store_.body(values).start + index * values.stride.load() + field.offset;
}

void Edits::read(const Field& field, RecordRef record, Byte* out) const {
  if (store_.heap().is_mapped()) return racy_copy(out, stored(field, record), field.bytes);
  const uint64_t place = place_of(field, record);
  Cell<uint32_t>& version = version_of(place, field.bytes);
  for (uint32_t seen = version.load();;) {
    const bool is_in_journal = seen % 2 != 0 && state_.target.load() == place;
    copy_edited(out, is_in_journal ? journal() : record.bytes + field.offset, field.bytes, copy_cached);
    if (version.compare_exchange(seen, seen)) return;
  }
}

void Edits::keep_journal(const Lock& /*lock*/, ChunkId journal) {
  state_.journal.store(journal);
  store_[journal].owner.store(kKeptForGood);
}

void Edits::copy_into_place() const {
  const uint64_t place = state_.target.load();
  const size_t bytes = state_.bytes.load();
  copy_edited(store_.body(static_cast<ChunkId>(place >> 32)).start + (place & UINT32_MAX), journal(), bytes,
              bytes >= kLeastUncachedEdit ? copy_around_cache : copy_cached);
  version_of(place, bytes).fetch_add(1);
}

void Edits::write(const Lock& /*lock*/, const Field& field, RecordRef record, const Byte* value) {
  if (field.bytes == 0) return;
  const uint64_t place = place_of(field, record);
  store_[record.chunk].marks.add(Chunk::kOneEdit);
  copy_edited(journal(), value, field.bytes, copy_cached);
  state_.bytes.store(field.bytes);
  state_.target.store(place);
  version_of(place, field.bytes).fetch_add(1);
  copy_into_place();
}

void Edits::repair(const Lock& lock) {
  if (!has_journal(lock)) return;
  keep_journal(lock, state_.journal.load());
  if (version_of(state_.target.load(), state_.bytes.load()).load() % 2 != 0) copy_into_place();
}

// A chunk counts its edits from its load, so each engine needs a series of its own.
uint64_t Edits::serial(const Lock& /*lock*/, const Chunk& chunk, uint64_t chunk_serial) const {
  if (chunk_serial == 0) return 0;
  if (state_.series.load() == 0) state_.series.store(fresh_entropy() | 1);
  return Random(state_.series.load() + chunk_serial, chunk.marks.load() / Chunk::kOneEdit).next() |
         uint64_t{1} << 63;
}

}  // namespace replaycore
