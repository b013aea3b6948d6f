#include "storage/codecs/palette.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/cpu.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace replaycore {
namespace {

constexpr size_t kOneValue = 0, kUnpacked = 8;  // the widths that have no palette

constexpr size_t palette_size(size_t width) { return (size_t{1} << width) - 1; }
constexpr size_t code_bytes(size_t count, size_t width) { return (count * width + 7) / 8; }

template <class Run>
auto with_width(size_t width, const Run& run) {
  if (width == 1) return run(std::integral_constant<size_t, 1>{});
  if (width == 2) return run(std::integral_constant<size_t, 2>{});
  return run(std::integral_constant<size_t, 4>{});
}

uint64_t word_at(const Byte* bytes) {
  uint64_t word = 0;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

// A run's values, the commonest first.
class Census {
 public:
  explicit Census(std::span<const Byte> bytes) {
    std::array<uint32_t, 256> counts = {};
    size_t at = 0;
    for (; at + 8 <= bytes.size(); at += 8) {
      if (word_at(&bytes[at]) == 0) continue;
      for (size_t i = 0; i < 8; ++i) ++counts[bytes[at + i]];
    }
    for (; at < bytes.size(); ++at) ++counts[bytes[at]];
    size_t zeros = bytes.size();
    for (size_t value = 1; value < counts.size(); ++value) {
      zeros -= counts[value];
      entries_[distinct_] = uint64_t{counts[value]} << 8 | value;
      distinct_ += counts[value] != 0 ? 1 : 0;
    }
    if (zeros != 0) entries_[distinct_++] = zeros << 8;
    std::sort(entries_.begin(), entries_.begin() + static_cast<ptrdiff_t>(distinct_), std::greater());
    for (size_t rank = distinct_; rank-- > 0;) from_[rank] = from_[rank + 1] + (entries_[rank] >> 8);
  }

  struct Choice {
    size_t cost;
    size_t width;
  };
  // How best to pack the bytes of this rank and later ones.
  Choice choose(size_t rank, int palettes) const {
    if (rank >= distinct_) return {0, kUnpacked};
    if (rank + 1 == distinct_) return {2, kOneValue};
    const size_t count = from_[rank];
    Choice best{1 + count, kUnpacked};
    for (size_t width = 1; width <= 4 && palettes > 0; width *= 2) {
      const size_t next = std::min(rank + palette_size(width), distinct_);
      // Codes that are nearly all zero shrink in their turn. Each palette must also pay for its time.
      const size_t codes = std::min(code_bytes(count, width), from_[rank + 1] + count * width / 64);
      const size_t cost = 2 + palette_size(width) + codes + count / 16 + choose(next, palettes - 1).cost;
      if (cost < best.cost) best = {cost, width};
    }
    return best;
  }
  Byte value(size_t rank) const { return static_cast<Byte>(entries_[std::min(rank, distinct_ - 1)]); }

 private:
  std::array<uint64_t, 256> entries_;  // a count, and below it the value
  std::array<size_t, 257> from_ = {};  // the bytes of each rank and later ones
  size_t distinct_ = 0;
};

// Fills `codes`, moves the escapes to the front of `bytes`, and returns their count.
template <size_t kWidth>
size_t split_escapes(std::span<Byte> bytes, const Byte* palette, Byte* codes) {
  constexpr size_t kEscape = palette_size(kWidth);
  std::array<Byte, 256> code_of;
  code_of.fill(kEscape);
  for (size_t code = kEscape; code-- > 0;) code_of[palette[code]] = static_cast<Byte>(code);
  const uint64_t all_commonest = palette[0] * uint64_t{0x0101010101010101};
  Byte* escapes = bytes.data();
  const auto split = [&](size_t at, size_t count) {
    size_t bits = 0;
    for (size_t i = 0; i < count; ++i) {
      const Byte byte = bytes[at + i];
      const size_t code = code_of[byte];
      *escapes = byte;
      escapes += (code + 1) >> kWidth;
      bits |= code << (i * kWidth);
    }
    for (size_t i = 0; i < code_bytes(count, kWidth); ++i)
      codes[at / 8 * kWidth + i] = static_cast<Byte>(bits >> (8 * i));
  };
  size_t at = 0;
  for (; at + 8 <= bytes.size(); at += 8) {
    if (word_at(&bytes[at]) != all_commonest) split(at, 8);
  }
  split(at, bytes.size() - at);
  return static_cast<size_t>(escapes - bytes.data());
}

void pack_nested(std::span<Byte> bytes, std::vector<Byte>& out, int palettes) {
  const Census census(bytes);
  for (size_t rank = 0; !bytes.empty();) {
    const size_t width = census.choose(rank, palettes).width;
    out.push_back(static_cast<Byte>(width));
    if (width == kOneValue) return out.push_back(bytes[0]);
    if (width == kUnpacked) {
      out.insert(out.end(), bytes.begin(), bytes.end());
      return;
    }
    for (size_t i = 0; i < palette_size(width); ++i) out.push_back(census.value(rank++));
    const Byte* palette = &out[out.size() - palette_size(width)];
    std::vector<Byte> codes(code_bytes(bytes.size(), width));
    bytes = bytes.first(
        with_width(width, [&](auto bits) { return split_escapes<bits>(bytes, palette, codes.data()); }));
    pack_nested(codes, out, --palettes);
  }
}

// The codes must be followed by zeros.
template <size_t kWidth>
size_t count_escapes(const Byte* codes, size_t bytes) {
  size_t count = 0;
  for (size_t at = 0; at < bytes; at += 8) {
    uint64_t word = word_at(codes + at);
    if (kWidth >= 2) word &= word >> 1 & 0x5555555555555555;
    if (kWidth == 4) word &= word >> 2 & 0x1111111111111111;
    count += static_cast<size_t>(std::popcount(word));
  }
  return count;
}

// In both of these the escapes end where `out` does, so each is read before its place is written.
template <size_t kWidth>
void merge_escapes(const Byte* palette, const Byte* codes, const Byte* escapes, Byte* out, size_t count) {
  for (size_t at = 0; at < count; at += 8, codes += kWidth) {
    size_t bits = 0;
    for (size_t i = 0; i < kWidth; ++i) bits |= size_t{codes[i]} << (8 * i);
    Byte group[8];
    std::memset(group, palette[0], sizeof group);
    for (size_t i = 0; bits != 0 && i < 8; ++i) {
      const size_t code = bits >> (i * kWidth) & palette_size(kWidth);
      const size_t is_escape = (code + 1) >> kWidth;
      group[i] = static_cast<Byte>(palette[code] | (*escapes & -is_escape));
      escapes += is_escape;
    }
    std::memcpy(out + at, group, sizeof group);
  }
}

#ifdef __x86_64__
// For each mask, a shuffle that deals bytes out to its set bits.
constexpr auto kDeals = [] {
  std::array<uint64_t, 256> deals = {};
  for (size_t mask = 0; mask < deals.size(); ++mask) {
    for (uint64_t bit = 0, next = 0; bit < 8; ++bit)
      deals[mask] |= ((mask >> bit & 1) != 0 ? next++ : 0x80) << (8 * bit);
  }
  return deals;
}();

// Cuts each of the first eight bytes into two of kBits bits.
template <int kBits>
REPLAYCORE_AVX2 __m128i halves(__m128i codes) {
  return _mm_and_si128(_mm_unpacklo_epi8(codes, _mm_srli_epi16(codes, kBits)),
                       _mm_set1_epi8((1 << kBits) - 1));
}

// Deals escapes out to the set bits of a mask's two bytes, and leaves zeros elsewhere.
REPLAYCORE_AVX2 inline __m128i deal(const Byte*& escapes, size_t low, size_t high) {
  const auto eight = [](const void* bytes) { return _mm_loadl_epi64(static_cast<const __m128i*>(bytes)); };
  const __m128i first = _mm_shuffle_epi8(eight(escapes), eight(&kDeals[low]));
  escapes += std::popcount(low);
  const __m128i second = _mm_shuffle_epi8(eight(escapes), eight(&kDeals[high]));
  escapes += std::popcount(high);
  return _mm_unpacklo_epi64(first, second);
}

template <size_t kWidth>
REPLAYCORE_AVX2 void merge_escapes_avx2(const Byte* palette, const Byte* codes, const Byte* escapes,
                                        Byte* out, size_t count) {
  const __m128i values = _mm_loadu_si128(reinterpret_cast<const __m128i*>(palette));
  const auto store = [&](size_t at, __m128i bytes) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out + at), bytes);
  };
  if (kWidth == 1 && palette[0] == 0) {  // The codes are the masks.
    size_t at = 0;
    for (; at + 64 <= count; at += 64, codes += 8) {
      if (word_at(codes) == 0) {
        std::memset(out + at, 0, 64);
        continue;
      }
      for (size_t i = 0; i < 4; ++i) store(at + 16 * i, deal(escapes, codes[2 * i], codes[2 * i + 1]));
    }
    for (; at < count; at += 16, codes += 2) store(at, deal(escapes, codes[0], codes[1]));
    return;
  }
  for (size_t at = 0; at < count; at += 16, codes += 2 * kWidth) {
    __m128i each = halves<4>(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(codes)));
    if constexpr (kWidth <= 2) each = halves<2>(each);
    if constexpr (kWidth == 1) each = halves<1>(each);
    const auto mask =
        static_cast<size_t>(_mm_movemask_epi8(_mm_cmpeq_epi8(each, _mm_set1_epi8(palette_size(kWidth)))));
    store(at, _mm_or_si128(_mm_shuffle_epi8(values, each), deal(escapes, mask & 0xff, mask >> 8)));
  }
}
#endif

