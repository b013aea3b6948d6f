// Copying values into a sample, in the ways that beat a call to memcpy.
#pragma once

#include <algorithm>

#include "base/atomics.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace replaycore {

// One register where there is AVX2. It may lie anywhere.
using Wide [[gnu::vector_size(32), gnu::aligned(1), gnu::may_alias]] = uint64_t;
using Word [[gnu::aligned(1), gnu::may_alias]] = uint64_t;

// Of a memcpy this large GCC makes a slow string instruction, wherever it guesses that the code is cold.
template <size_t kBytes>
[[gnu::always_inline]] inline void copy_piece(Byte* to, const Byte* from) {
#ifndef REPLAYCORE_THREAD_SANITIZER
  if constexpr (kBytes >= sizeof(Wide)) {
    for (size_t i = 0; i < kBytes / sizeof(Wide); ++i)
      reinterpret_cast<Wide*>(to)[i] = reinterpret_cast<const Wide*>(from)[i];
    return;
  }
#endif
  racy_copy(to, from, kBytes);
}

// Any size from kPiece to twice that, as two pieces that may overlap.
template <size_t kPiece>
[[gnu::always_inline]] inline void copy_in_two(Byte* to, const Byte* from, size_t bytes) {
  copy_piece<kPiece>(to, from);
  copy_piece<kPiece>(to + bytes - kPiece, from + bytes - kPiece);
}

// Any size above a cache line.
[[gnu::always_inline]] inline void copy_in_lines(Byte* to, const Byte* from, size_t bytes) {
  for (size_t at = 0; at + kCacheLine < bytes; at += kCacheLine) {
    copy_piece<kCacheLine>(to + at, from + at);
    asm volatile("");  // or the loop would become a call to memcpy
  }
  copy_piece<kCacheLine>(to + bytes - kCacheLine, from + bytes - kCacheLine);
}

// Calls `use` with the best function for values of this size, which is not zero.
template <class Use>
[[gnu::always_inline]] inline void with_copier(size_t bytes, const Use& use) {
  const auto in_two = []<size_t kPiece>() {
    return [](Byte* to, const Byte* from, size_t size) { copy_in_two<kPiece>(to, from, size); };
  };
  if (bytes > 32) {
    if (bytes <= 64) return use(in_two.template operator()<32>());
    if (bytes <= 128) return use(in_two.template operator()<64>());
    if (bytes <= 512)
      return use([](Byte* to, const Byte* from, size_t size) { copy_in_lines(to, from, size); });
    return use([](Byte* to, const Byte* from, size_t size) { racy_copy(to, from, size); });
  }
  if (bytes >= 16) return use(in_two.template operator()<16>());
  if (bytes >= 8) return use(in_two.template operator()<8>());
  if (bytes >= 4) return use(in_two.template operator()<4>());
  if (bytes >= 2) return use(in_two.template operator()<2>());
  use(in_two.template operator()<1>());
}

// A value's size repeats from row to row, so the branches are predicted.
[[gnu::always_inline]] inline void copy_value(Byte* to, const Byte* from, size_t bytes) {
  if (bytes != 0) with_copier(bytes, [&](const auto& copy) { copy(to, from, bytes); });
}

inline void zero_value(Byte* to, size_t bytes) {
  alignas(kCacheLine) static constexpr Byte kZeros[2 * kCacheLine] = {};
  if (bytes > sizeof kZeros) return racy_zero(to, bytes);
  copy_value(to, kZeros, bytes);
}

// For bytes that nobody is changing.
[[gnu::always_inline]] inline bool is_same_value(const Byte* one, const Byte* other, size_t bytes) {
  if (bytes < sizeof(Word) || bytes > 16 * sizeof(Wide))
    return bytes == 0 || std::memcmp(one, other, bytes) == 0;
  if (bytes < sizeof(Wide)) {
    const auto differs = [&](size_t at) {
      return *reinterpret_cast<const Word*>(one + at) ^ *reinterpret_cast<const Word*>(other + at);
    };
    const size_t last = bytes - sizeof(Word);  // Four words, which may overlap, cover any such size.
    return (differs(0) | differs(std::min(last, sizeof(Word))) | differs(std::min(last, 2 * sizeof(Word))) |
            differs(last)) == 0;
  }
  Wide differences{};
  const auto compare = [&](size_t at) {
    differences |= *reinterpret_cast<const Wide*>(one + at) ^ *reinterpret_cast<const Wide*>(other + at);
  };
  for (size_t at = 0; at + sizeof(Wide) < bytes; at += sizeof(Wide)) compare(at);
  compare(bytes - sizeof(Wide));
  return (differences[0] | differences[1] | differences[2] | differences[3]) == 0;
}

// Copies to one place or several, around the cache, for results too large to stay in it. False if this CPU or
// these addresses do not allow it. The locked instruction that confirms the row also drains these stores.
// The hardware would stop fetching at each page's end, so it fetches a page ahead, and so into `next`: the
// value of this size that will be copied next, or null.
template <size_t kCount>
bool copy_uncached([[maybe_unused]] Byte* const (&targets)[kCount], [[maybe_unused]] const Byte* from,
                   [[maybe_unused]] size_t bytes, [[maybe_unused]] const Byte* next) {
#if defined(__SSE2__) && !defined(REPLAYCORE_THREAD_SANITIZER)
  for (const Byte* to : targets) {
    if ((reinterpret_cast<uintptr_t>(to) | bytes) % kCacheLine != 0) return false;
  }
  constexpr size_t kPiece = 16 * kCacheLine;  // Memory takes a run to one place best.
  const size_t ahead = std::min(bytes, 4 * kPiece);
  for (size_t start = 0; start < bytes; start += kPiece) {
    for (size_t target = 0; target < kCount; ++target) {
      for (size_t line = start; line < std::min(bytes, start + kPiece); line += kCacheLine) {
        if (target + 1 == kCount && line + ahead < bytes) {
          prefetch(from + line + ahead);
        } else if (target + 1 == kCount && next != nullptr) {
          prefetch(next + (line + ahead - bytes));
        }
        __m128i parts[4];
        std::memcpy(parts, from + line, kCacheLine);
        for (size_t i = 0; i < 4; ++i)
          _mm_stream_si128(reinterpret_cast<__m128i*>(targets[target] + line) + i, parts[i]);
      }
    }
  }
  return true;
#else
  return false;
#endif
}

// The same for any size and address: whole lines go around the cache where they can.
inline void copy_mostly_uncached(Byte* to, const Byte* from, size_t bytes, const Byte* next = nullptr) {
  const size_t head = std::min(bytes, -reinterpret_cast<uintptr_t>(to) % kCacheLine);
  const size_t lines = (bytes - head) / kCacheLine * kCacheLine;
  if (!copy_uncached({to + head}, from + head, lines, next)) return racy_copy(to, from, bytes);
  racy_copy(to, from, head);
  racy_copy(to + head + lines, from + head + lines, bytes - head - lines);
}

}  // namespace replaycore
