// One writer's steps: a record for each, with the frames that it refers to. Used by one thread at a time.
//
// A method that needs a new chunk may throw Blocked or Error. The caller then rewinds to its last mark.
#pragma once

#include <span>

#include "storage/codecs/frame_encoder.h"
#include "storage/reader.h"

namespace replaycore {

// What a writer would like each chunk to hold. A chunk always has room for one step.
struct ChunkPlan {
  size_t steps = 1;
  size_t least_bytes = 0;  // small steps are cheaper in chunks of this size,
  size_t most_steps = 1;   // as long as that takes no more steps than this
  size_t most_bytes = 0;
  bool starts_small = false;  // and grows with what the writer has written, in case it soon ends
};

// The chunks that a log lacks for some more records. Compressed frames count as nothing.
struct Shortage {
  size_t steps = 0;
  size_t step_bytes = 0;
  size_t least_bytes = 0;  // of a chunk that is of any use
  size_t chunk_steps = 1;

  size_t chunks() const { return (steps + chunk_steps - 1) / chunk_steps; }
  size_t chunk_bytes() const { return std::max(least_bytes, std::min(steps, chunk_steps) * step_bytes); }
};

class StepLog {
 public:
  struct Mark {
    Chain::Mark chain;
    Record newest;
  };

  explicit StepLog(ChunkSupplier& supplier) : chain_(supplier), store_(supplier.store()) {}

  // `fields` must begin with the ones given before.
  void set_fields(std::span<const Field> fields, uint32_t stride);
  void set_plan(const ChunkPlan& plan) { plan_ = plan; }

  Shortage shortage(size_t records) const;
  // An empty chunk that this process owns, for later records.
  void add_spare(ChunkId id) { chain_.add_spare(id); }

  const Record& add_record() {
    if (!chain_.fits_record(stride_)) advance(0, UINT64_MAX);
    newest_ = chain_.add_record();
    return newest_;
  }
  // For fields with no frames: how many records, up to `most`, can lie right after the newest; and adding
  // some that have been written there, which makes them readable.
  size_t adjacent_room(size_t most) const { return newest_is_open() ? chain_.room_for_records(most) : 0; }
  void add_adjacent(size_t count) {
    chain_.skip_records(count);
    newest_.bytes += count * stride_;
    newest_.index += static_cast<uint32_t>(count);
    count_record();
  }
  const Chunk* current_header() const { return chain_.header(); }
  // Makes the newest record readable. Every byte of it must have been written or zeroed.
  void count_record() { chain_.count_record(newest_); }
  const Record& newest() const { return newest_; }
  // Whether the newest record can still take any field.
  bool newest_is_open() const { return newest_.chunk == chain_.current() && chain_.has_stride(stride_); }

  // These two are about the newest record. `value` is in stored form.
  void write(size_t field, const Byte* value) {
    const Field& layout = fields_[field];
    if (layout.frames != 0) return write_frames(field, value);
    if (layout.bytes != 0) racy_copy(newest_.bytes + layout.offset, value, layout.bytes);
  }
  bool holds(size_t field, const Byte* value) {
    const Field& layout = fields_[field];
    if (layout.frames != 0) return encoders_[field].equals_previous(value);
    return layout.bytes == 0 || std::memcmp(newest_.bytes + layout.offset, value, layout.bytes) == 0;
  }
  // Stops the field's next value from sharing frames with its last, which would keep their chunks.
  void skip(size_t field) { encoders_[field].forget_stack(); }

  Blob add_blob(std::span<const Byte> bytes);
  bool is_current(Blob blob) const { return chain_.is_current(blob); }
  // The chunk in which everything written so far ends.
  ChunkId current() const { return chain_.current(); }

  Mark mark() const { return {chain_.mark(), newest_}; }
  // What mark() was just before an add_adjacent(1).
  Mark mark_before_adjacent() const {
    Mark before = mark();
    --before.chain.records;
    --before.newest.index;
    before.newest.bytes -= stride_;
    return before;
  }
  // The first `resumed_fields` fields must have been written to the mark's newest record.
  void rewind(const Mark& mark, size_t resumed_fields);

  // These two are Chain's. After adopt(), rewind to mark_at() the newest record, and skip() every field.
  bool adopt(const Lock& lock, ChunkId oldest) { return chain_.adopt(lock, oldest); }
  Record record_at(ChunkId chunk, uint32_t index) const { return chain_.record_at(chunk, index); }
  Mark mark_at(const Record& newest) const { return {chain_.mark(), newest}; }

  // Lets go of the chunks that neither `oldest` nor a later one needs.
  void release_before(const Lock& lock, ChunkId oldest) { chain_.release_before(lock, oldest); }
  // Lets go of the empty ones.
  void release_spares(const Lock& lock) { chain_.release_spares(lock); }
  bool holds_before(ChunkId oldest) const { return oldest != 0 && chain_.holds_before(oldest); }

 private:
  void measure_steps();
  void write_frames(size_t field, const Byte* value);
  void advance(size_t blob_bytes, uint64_t oldest_needed);
  size_t planned_bytes() const;
  size_t wanted_bytes(size_t coming_bytes) const;

  Record newest_;
  uint32_t stride_ = 0;
  Chain chain_;
  ChunkPlan plan_;
  const ChunkStore& store_;
  std::vector<Field> fields_;
  std::vector<FrameEncoder> encoders_;
  size_t usual_step_bytes_ = 0;  // with one new, raw picture in each stack
  size_t worst_step_bytes_ = 0;
  size_t sure_step_bytes_ = 0;  // as the usual, without the frames that may compress
  bool has_stacks_ = false;
};

}  // namespace replaycore