bool unpack_nested(std::span<const Byte>& packed, Byte* out, size_t count, Byte* scratch, int palettes) {
  if (count == 0) return true;
  if (packed.empty()) return false;
  const size_t width = packed[0];
  const bool has_palette = (width == 1 || width == 2 || width == 4) && palettes > 0;
  const size_t given = has_palette ? palette_size(width) : width == kOneValue ? 1 : count;
  if (packed.size() <= given) return false;
  const Byte* values = &packed[1];
  packed = packed.subspan(1 + given);
  if (width == kOneValue) std::memset(out, *values, count);
  if (width == kUnpacked) std::memcpy(out, values, count);
  if (!has_palette) return width == kOneValue || width == kUnpacked;

  Byte palette[16] = {};
  std::memcpy(palette, values, given);
  const size_t bytes = code_bytes(count, width);
  Byte* const codes = std::exchange(scratch, scratch + bytes + kRunSlack);
  if (!unpack_nested(packed, codes, bytes, scratch, palettes - 1)) return false;
  codes[bytes - 1] &= static_cast<Byte>(0xff >> (8 * bytes - count * width));
  std::memset(codes + bytes, 0, kRunSlack);
  return with_width(width, [&](auto bits) {
    const size_t escaped = vectorized([&] { return count_escapes<bits>(codes, bytes); });
    Byte* escapes = out + count - escaped;
    if (!unpack_nested(packed, escapes, escaped, scratch, palettes - 1)) return false;
#ifdef __x86_64__
    if (use_avx2()) {
      merge_escapes_avx2<bits>(palette, codes, escapes, out, count);
      return true;
    }
#endif
    merge_escapes<bits>(palette, codes, escapes, out, count);
    return true;
  });
}

}  // namespace

void pack_run(std::span<Byte> bytes, std::vector<Byte>& out) { pack_nested(bytes, out, kMostNestedPalettes); }

bool unpack_run(std::span<const Byte>& packed, Byte* out, size_t count, Byte* scratch) {
  return unpack_nested(packed, out, count, scratch, kMostNestedPalettes);
}

}  // namespace replaycore
