// The codec of compress=True. A patch has the 4-byte words in which a frame differs from its base (see
// blob.h). An entry is a u8 gap and 4 bytes.
//
// Each gap adds to a running word number. A word that would pass the frame's end is its last four bytes.
// Decoding is one copy and at most two short scatters. Checkpoints hold frames in this form.
#pragma once

#include <algorithm>

#include "base/atomics.h"

namespace replaycore {

inline constexpr size_t kRawHeader = 4;
inline constexpr size_t kPatchHeader = 8;
inline constexpr size_t kPatchEntry = 5;
inline constexpr size_t kLeastPatchedFrame = 32;
inline constexpr size_t kPatchGroupWords = 64;  // between looks at the budget
inline constexpr size_t kNoPatch = SIZE_MAX;

// Writes the entries that turn `base` into `frame` and returns their count, or kNoPatch if they would take
// more than `budget` bytes. `entries` needs room for patch_room(budget, size).
size_t make_patch(const Byte* base, const Byte* frame, size_t size, size_t budget, Byte* entries);
inline size_t patch_room(size_t budget, size_t size) {
  return budget + (size / 1020 + kPatchGroupWords + 2) * kPatchEntry;
}

// Safe for any entries at all, given a frame of at least four bytes.
inline void apply_patch(const Byte* entries, size_t count, Byte* frame, size_t size) {
  const size_t last = size - 4;
  size_t word = 0;
  // Word numbers only rise, so one check serves several entries.
  constexpr size_t kGroup = 8;
  for (; count >= kGroup; count -= kGroup, entries += kGroup * kPatchEntry) {
    size_t words[kGroup];
    size_t reached = word;
    for (size_t i = 0; i < kGroup; ++i) words[i] = reached += racy_load<Byte>(entries + i * kPatchEntry);
    if (reached * 4 > last) break;
    for (size_t i = 0; i < kGroup; ++i) racy_copy(frame + words[i] * 4, entries + i * kPatchEntry + 1, 4);
    word = reached;
  }
  for (const Byte* end = entries + count * kPatchEntry; entries != end; entries += kPatchEntry) {
    word += racy_load<Byte>(entries);
    racy_copy(frame + std::min(word * 4, last), entries + 1, 4);
  }
}

}  // namespace replaycore
