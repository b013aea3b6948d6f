// Changes stored values in place, so that no reader ever sees one half written or has to wait for a writer.
//
// The new value goes into a journal, its stripe's version turns odd, it is copied into place, and the version
// turns even. A reader takes whichever copy is whole, and reads again if the version has moved meanwhile.
// Both sides use read-modify-writes on it, which orders the copies as in table/slots.h.
//
// Threading: read() needs no lock. The rest do, so there is one edit at a time, and its record stays live.
//
// Invariants:
// 1. While a version is odd, the journal holds the whole value for `target`, and repair() can finish the
// edit.
// 2. The journal is a chunk that is never freed, and has room for any mutable value.
#pragma once

#include "storage/chunks.h"
#include "storage/field.h"

namespace replaycore {

// A record, and the chunk that it lies in and from which its frames are found.
struct RecordRef {
  const Byte* bytes;
  ChunkId chunk;
};

class Edits {
 public:
  explicit Edits(const ChunkStore& store) : store_(store), state_(store.edit_state()) {}

  void read(const Field& field, RecordRef record, Byte* out) const;
  // Where a mutable value lies: in its record, or apart from it in a mapped checkpoint.
  const Byte* stored(const Field& field, RecordRef record) const;

  bool has_journal(const Lock& /*lock*/) const { return state_.journal.load() != 0; }
  // Takes a chunk that this process has just acquired.
  void keep_journal(const Lock& lock, ChunkId journal);
  void write(const Lock& lock, const Field& field, RecordRef record, const Byte* value);
  // After a death, before any chunk is freed.
  void repair(const Lock& lock);
  // Names a chunk's mutable values as they are now, as its serial does the rest. Zero if it has no serial.
  uint64_t serial(const Lock& lock, const Chunk& chunk, uint64_t chunk_serial) const;

 private:
  uint64_t place_of(const Field& field, RecordRef record) const {
    return uint64_t{record.chunk} << 32 |
           static_cast<uint32_t>(record.bytes + field.offset - store_.body(record.chunk).start);
  }
  // Small values have versions of their own, or a stream of their edits could starve a large one's reader.
  Cell<uint32_t>& version_of(uint64_t place, size_t bytes) const {
    const auto reaches = [bytes](int bits) { return static_cast<size_t>(bytes >> bits != 0); };
    auto& versions = state_.versions[reaches(10) + reaches(14) + reaches(18)];
    return versions[(place * 0x9e3779b97f4a7c15 >> 32) % std::size(versions)];
  }
  Byte* journal() const { return store_.body(state_.journal.load()).start; }
  void copy_into_place() const;

  const ChunkStore& store_;
  EditState& state_;
};

}  // namespace replaycore
