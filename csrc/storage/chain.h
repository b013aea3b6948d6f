// One writer's chain of chunks: where its next record or blob goes, and which chunks it still holds.
// Used by one thread at a time, without the lock except where a method takes one.
//
// Chunks are numbered along the chain. Those after the current one are spares, reserved or left by a rewind.
#pragma once

#include <deque>
#include <span>

#include "storage/chunks.h"

namespace replaycore {

// Hands out chunks, making room if it must.
class ChunkSupplier {
 public:
  virtual ~ChunkSupplier() = default;
  virtual Arena& arena() = 0;
  virtual ChunkStore& store() = 0;
  // The sizes are those of its body. Takes the lock. Throws Blocked or Error.
  virtual ChunkId acquire_chunk(size_t least, size_t wanted) = 0;
};

struct Record {
  Byte* bytes = nullptr;
  uint64_t chunk_number = 0;
  ChunkId chunk = 0;
  uint32_t index = 0;
};

struct Blob {
  uint64_t chunk_number = 0;
  uint32_t distance = 0;  // from the chunk's end; zero is no blob
};

class Chain {
 public:
  // How far the chain is filled.
  struct Mark {
    uint64_t chunk_number = 0;  // zero before the first chunk
    uint32_t records = 0;
    uint32_t blob_bytes = 0;
  };

  explicit Chain(ChunkSupplier& supplier) : store_(supplier.store()), supplier_(supplier) {}
  ~Chain();
  Chain(const Chain&) = delete;
  Chain& operator=(const Chain&) = delete;

  ChunkId current() const { return current_; }
  const Chunk* header() const { return chunk_; }
  uint64_t number() const { return mark_.chunk_number; }
  Byte* end() const { return body_.end(); }
  // Of the chunks that it has ever filled, and of those that it holds.
  uint64_t filled_bytes() const { return released_bytes_ + held_bytes_; }
  uint64_t held_bytes() const { return held_bytes_; }

  bool has_stride(uint32_t stride) const { return stride == stride_; }
  bool fits_record(uint32_t stride) const { return has_stride(stride) && fits_blob(stride); }
  bool fits_blob(size_t bytes) const { return bytes <= room_ && current_ != 0; }
  // Moves on to an empty chunk, whose records may use frames from chunk number `oldest_needed` on.
  void advance(uint32_t stride, size_t least, size_t wanted, uint64_t oldest_needed);

  // Makes a new chain carry on from the end of a loaded one, holding all that `oldest` and later records
  // need. False, with nothing changed, if one of those chunks has an owner or no item, or makes no sense.
  bool adopt(const Lock& lock, ChunkId oldest);
  // For a chunk that it holds.
  Record record_at(ChunkId chunk, uint32_t index) const;

  // How many steps of this size the current chunk and the spares can take.
  size_t room_for(uint32_t stride, size_t step_bytes) const;
  void add_spare(ChunkId id);

  // These two need room. A save copies all that a chunk counts, so its counts cover only what has been
  // written: call count_record() once the record has none of the chunk's old bytes left.
  Record add_record() {
    room_ -= stride_;
    const uint32_t index = mark_.records++;
    return {body_.start + size_t{index} * stride_, number(), current_, index};
  }
  // How many more fit in the current chunk, up to `most`.
  size_t room_for_records(size_t most) const { return most * stride_ <= room_ ? most : room_ / stride_; }
  void skip_records(size_t count) {
    room_ -= count * stride_;
    mark_.records += static_cast<uint32_t>(count);
  }
  void add_blob(std::span<const Byte> head, std::span<const Byte> rest) {
    const size_t bytes = head.size() + rest.size();
    mark_.blob_bytes = narrow<uint32_t>(mark_.blob_bytes + bytes);
    room_ -= bytes;
    Byte* out = end() - mark_.blob_bytes;
    racy_copy(out, head.data(), head.size());
    if (!rest.empty()) racy_copy(out + head.size(), rest.data(), rest.size());
    chunk_->blob_bytes.store(mark_.blob_bytes);
  }
  void count_record(const Record& record) {
    (record.chunk == current_ ? *chunk_ : store_[record.chunk]).records.store(record.index + 1);
  }
  Blob last_blob() const { return {number(), mark_.blob_bytes}; }

  Mark mark() const { return mark_; }
  // Forgets what was added since `mark`. No item may read it.
  void rewind(Mark mark);
  bool is_current(Blob blob) const {
    return blob.distance != 0 && blob.chunk_number == number() && blob.distance <= mark_.blob_bytes;
  }

  // Lets go of the chunks that neither `oldest` nor a later record needs.
  void release_before(const Lock& lock, ChunkId oldest);
  void release_spares(const Lock& lock);
  bool holds_before(ChunkId oldest) const {
    if (held_bytes_ == body_.bytes && current_ != 0) return false;  // It holds no other.
    return held_.front() != store_[oldest].oldest_needed.load() || has_spares();
  }

 private:
  bool has_spares() const { return !held_.empty() && held_.back() != current_; }
  void enter(Mark mark);

  // What every step uses comes first, in few cache lines.
  Mark mark_;
  ChunkId current_ = 0;
  uint32_t stride_ = 0;
  Chunk* chunk_ = nullptr;
  size_t room_ = 0;
  Body body_;
  uint64_t held_bytes_ = 0;
  ChunkStore& store_;
  ChunkSupplier& supplier_;
  const uint64_t created_in_ = fork_identity;
  std::deque<ChunkId> held_;
  uint64_t first_held_ = 1;
  uint64_t released_bytes_ = 0;
};

}  // namespace replaycore
