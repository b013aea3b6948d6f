// Packs the pictures of sampled rows for a journey, much faster than they could be sent. Row by row, each is
//
//   u32 n < kMostLag,   the same as the picture n + 1 before it
//   u32 kMostLag,       its bytes
//   u32 kMostLag + n,   n entries that patch the picture before it
//
// Nothing is stored in this form.
#pragma once

#include <span>

#include "base/atomics.h"

namespace replaycore {

// Each row has this many pictures in a column, side by side.
struct PictureColumn {
  Byte* bytes;
  size_t pictures;
};

// Pictures have at least kLeastPatchedFrame bytes.
struct PictureRows {
  std::span<const PictureColumn> columns;
  size_t picture_bytes;
};

// Returns how much of `out` the first `count` rows take, or zero if they do not fit.
size_t pack_rows(const PictureRows& rows, size_t count, std::span<Byte> out);
// Puts the packed rows at these places. False if `packed` is not that many rows.
bool unpack_rows(std::span<const Byte> packed, const PictureRows& rows, std::span<const int64_t> places);

}  // namespace replaycore
