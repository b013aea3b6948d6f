#include "storage/reader.h"

#include "port/pages.h"
#include "storage/codecs/quantize.h"
#include "storage/codecs/stack.h"

namespace replaycore {
namespace {

constexpr size_t kMostPrefetched = size_t{8} << 10;

// Null unless a blob's first word would lie inside the chunk.
const Byte* blob_at(Body body, size_t distance) {
  return distance < kRawHeader || distance > body.bytes ? nullptr : body.end() - distance;
}

// The hardware follows a copy well enough, but stops to translate each new page.
void prefetch_pages(const Byte* start, size_t bytes) {
  constexpr size_t kMostPages = 8;
  const size_t end = std::min(bytes, kMostPages * kPage);
  for (size_t at = kPage - reinterpret_cast<uintptr_t>(start) % kPage; at < end; at += kPage)
    prefetch(start + at);
}

// Joins copies that continue each other, since one long copy is quicker than several.
class JoinedCopy {
 public:
  void add(Byte* to, const Byte* from, size_t bytes) {
    if (to != to_ + bytes_ || from != from_ + bytes_) {
      finish();
      to_ = to;
      from_ = from;
    }
    bytes_ += bytes;
  }
  void finish() {
    if (bytes_ != 0) std::memcpy(to_, from_, std::exchange(bytes_, 0));
  }

