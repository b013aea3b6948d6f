#include "storage/reader.h"

#include "storage/patch.h"

namespace replaycore {
namespace {

constexpr int kMostPatches = 2;
constexpr size_t kPrefetchedBytes = 4 * kCacheLine;

bool decode(Chunk& chunk, size_t distance, Byte* frame, size_t size, int patches_allowed) {
  if (distance < kRawHeader || distance > chunk.bytes() - sizeof(Chunk)) return false;
  const Byte* blob = chunk.end() - distance;
  const auto base = racy_load<uint32_t>(blob);
  if (base == 0) {
    if (distance - kRawHeader < size) return false;
    racy_copy(frame, blob + kRawHeader, size);
    return true;
  }
  if (patches_allowed == 0 || size < kLeastPatchedFrame || distance < kPatchHeader) return false;
  const size_t count = racy_load<uint32_t>(blob + kRawHeader);
  if (count * kPatchEntry > distance - kPatchHeader) return false;
  for (size_t at = kCacheLine; at < count * kPatchEntry + kCacheLine; at += kCacheLine) prefetch(blob + at);
  if (!decode(chunk, base, frame, size, patches_allowed - 1)) return false;
  apply_patch(blob + kPatchHeader, count, frame, size);
  return true;
}

FrameRef frame_ref(const Field& field, RecordView record, size_t frame) {
  return racy_load<FrameRef>(record.bytes + field.offset + frame * sizeof(FrameRef));
}

}  // namespace

Chunk* ValueReader::chunk_of(ChunkId from, FrameRef ref) const {
  for (int hops = ref.hops; hops != 0 && from != 0; hops += hops < 0 ? 1 : -1) {
    from = hops < 0 ? store_[from].previous.load() : store_[from].next.load();
  }
  return from == 0 || ref.distance > store_[from].bytes() ? nullptr : &store_[from];
}

void ValueReader::prefetch_frames(const Field& field, RecordView record) const {
  for (size_t i = 0; i < field.frames; ++i) {
    const FrameRef ref = frame_ref(field, record, i);
    Chunk* chunk = chunk_of(record.chunk, ref);
    if (chunk == nullptr) return;
    for (size_t at = 0; at < kPrefetchedBytes; at += kCacheLine) prefetch(chunk->end() - ref.distance + at);
  }
}

bool ValueReader::read_frames(const Field& field, RecordView record, Byte* out) {
  const size_t size = field.frame_bytes();
  current_.clear();
  auto known = previous_.begin();
  for (size_t i = 0; i < field.frames; ++i, out += size) {
    const FrameRef ref = frame_ref(field, record, i);
    Chunk* chunk = chunk_of(record.chunk, ref);
    if (chunk == nullptr) return false;
    const Byte* blob = chunk->end() - ref.distance;
    // Shared frames keep their order, and only new frames follow the first new one.
    while (known != previous_.end() && known->blob != blob) ++known;
    if (known != previous_.end()) {
      std::memcpy(out, known->frame, size);
    } else if (!decode(*chunk, ref.distance, out, size, kMostPatches)) {
      return false;
    }
    current_.push_back({blob, out});
  }
  previous_.swap(current_);
  return true;
}

bool ValueReader::read_stored(const Field& field, RecordView record, Byte* out) {
  turn_ ^= 1;
  if (field.frames == 0) {
    if (field.bytes != 0) racy_copy(out, record.bytes + field.offset, field.bytes);
    return true;
  }
  if (!field.has(Field::kStackedLast)) return read_frames(field, record, out);
  std::vector<Byte>& frames = frames_[turn_];
  frames.resize(field.bytes);
  if (!read_frames(field, record, frames.data())) return false;
  join_frames(field, frames.data(), out);
  return true;
}

bool ValueReader::read(const Field& field, RecordView record, Byte* out) {
  if (!field.has(Field::kQuantized)) return read_stored(field, record, out);
  std::vector<Byte>& levels = levels_[turn_];
  levels.resize(field.bytes);
  if (!read_stored(field, record, levels.data())) return false;
  dequantize(field, levels.data(), out);
  return true;
}

}  // namespace replaycore
