// Copying many values of one size. Choosing the code once for the size beats a memcpy call for each value.
#pragma once

#include "memory/atomics.h"

namespace replaycore {

// Any size from kPiece to twice that, as two pieces that may overlap.
template <size_t kPiece>
[[gnu::always_inline]] inline void copy_in_two(Byte* to, const Byte* from, size_t bytes) {
  racy_copy(to, from, kPiece);
  racy_copy(to + bytes - kPiece, from + bytes - kPiece, kPiece);
}

// Copies `bytes` from from(i) to to(i), for each i below `count`.
template <class To, class From>
void copy_each(size_t count, size_t bytes, To to, From from) {
  const auto each = [=](auto copy) {
    for (size_t i = 0; i < count; ++i) copy(to(i), from(i), bytes);
  };
  if (bytes == 0) return;
  if (bytes == 1) return each([](Byte* a, const Byte* b, size_t) { racy_copy(a, b, 1); });
  if (bytes < 4) return each([](Byte* a, const Byte* b, size_t n) { copy_in_two<2>(a, b, n); });
  if (bytes <= 8) return each([](Byte* a, const Byte* b, size_t n) { copy_in_two<4>(a, b, n); });
  if (bytes <= 16) return each([](Byte* a, const Byte* b, size_t n) { copy_in_two<8>(a, b, n); });
  if (bytes <= 32) return each([](Byte* a, const Byte* b, size_t n) { copy_in_two<16>(a, b, n); });
  if (bytes <= 64) return each([](Byte* a, const Byte* b, size_t n) { copy_in_two<32>(a, b, n); });
  if (bytes <= 128) return each([](Byte* a, const Byte* b, size_t n) { copy_in_two<64>(a, b, n); });
  each([](Byte* a, const Byte* b, size_t n) { racy_copy(a, b, n); });
}

}  // namespace replaycore
