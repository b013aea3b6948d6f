// Reading steps without the lock. A writer may be recycling the chunk at this moment, so every offset and
// length found in it is checked before use, and a method returns false when they make no sense.
//
// Chunk ids need no check: each one ever stored is zero or names a header. But a header may come to describe
// another stretch, so a body is looked up once, and all else is checked against that.
#pragma once

#include <vector>

#include "storage/codecs/small_decoder.h"
#include "storage/edits.h"
#include "storage/read_ahead.h"

namespace replaycore {

// Walks through the records of a chain.
class Cursor {
 public:
  explicit Cursor(const ChunkStore& store) : store_(&store) {}

  bool open(ChunkId chunk, uint32_t index) {
    index_ = index;
    return enter(chunk) && advance(0);
  }
  bool advance(size_t records) {
    for (index_ += records; index_ >= records_;) {
      index_ -= records_;
      if (!enter((*store_)[chunk_].next.load())) return false;
    }
    return true;
  }
  // Moves either way, along links that agree with the chunks' record numbers.
  bool move(int64_t records) {
    const int64_t index = static_cast<int64_t>(index_) + records;
    if (index < 0 || index >= static_cast<int64_t>(records_)) return move_across(index);
    index_ = static_cast<size_t>(index);
    return true;
  }
  RecordRef record() const { return {body_.start + index_ * stride_, chunk_}; }
  // Whether this many more records follow in the same chunk.
  bool is_followed_by(size_t records) const { return records < records_ - index_; }
  bool is_preceded_by(size_t records) const { return records <= index_; }
  uint32_t index() const { return static_cast<uint32_t>(index_); }
  size_t chunk_records() const { return records_; }
  size_t stride() const { return stride_; }
  Body body_of(ChunkId id) const { return id == chunk_ ? body_ : store_->body(id); }

 private:
  bool move_across(int64_t index);
  bool enter(ChunkId id) {
    if (id == 0) return false;
    const Chunk& chunk = (*store_)[id];
    chunk_ = id;
    records_ = chunk.records.load();
    stride_ = chunk.stride.load();
    body_ = store_->body(chunk);
    return records_ * stride_ <= body_.bytes;
  }

  const ChunkStore* store_;
  ChunkId chunk_ = 0;
  Body body_;
  size_t index_ = 0;
  size_t records_ = 0;
  size_t stride_ = 0;
};

// Decodes the values of one field of one item, reusing the frames that each shares with the one before.
class ValueReader {
 public:
  explicit ValueReader(const ChunkStore& store) : store_(store) {}
  // For another thread, so it has nothing of what the first has decoded.
  ValueReader(const ValueReader& other) : store_(other.store_) {}
  ValueReader& operator=(const ValueReader&) = delete;

  // Call before each field of each item.
  void start() {
    previous_.clear();
    anchor_blob_ = nullptr;
    small_.forget();
  }
  // The value as a sample has it. The field must lie inside the record.
  bool read(const Field& field, RecordRef record, Byte* out);
  // The value as it was stored: a quantised one stays as levels.
  bool read_stored(const Field& field, RecordRef record, Byte* out);
  // The size of the blobs that this value does not share with the last one given here.
  size_t new_frame_bytes(const Field& field, RecordRef record);
  // Starts fetching what read() will want: at depth 0 the frames' headers, and at each further depth what the
  // last one led to. Other records' calls should come between those for one.
  static constexpr int kPrefetchDepths = 3;
  void prefetch_frames(const Field& field, RecordRef record, int depth) const;
  // The same for pages on a disk. Depth 0 is the stored value, and each further one must wait for the last.
  static constexpr int kPageDepths = 4;
  void list_pages(const Field& field, RecordRef record, int depth, ReadAhead& pages) const;

 private:
  struct Decoded {
    const Byte* blob;
    const Byte* frame;
    size_t size;
  };

  bool read_frames(const Field& field, RecordRef record, Byte* out);
  // The value has `stacked` frames of this size.
  bool decode(Body body, size_t distance, Byte* frame, size_t size, size_t stacked, size_t patches_allowed);
  // Empty if the frame would lie outside it.
  Body body_of(ChunkId from, FrameRef ref) const;

  const ChunkStore& store_;
  std::vector<Decoded> previous_, current_;
  std::vector<Byte> frames_[2], levels_[2];  // in turn, so that the previous value stays intact
  size_t turn_ = 0;
  const Byte* anchor_blob_ = nullptr;  // the last patch that served as a base, and its frame
  std::vector<Byte> anchor_frame_;
  SmallDecoder small_;
};

}  // namespace replaycore
