// The header of a frame's blob, whichever codec wrote it.
//
//   raw:                u32 0,                       the frame's bytes
//   patch (patch.h):    u32 base's distance,         u32 count of entries,    the entries
//   in a kSmall field:  u32 base's distance or 1,    u32 count of bytes,      those of prediction.h
//
// A base lies in the same chunk. It is a *root*, which has no base, or an *anchor*, whose base is a root.
#pragma once

#include "storage/codecs/patch.h"
#include "storage/field.h"

namespace replaycore {

inline constexpr uint32_t kRawFrame = 0, kNoBase = 1;
inline constexpr size_t kMostBases = 2;

struct BlobHeader {
  uint32_t base = kRawFrame;
  size_t bytes = 0;  // of the whole blob, or zero if it would pass the chunk's end

  // `blob` lies `distance` before that end, and may hold anything. `size` is its frame's.
  static BlobHeader read(const Field& field, const Byte* blob, size_t distance, size_t size) {
    if (distance < kRawHeader) return {};
    const auto base = racy_load<uint32_t>(blob);
    size_t bytes = kRawHeader + size;
    if (base != kRawFrame) {
      if (distance < kPatchHeader) return {};
      bytes = kPatchHeader +
              racy_load<uint32_t>(blob + kRawHeader) * (field.has(Field::kSmall) ? 1 : kPatchEntry);
    }
    return bytes <= distance ? BlobHeader{base, bytes} : BlobHeader{};
  }
  bool has_base() const { return base > kNoBase; }
};

}  // namespace replaycore
