// How one leaf of a step is stored: in the step's record as it came, or as frames that the record refers to.
#pragma once

#include <span>

#include "base/atomics.h"

namespace replaycore {

inline constexpr size_t kLargestStep = size_t{1} << 30;
inline constexpr uint32_t kLargestStack = 1024;

// Where a frame lies: so many chunks along the chain from its record, this far from that chunk's end.
// A distance of zero joins the frame to the one before, as the channels of one picture, in one blob.
struct [[gnu::packed]] FrameRef {
  uint32_t distance;
  int16_t hops;
};

// Tells an encoder where a byte's neighbours are. Any values will do, and zeros mean that nothing is known.
struct Raster {
  uint32_t pixel_bytes = 0;
  uint32_t row_bytes = 0;
};

// Checkpoints hold these 32 bytes inside trajectory recipes, so their meaning is fixed.
struct Field {
  enum Option : uint32_t { kCompressed = 1, kStackedLast = 2, kQuantized = 4, kMutable = 8, kSmall = 16 };
  static constexpr int kPixelShift = 8, kRowShift = 12;  // Above the options lies a kSmall field's Raster.

  uint32_t offset = 0;  // in the record
  uint32_t bytes = 0;   // of one value; for a quantised field, one to each element
  uint32_t frames = 0;  // zero when the value lies in the record
  uint32_t options = 0;
  double low = 0;
  double high = 0;

  bool has(Option option) const { return (options & option) != 0; }
  Raster raster() const { return {(options & ((1 << kRowShift) - 1)) >> kPixelShift, options >> kRowShift}; }
  size_t frame_bytes() const { return bytes / frames; }
  size_t record_bytes() const { return frames == 0 ? bytes : frames * sizeof(FrameRef); }
  size_t sampled_bytes() const { return has(kQuantized) ? size_t{bytes} * sizeof(float) : bytes; }
  bool is_plain() const { return frames == 0 && (options & (kQuantized | kMutable)) == 0; }
  bool is_valid() const {
    return bytes <= kLargestStep && frames <= kLargestStack &&
           (frames == 0 || (bytes > 0 && bytes % frames == 0));
  }
};

// The frames that one blob holds: a reference, and those that are joined to it.
struct FrameSpan {
  FrameRef ref;
  size_t frames;

  // The span that starts at this frame of the value in `record`.
  static FrameSpan at(const Field& field, const Byte* record, size_t first) {
    const Byte* refs = record + field.offset;
    size_t end = first + 1;
    while (end < field.frames && racy_load<uint32_t>(refs + end * sizeof(FrameRef)) == 0) ++end;
    return {racy_load<FrameRef>(refs + first * sizeof(FrameRef)), end - first};
  }
};

// Sets each field's offset, and returns where the last one ends.
uint32_t pack_fields(std::span<Field> fields);

}  // namespace replaycore
