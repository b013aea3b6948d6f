#include "storage/codecs/patch.h"

#include <bit>

#include "base/cpu.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace replaycore {
namespace {

constexpr size_t kLineWords = 16;

// Bit i is set if word i of the line differs.
[[gnu::always_inline]] inline uint64_t differing_words(const Byte* a, const Byte* b) {
  uint32_t same = 0;
#ifdef __SSE2__
  const auto equal = [&](size_t part) {
    return _mm_cmpeq_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(a) + part),
                           _mm_loadu_si128(reinterpret_cast<const __m128i*>(b) + part));
  };
  same = static_cast<uint32_t>(_mm_movemask_epi8(
      _mm_packs_epi16(_mm_packs_epi32(equal(0), equal(1)), _mm_packs_epi32(equal(2), equal(3)))));
#else
  if (std::memcmp(a, b, kLineWords * 4) == 0) return 0;
  for (size_t i = 0; i < kLineWords; ++i) same |= uint32_t{std::memcmp(a + 4 * i, b + 4 * i, 4) == 0} << i;
#endif
  return same ^ 0xffff;
}

[[gnu::always_inline]] inline size_t write_patch(const Byte* base, const Byte* frame, size_t size,
                                                 size_t budget, Byte* entries) {
  Byte* out = entries;
  size_t previous = 0;
  const auto start_of = [&](size_t word) { return std::min(word * 4, size - 4); };
  const auto emit = [&](size_t word) {
    do {  // A long gap is bridged by words that did not change.
      const size_t gap = std::min<size_t>(word - previous, 255);
      previous += gap;
      *out = static_cast<Byte>(gap);
      std::memcpy(out + 1, frame + start_of(previous), 4);
      out += kPatchEntry;
    } while (previous != word);
  };
  const auto over_budget = [&] { return static_cast<size_t>(out - entries) > budget; };

  size_t word = 0;
  // Where words differ cannot be predicted, so there is one loop over them for several lines.
  const auto emit_lines = [&](size_t lines) {
    uint64_t differing = 0;
    for (size_t at = 0; at < lines * kLineWords; at += kLineWords)
      differing |= differing_words(base + (word + at) * 4, frame + (word + at) * 4) << at;
    for (; differing != 0; differing &= differing - 1)
      emit(word + static_cast<size_t>(std::countr_zero(differing)));
    word += lines * kLineWords;
  };
  while ((word + kPatchGroupWords) * 4 <= size && !over_budget()) emit_lines(kPatchGroupWords / kLineWords);
  if (over_budget()) return kNoPatch;
  emit_lines((size / 4 - word) / kLineWords);
  for (; word * 4 < size; ++word) {
    if (std::memcmp(base + start_of(word), frame + start_of(word), 4) != 0) emit(word);
  }
  return over_budget() ? kNoPatch : static_cast<size_t>(out - entries) / kPatchEntry;
}

}  // namespace

size_t make_patch(const Byte* base, const Byte* frame, size_t size, size_t budget, Byte* entries) {
  return vectorized([=] { return write_patch(base, frame, size, budget, entries); });
}

}  // namespace replaycore
