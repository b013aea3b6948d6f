#include "storage/frame_encoder.h"

#include "storage/patch.h"

namespace replaycore {

void FrameEncoder::arrange(const Byte* value, std::vector<Byte>& frames) const {
  frames.resize(field_.bytes);
  if (field_.has(Field::kStackedLast)) {
    split_frames(field_, value, frames.data());
  } else {
    std::memcpy(frames.data(), value, field_.bytes);
  }
}

// A stack usually slides by one frame, but by three when colour frames are stacked along their channels.
size_t FrameEncoder::frames_shared_with_previous() const {
  const size_t size = field_.frame_bytes();
  for (size_t slide = 1; slide < stack_.size(); ++slide) {
    const size_t shared = stack_.size() - slide;
    if (std::memcmp(incoming_.data(), previous_.data() + slide * size, shared * size) == 0) return shared;
  }
  return 0;
}

void FrameEncoder::write(Chain& chain, const Record& record, const Byte* value,
                         const std::function<void(size_t)>& make_room) {
  arrange(value, incoming_);
  const size_t shared = frames_shared_with_previous();
  Blob blobs[kLargestStack];
  std::copy(stack_.end() - static_cast<ptrdiff_t>(shared), stack_.end(), blobs);
  for (size_t i = shared; i < field_.frames; ++i) {
    blobs[i] = write_frame(chain, incoming_.data() + i * field_.frame_bytes(), make_room);
  }
  for (size_t i = 0; i < field_.frames; ++i) {
    const FrameRef ref{blobs[i].distance, static_cast<int16_t>(blobs[i].chunk_number - record.chunk_number)};
    racy_copy(record.bytes + field_.offset + i * sizeof ref, &ref, sizeof ref);
  }
  stack_.assign(blobs, blobs + field_.frames);
  previous_.swap(incoming_);
}

Blob FrameEncoder::write_frame(Chain& chain, const Byte* frame, const std::function<void(size_t)>& make_room) {
  const size_t size = field_.frame_bytes();
  const bool compress = field_.has(Field::kCompressed) && size >= kLeastPatchedFrame;
  size_t cost = 0;
  if (compress && chain.is_current(root_.base)) {
    // A patch above half a frame would be slow to decode and save little.
    const size_t most = size / 2;
    if (chain.is_current(key_.base)) {
      const Blob blob = write_patch(chain, key_, key_frame_.data(), frame, std::min(key_.mean(), most), cost);
      if (blob.distance != 0) {
        key_.count(cost);
        root_.count(cost);
        return blob;
      }
    }
    // A new root pays once keys cost more than one root shared among the keys so far.
    const Byte* root = chain.end() - root_.base.distance + kRawHeader;
    const Blob blob = write_patch(chain, root_, root, frame, std::min(root_budget(), most), cost);
    if (blob.distance != 0) {
      key_ = {blob, cost, 1};
      key_frame_.assign(frame, frame + size);
      count_key(cost);
      return blob;
    }
  }
  return {};
}

}  // namespace replaycore
