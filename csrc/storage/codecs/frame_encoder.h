// Stores the successive values of one framed field: each frame of a stack once, and against a base where that
// is smaller (see blob.h). A stack that slides by several frames at a time, as one of colour pictures along
// their channels does, has that many joined in each blob. All of this goes only by the evidence of the bytes.
// Used by one thread at a time.
#pragma once

#include <functional>
#include <vector>

#include "storage/chain.h"
#include "storage/codecs/prediction.h"

namespace replaycore {

class FrameEncoder {
 public:
  // Must advance the chain to a chunk with room for a whole value.
  using MakeRoom = std::function<void()>;

  // Frames that lie further back are stored again. It is well within what a FrameRef can span.
  static constexpr uint64_t kFarthestSharedChunk = 4096;

  explicit FrameEncoder(const Field& field) : field_(field) {}

  // Stores `value` and writes the references to its frames into `record`.
  void write(Chain& chain, const Record& record, const Byte* value, const MakeRoom& make_room);
  bool equals_previous(const Byte* value);

  // What one blob holds at present: a *picture*.
  size_t joined_frames() const { return joined_; }
  size_t picture_bytes() const { return field_.frame_bytes() * joined_; }
  // The earliest chunk whose frames the next value may share, or UINT64_MAX.
  uint64_t oldest_shared() const { return stack_.size() > 1 ? stack_[1].chunk_number : UINT64_MAX; }
  void forget_stack() { stack_.clear(); }
  // Call after the chain was rewound.
  void rewind(const Chain& chain);
  // Makes `value`, which `record` holds, the previous value again.
  void resume(const Record& record, const Byte* value);

 private:
  // The frames written against one base, the base included. A new base is due when a patch costs more than
  // their mean.
  struct Run {
    Blob base;
    size_t bytes = 0;
    size_t frames = 0;
    size_t mean() const { return bytes / frames; }
    void count(size_t frame_bytes) {
      bytes += frame_bytes;
      ++frames;
    }
  };

  void arrange(const Byte* value, std::vector<Byte>& frames) const;
  size_t slide_from(const std::vector<Byte>& earlier) const;
  std::vector<Byte> single_frames(const std::vector<Byte>& pictures) const;
  void follow_slide(size_t slide);
  void join(size_t frames);
  Blob write_against_base(Chain& chain, const Byte* picture);
  Blob write_root(Chain& chain, const Byte* picture, const MakeRoom& make_room);
  // The bytes written, or zero if they would be more than `budget` or do not fit. `base` is root_ or anchor_.
  size_t write_against(Chain& chain, const Run& base, const Byte* picture, size_t budget);
  Raster raster() const;
  size_t most_bytes() const;

  Field field_;
  std::vector<Blob> stack_, next_stack_;  // the pictures of the previous and the incoming value
  std::vector<Byte> previous_, incoming_;
  size_t joined_ = 1;
  size_t doubts_ = 0;                           // values in a row that slid by several pictures
  size_t patience_ = 1;                         // the doubts that make pictures larger
  Run root_;                                    // a root, and the anchors on it
  Run anchor_;                                  // the root or an anchor, and the pictures on that
  std::vector<Byte> anchor_picture_, entries_;  // for patches
  PredictionBase small_root_, small_anchor_;
  bool is_noise_ = false;  // whether the picture being written has proved too dear even with a base
};

}  // namespace replaycore