 private:
  Byte* to_ = nullptr;
  const Byte* from_ = nullptr;
  size_t bytes_ = 0;
};

}  // namespace

// `index` counts from the present chunk's first record.
bool Cursor::move_across(int64_t index) {
  constexpr int kMostChunksWithoutRecords = 1 << 16;  // Stale links may form a circle of them.
  const size_t stride = stride_;
  uint32_t before = (*store_)[chunk_].records_before.load();
  for (int empty = 0; index < 0 || index >= static_cast<int64_t>(records_);) {
    const bool goes_back = index < 0;
    const auto passed = static_cast<int64_t>(records_);
    const Chunk& from = (*store_)[chunk_];
    if (!enter(goes_back ? from.previous.load() : from.next.load()) || stride_ != stride) return false;
    const int64_t shift = goes_back ? -static_cast<int64_t>(records_) : passed;
    index -= shift;
    before += static_cast<uint32_t>(shift);
    empty = records_ == 0 ? empty + 1 : 0;
    if (before != (*store_)[chunk_].records_before.load() || empty > kMostChunksWithoutRecords) return false;
  }
  index_ = static_cast<size_t>(index);
  return true;
}

inline Body ValueReader::body_of(ChunkId from, FrameRef ref) const {
  for (int hops = ref.hops; hops != 0 && from != 0; hops += hops < 0 ? 1 : -1) {
    from = hops < 0 ? store_[from].previous.load() : store_[from].next.load();
  }
  const Body body = from == 0 ? Body{} : store_.body(from);
  return ref.distance > body.bytes ? Body{} : body;
}

void ValueReader::prefetch_frames(const Field& field, RecordRef record, int depth) const {
  const Byte* fetched = nullptr;
  const Body own = field.frames == 0 ? Body{} : body_of(record.chunk, {});
  for (size_t i = 0; i < field.frames;) {
    const auto [ref, frames] = FrameSpan::at(field, record.bytes, i);
    i += frames;
    const Body body = ref.hops == 0 ? own : body_of(record.chunk, ref);
    if (body.bytes == 0) return;
    size_t distance = ref.distance;
    for (int hop = 1; hop < depth && blob_at(body, distance) != nullptr; ++hop) {
      distance = racy_load<uint32_t>(body.end() - distance);
    }
    const Byte* blob = blob_at(body, distance);
    if (blob == nullptr || std::exchange(fetched, blob) == blob) continue;
    prefetch(blob);
    if (depth == 0) continue;
    const BlobHeader header = BlobHeader::read(field, blob, distance, 0);
    if (header.base == kRawFrame) {
      if (depth == 1) prefetch_pages(blob, std::min(distance, frames * field.frame_bytes()));
      continue;
    }
    if (blob_at(body, header.base) != nullptr) prefetch(body.end() - header.base);
    const size_t bytes = std::min(header.bytes - kPatchHeader, kMostPrefetched);
    for (size_t at = kCacheLine; at < bytes + kCacheLine; at += kCacheLine) prefetch(blob + at);
  }
}

void ValueReader::list_pages(const Field& field, RecordRef record, int depth, ReadAhead& pages) const {
  if (depth == 0) {
    const Byte* value =
        field.has(Field::kMutable) ? Edits(store_).stored(field, record) : record.bytes + field.offset;
    return pages.add(value, field.record_bytes());
  }
  for (size_t i = 0; i < field.frames;) {
    const auto [ref, frames] = FrameSpan::at(field, record.bytes, i);
    i += frames;
    const Body body = body_of(record.chunk, ref);
    size_t distance = ref.distance;
    for (int hop = 1; hop < depth && blob_at(body, distance) != nullptr; ++hop) {
      distance = racy_load<uint32_t>(body.end() - distance);
    }
    // Its size is not known yet, but none is much larger than its frames.
    if (const Byte* blob = blob_at(body, distance))
      pages.add(blob, std::min(distance, kPatchHeader + frames * field.frame_bytes()));
  }
}

size_t ValueReader::new_frame_bytes(const Field& field, RecordRef record) {
  size_t bytes = 0;
  current_.clear();
  for (size_t i = 0; i < field.frames;) {
    const auto [ref, frames] = FrameSpan::at(field, record.bytes, i);
    i += frames;
    const Byte* blob = blob_at(body_of(record.chunk, ref), ref.distance);
    if (blob == nullptr) continue;
    const bool is_shared = (!current_.empty() && current_.back().blob == blob) ||
                           std::ranges::find(previous_, blob, &Decoded::blob) != previous_.end();
    current_.push_back({blob, nullptr, 0});
    if (!is_shared) bytes += BlobHeader::read(field, blob, ref.distance, frames * field.frame_bytes()).bytes;
  }
  previous_.swap(current_);
  return bytes;
}

bool ValueReader::decode(Body body, size_t distance, Byte* frame, size_t size, size_t stacked,
                         size_t patches_allowed) {
  const Byte* blob = blob_at(body, distance);
  if (blob == nullptr) return false;
  const auto base = racy_load<uint32_t>(blob);
  if (base == 0) {
    if (distance - kRawHeader < size) return false;
    racy_copy(frame, blob + kRawHeader, size);
    return true;
  }
  if (patches_allowed == 0 || size < kLeastPatchedFrame || distance < kPatchHeader) return false;
  const bool is_anchor = patches_allowed < kMostBases;
  if (is_anchor && blob == anchor_blob_ && anchor_frame_.size() == size) {
    std::memcpy(frame, anchor_frame_.data(), size);
    return true;
  }
  const size_t count = racy_load<uint32_t>(blob + kRawHeader);
  if (count * kPatchEntry > distance - kPatchHeader) return false;
  // A stack's frames usually share an anchor, which is worth keeping if applying it for each costs more than
  // a copy.
  const bool keeps = is_anchor && count * stacked > size / kCacheLine;
  if (keeps) {
    anchor_blob_ = nullptr;
    anchor_frame_.resize(size);
  }
  Byte* target = keeps ? anchor_frame_.data() : frame;
  if (!decode(body, base, target, size, stacked, patches_allowed - 1)) return false;
  apply_patch(blob + kPatchHeader, count, target, size);
  if (!keeps) return true;
  anchor_blob_ = blob;
  std::memcpy(frame, target, size);
  return true;
}

bool ValueReader::read_frames(const Field& field, RecordRef record, Byte* out) {
  const size_t frame_bytes = field.frame_bytes();
  current_.clear();
  auto known = previous_.begin();
  JoinedCopy shared;
  const Body own = body_of(record.chunk, {});
  prefetch_pages(out, field.bytes);
  for (size_t i = 0; i < field.frames;) {
    const auto [ref, frames] = FrameSpan::at(field, record.bytes, i);
    const size_t size = frames * frame_bytes;
    const Body body = ref.hops == 0 ? own : body_of(record.chunk, ref);
    if (body.bytes == 0 || ref.distance > body.bytes) return false;
    const Byte* blob = body.end() - ref.distance;
    // Shared frames keep their order, and only new frames follow the first new one.
    while (known != previous_.end() && known->blob != blob) ++known;
    if (known != previous_.end() && known->size == size) {
      shared.add(out, known->frame, size);
    } else {
      shared.finish();  // while its frames are still in the first cache
      if (field.has(Field::kSmall)
              ? !small_.decode(field, {body.start, body.bytes}, ref.distance, out, size)
              : !decode(body, ref.distance, out, size, field.frames / frames, kMostBases))
        return false;
    }
    current_.push_back({blob, out, size});
    i += frames;
    out += size;
  }
  shared.finish();
  previous_.swap(current_);
  return true;
}

bool ValueReader::read_stored(const Field& field, RecordRef record, Byte* out) {
  turn_ ^= 1;
  if (field.frames == 0) {
    if (field.bytes == 0) return true;
    if (field.has(Field::kMutable)) {
      Edits(store_).read(field, record, out);
    } else {
      racy_copy(out, record.bytes + field.offset, field.bytes);
    }
    return true;
  }
  if (!field.has(Field::kStackedLast)) return read_frames(field, record, out);
  std::vector<Byte>& frames = frames_[turn_];
  frames.resize(field.bytes);
  if (!read_frames(field, record, frames.data())) return false;
  const size_t size = previous_[0].size;
  if (!std::ranges::all_of(previous_, [&](const Decoded& each) { return each.size == size; })) return false;
  join_pictures(field, field.frames / previous_.size(), frames.data(), out);
  return true;
}

bool ValueReader::read(const Field& field, RecordRef record, Byte* out) {
  if (!field.has(Field::kQuantized)) return read_stored(field, record, out);
  std::vector<Byte>& levels = levels_[turn_];
  levels.resize(field.bytes);
  if (!read_stored(field, record, levels.data())) return false;
  dequantize(field, levels.data(), out);
  return true;
}

}  // namespace replaycore
