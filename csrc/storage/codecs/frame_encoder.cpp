#include "storage/codecs/frame_encoder.h"

#include <numeric>

#include "base/narrow.h"
#include "storage/codecs/blob.h"
#include "storage/codecs/stack.h"

namespace replaycore {
namespace {

constexpr size_t kSettledPatience = 4, kMostPatience = 256;

void add_coded(Chain& chain, uint32_t base, size_t count, std::span<const Byte> bytes) {
  const uint32_t header[] = {base, narrow<uint32_t>(count)};
  chain.add_blob({reinterpret_cast<const Byte*>(header), kPatchHeader}, bytes);
}

}  // namespace

void FrameEncoder::arrange(const Byte* value, std::vector<Byte>& frames) const {
  frames.resize(field_.bytes);
  if (field_.has(Field::kStackedLast)) {
    split_pictures(field_, joined_, value, frames.data());
  } else {
    std::memcpy(frames.data(), value, field_.bytes);
  }
}

bool FrameEncoder::equals_previous(const Byte* value) {
  if (field_.has(Field::kStackedLast)) {
    arrange(value, incoming_);
    value = incoming_.data();
  }
  return !previous_.empty() && std::memcmp(value, previous_.data(), field_.bytes) == 0;
}

// How many frames the incoming value has moved on from `earlier`: all of them, if they share none.
size_t FrameEncoder::slide_from(const std::vector<Byte>& earlier) const {
  const auto slides_by = [&](const std::vector<Byte>& from, const std::vector<Byte>& to, size_t frames) {
    const size_t bytes = frames * field_.frame_bytes();
    return bytes == field_.bytes || std::memcmp(to.data(), &from[bytes], field_.bytes - bytes) == 0;
  };
  const auto other_slide = [&](const std::vector<Byte>& from, const std::vector<Byte>& to) {
    size_t slide = 1;
    while (slide == joined_ || !slides_by(from, to, slide)) ++slide;
    return slide;
  };
  if (slides_by(earlier, incoming_, joined_)) return joined_;
  if (joined_ == 1 || !field_.has(Field::kStackedLast)) return other_slide(earlier, incoming_);
  return other_slide(single_frames(earlier), single_frames(incoming_));
}

// Takes apart the channels of pictures that keep them interleaved.
std::vector<Byte> FrameEncoder::single_frames(const std::vector<Byte>& pictures) const {
  const Field picture{.bytes = narrow<uint32_t>(picture_bytes()), .frames = narrow<uint32_t>(joined_)};
  std::vector<Byte> frames(pictures.size());
  for (size_t at = 0; at < frames.size(); at += picture.bytes)
    split_pictures(picture, 1, &pictures[at], &frames[at]);
  return frames;
}

// Other pictures cost a whole value. So does a slide that cuts through the present ones, which is followed at
// once.
void FrameEncoder::follow_slide(size_t slide) {
  if (slide == field_.frames) return;
  const bool cuts = slide % joined_ != 0;
  const size_t wanted = slide == joined_ ? slide : std::gcd(slide, cuts ? joined_ : field_.frames);
  if (wanted == joined_) {
    doubts_ = 0;
    patience_ = std::max(patience_, kSettledPatience);
  } else if (cuts || ++doubts_ >= patience_) {
    patience_ = std::min(2 * patience_, kMostPatience);
    join(wanted);
  }
}

void FrameEncoder::join(size_t frames) {
  joined_ = frames;
  doubts_ = 0;
  root_ = anchor_ = {};
  stack_.clear();
}

void FrameEncoder::write(Chain& chain, const Record& record, const Byte* value, const MakeRoom& make_room) {
  arrange(value, incoming_);
  // A first stack is usually one picture repeated, which shows its size as well as a second stack would.
  const size_t slide = slide_from(previous_.empty() ? incoming_ : previous_);
  const size_t joined_before = joined_;
  follow_slide(slide);
  if (joined_ != joined_before) arrange(value, incoming_);
  if (stack_.size() > 1 && oldest_shared() + kFarthestSharedChunk < record.chunk_number) forget_stack();
  const size_t passed = std::min(slide / joined_, stack_.size());
  next_stack_.assign(stack_.begin() + static_cast<ptrdiff_t>(passed), stack_.end());
  const size_t size = picture_bytes();
  for (size_t at = next_stack_.size() * size; at < field_.bytes; at += size) {
    const Byte* picture = incoming_.data() + at;
    // An episode's first stack is mostly padding.
    const bool repeats = at > 0 && next_stack_.back().chunk_number == chain.number() &&
                         std::memcmp(picture, picture - size, size) == 0;
    const Blob blob = repeats ? next_stack_.back() : write_against_base(chain, picture);
    next_stack_.push_back(blob.distance != 0 ? blob : write_root(chain, picture, make_room));
  }
  Byte* out = record.bytes + field_.offset;
  for (const Blob& blob : next_stack_) {
    const auto hops = static_cast<int64_t>(blob.chunk_number - record.chunk_number);
    const FrameRef ref{blob.distance, narrow<int16_t>(hops)};
    racy_copy(out, &ref, sizeof ref);
    if (joined_ > 1) racy_zero(out + sizeof ref, (joined_ - 1) * sizeof ref);
    out += joined_ * sizeof ref;
  }
  stack_.swap(next_stack_);
  previous_.swap(incoming_);
}

Raster FrameEncoder::raster() const {
  const Raster frame = field_.raster();
  const auto channels = static_cast<uint32_t>(field_.has(Field::kStackedLast) ? joined_ : 1);
  return {frame.pixel_bytes * channels, frame.row_bytes * channels};
}

// Anything larger would be slow to decode and save little. Zero if the pictures are not to be compressed.
size_t FrameEncoder::most_bytes() const {
  const size_t size = picture_bytes();
  if (!field_.has(Field::kCompressed) || size < kLeastPatchedFrame) return 0;
  return field_.has(Field::kSmall) ? size - size / 8 : size / 2;
}

Blob FrameEncoder::write_against_base(Chain& chain, const Byte* picture) {
  const size_t size = picture_bytes();
  const size_t most = most_bytes();
  is_noise_ = false;
  if (most == 0 || !chain.is_current(root_.base)) return {};
  const bool has_anchor = chain.is_current(anchor_.base);
  const bool anchor_is_root = has_anchor && anchor_.base.distance == root_.base.distance;
  size_t cost = 0;
  if (has_anchor && !anchor_is_root) {
    cost = write_against(chain, anchor_, picture, std::min(anchor_.mean(), most));
    if (cost != 0) {
      anchor_.count(cost);
      return chain.last_blob();
    }
  }
  cost = write_against(chain, root_, picture, std::min(root_.mean(), most));
  if (cost == 0) return {};
  if (anchor_is_root && cost <= anchor_.mean()) {
    anchor_.count(cost);
    return chain.last_blob();
  }
  root_.count(cost);
  anchor_ = {chain.last_blob(), cost, 1};
  if (!field_.has(Field::kSmall)) {
    anchor_picture_.assign(picture, picture + size);
  } else if (size < field_.bytes && cost < size / 8) {
    small_anchor_.assign(picture, size);
  } else {
    anchor_ = {};  // It would take a third pass over each picture, where a stack's pictures share that.
  }
  return chain.last_blob();
}

Blob FrameEncoder::write_root(Chain& chain, const Byte* picture, const MakeRoom& make_room) {
  const size_t size = picture_bytes();
  const bool is_small = field_.has(Field::kSmall) && most_bytes() != 0;
  std::span<const Byte> coded;
  if (is_small && !is_noise_) coded = encode_predicted(nullptr, picture, size, raster());
  const bool is_raw = coded.empty() || coded.size() > most_bytes();
  if (!chain.fits_blob(is_raw ? kRawHeader + size : kPatchHeader + coded.size())) make_room();
  if (is_raw) {
    chain.add_blob({reinterpret_cast<const Byte*>(&kRawFrame), kRawHeader}, {picture, size});
  } else {
    add_coded(chain, kNoBase, coded.size(), coded);
  }
  if (is_small) small_root_.assign(picture, size);
  const size_t cost = is_raw ? size : kPatchHeader + coded.size();
  root_ = {chain.last_blob(), cost, 1};
  anchor_ = {chain.last_blob(), cost / 8,
             1};  // At its full cost the root would stay the anchor for too long.
  return chain.last_blob();
}

size_t FrameEncoder::write_against(Chain& chain, const Run& base, const Byte* picture, size_t budget) {
  const size_t size = picture_bytes();
  const bool is_root = &base == &root_;
  std::span<const Byte> coded;
  size_t count = 0;
  if (field_.has(Field::kSmall)) {
    coded = encode_predicted(is_root ? &small_root_ : &small_anchor_, picture, size, raster());
    count = coded.size();
    is_noise_ = count > most_bytes();
    if (count > budget) return 0;
  } else {
    entries_.resize(patch_room(size / 2, size));
    const Byte* old = is_root ? chain.end() - base.base.distance + kRawHeader : anchor_picture_.data();
    count = make_patch(old, picture, size, budget, entries_.data());
    if (count == kNoPatch) return 0;
    coded = {entries_.data(), count * kPatchEntry};
  }
  if (!chain.fits_blob(kPatchHeader + coded.size())) return 0;
  add_coded(chain, base.base.distance, count, coded);
  return kPatchHeader + coded.size();
}

void FrameEncoder::rewind(const Chain& chain) {
  if (!chain.is_current(root_.base)) root_ = {};
  if (!chain.is_current(anchor_.base)) anchor_ = {};
  stack_.clear();
  previous_.clear();
}

void FrameEncoder::resume(const Record& record, const Byte* value) {
  const size_t joined = FrameSpan::at(field_, record.bytes, 0).frames;
  // Only a damaged checkpoint has pictures that do not make up a stack.
  const bool is_regular = field_.frames % joined == 0 && joined < field_.frames;
  if (is_regular && joined != joined_) join(joined);
  arrange(value, previous_);
  if (!is_regular) return;
  for (size_t i = 0; i < field_.frames; i += joined) {
    const auto [ref, frames] = FrameSpan::at(field_, record.bytes, i);
    if (frames != joined) return forget_stack();
    stack_.push_back({record.chunk_number + static_cast<uint64_t>(int64_t{ref.hops}), ref.distance});
  }
}

}  // namespace replaycore
