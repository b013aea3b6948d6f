// Packs a run of bytes in which some values are common: those get short codes, and the rest escape to a
// further run. Every step of unpacking handles sixteen bytes at once. A run of no bytes takes none.
//
//   u8 8,                the bytes
//   u8 0,                the one value that they all have
//   u8 w = 1, 2 or 4,    a palette of 2^w - 1 values,    the codes as a run,    the escapes as a run
//
// Codes have w bits and fill each byte from its low end. The highest stands for the next escape.
#pragma once

#include <span>
#include <vector>

#include "base/atomics.h"

namespace replaycore {

inline constexpr int kMostNestedPalettes = 4;
inline constexpr size_t kRunSlack = 32;

// Appends the run to `out`, and leaves garbage in `bytes`.
void pack_run(std::span<Byte> bytes, std::vector<Byte>& out);

// Takes a run of `count` bytes off the front of `packed`, which may hold anything but must not change.
// `out` needs room for count + kRunSlack bytes, and `scratch` for run_scratch(count).
bool unpack_run(std::span<const Byte>& packed, Byte* out, size_t count, Byte* scratch);
inline size_t run_scratch(size_t count) { return kMostNestedPalettes * (count / 2 + 1 + kRunSlack); }

}  // namespace replaycore
