// Copying one small value. Its size repeats from row to row, so these branches beat a call to memcpy.
#pragma once

#include "memory/atomics.h"

namespace replaycore {

// Any size from kPiece to twice that, as two pieces that may overlap.
template <size_t kPiece>
[[gnu::always_inline]] inline void copy_in_two(Byte* to, const Byte* from, size_t bytes) {
  racy_copy(to, from, kPiece);
  racy_copy(to + bytes - kPiece, from + bytes - kPiece, kPiece);
}

[[gnu::always_inline]] inline void copy_value(Byte* to, const Byte* from, size_t bytes) {
  if (bytes > 32) {
    if (bytes <= 64) return copy_in_two<32>(to, from, bytes);
    if (bytes <= 128) return copy_in_two<64>(to, from, bytes);
    return racy_copy(to, from, bytes);
  }
  if (bytes >= 16) return copy_in_two<16>(to, from, bytes);
  if (bytes >= 8) return copy_in_two<8>(to, from, bytes);
  if (bytes >= 4) return copy_in_two<4>(to, from, bytes);
  if (bytes >= 2) return copy_in_two<2>(to, from, bytes);
  if (bytes == 1) racy_copy(to, from, 1);
}

}  // namespace replaycore
