#include "storage/codecs/stack.h"

#include <algorithm>
#include <array>
#include <map>
#include <vector>

#include "base/cpu.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace replaycore {
namespace {

template <size_t kValue>
using Fixed = std::integral_constant<size_t, kValue>;

// A constant lets the compiler unroll, and use shuffles.
template <class Run>
void with_small_count(size_t count, const Run& run) {
  switch (count) {
    case 2:
      return run(Fixed<2>{});
    case 3:
      return run(Fixed<3>{});
    case 4:
      return run(Fixed<4>{});
    case 6:
      return run(Fixed<6>{});
    default:
      return run(count);
  }
}

struct Stacking {
  size_t pixels;
  size_t pictures;
  size_t channels;
};

template <bool kJoins, class Pictures, class Channels>
void move_pixels(const Byte* __restrict from, Byte* __restrict to, size_t first, size_t pixels,
                 Pictures pictures, Channels channels) {
  for (size_t pixel = first; pixel < pixels; ++pixel) {
    for (size_t picture = 0; picture < pictures; ++picture) {
      const size_t in_value = (pixel * pictures + picture) * channels;
      const size_t in_pictures = (picture * pixels + pixel) * channels;
      for (size_t i = 0; i < channels; ++i)
        to[(kJoins ? in_value : in_pictures) + i] = from[(kJoins ? in_pictures : in_value) + i];
    }
  }
}

#ifdef __x86_64__
// Moves 32 pixels at a time, for the stacks that are beyond the compiler. Each vector that it writes is
// shuffled together from a few windows of 16 bytes.
class Shuffler {
 public:
  static constexpr size_t kTile = 32, kWindow = 16, kMostPictures = 16, kMostChannels = 8;

  Shuffler(const Stacking& stacking, bool joins) {
    const size_t depth = stacking.pictures * stacking.channels;
    // Where each byte of a tile comes from, in the order that they are written.
    std::vector<size_t> sources(kTile * depth);
    for (size_t at = 0; at < sources.size(); ++at) {
      const size_t picture = at % depth / stacking.channels;
      const size_t within = at / depth * stacking.channels + at % stacking.channels;
      if (joins) {
        sources[at] = picture * stacking.pixels * stacking.channels + within;
      } else {
        sources[picture * kTile * stacking.channels + within] = at;
      }
    }
    std::vector<std::vector<Window>> covers;
    for (size_t vector = 0; vector < depth; ++vector) {
      const size_t picture = vector / stacking.channels;
      targets_.push_back(joins ? vector * kTile
                               : picture * stacking.pixels * stacking.channels +
                                     vector % stacking.channels * kTile);
      covers.push_back(cover(std::span(sources).subspan(vector * kTile, kTile)));
      per_vector_ = std::max(per_vector_, covers.back().size());
    }
    for (std::vector<Window>& some : covers) {
      some.resize(per_vector_, some[0]);
      windows_.insert(windows_.end(), some.begin(), some.end());
    }
    from_step_ = kTile * (joins ? stacking.channels : depth);
    to_step_ = kTile * (joins ? depth : stacking.channels);
  }

  // A window may pass its tile's end, so kWindow more pixels must follow the last.
  void move(const Byte* from, Byte* to, size_t tiles) const {
    constexpr size_t kCachedTiles = 32;
    with_small_count(per_vector_, [&](auto count) {
      for (size_t tile = 0; tile < tiles; tile += kCachedTiles) {
        for (size_t i = 0; i < targets_.size(); ++i) {
          move_vectors(&windows_[i * count], count, from + tile * from_step_,
                       to + tile * to_step_ + targets_[i], std::min(kCachedTiles, tiles - tile));
        }
      }
    });
  }

 private:
  struct alignas(kTile) Window {
    std::array<Byte, kTile> shuffle;
    size_t start;
  };

  static std::vector<Window> cover(std::span<const size_t> sources) {
    std::vector<size_t> sorted(sources.begin(), sources.end());
    std::ranges::sort(sorted);
    std::vector<Window> windows;
    for (const size_t start : sorted) {
      if (!windows.empty() && start - windows.back().start < kWindow) continue;
      Window& window = windows.emplace_back(Window{{}, start});
      for (size_t i = 0; i < kTile; ++i)
        window.shuffle[i] = static_cast<Byte>(sources[i] - start < kWindow ? sources[i] - start : 0x80);
    }
    return windows;
  }

  // Writes the same vector of each tile, so that its shuffles stay in registers.
  template <class Count>
  REPLAYCORE_AVX2 void move_vectors(const Window* __restrict windows, Count count,
                                    const Byte* __restrict from, Byte* __restrict to, size_t tiles) const {
    const size_t from_step = from_step_;
    const size_t to_step = to_step_;
    for (; tiles > 0; --tiles, from += from_step, to += to_step) {
      __m256i bytes = _mm256_setzero_si256();
      for (size_t i = 0; i < count; ++i) {
        const __m128i seen = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + windows[i].start));
        const __m256i shuffle =
            _mm256_load_si256(reinterpret_cast<const __m256i*>(windows[i].shuffle.data()));
        bytes = _mm256_or_si256(bytes, _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(seen), shuffle));
      }
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), bytes);
    }
  }

  std::vector<Window> windows_;
  std::vector<size_t> targets_;
  size_t per_vector_ = 0;
  size_t from_step_ = 0;
  size_t to_step_ = 0;
};

// Returns how many pixels it has moved.
size_t shuffle_pixels(const Stacking& stacking, bool joins, const Byte* from, Byte* to) {
  constexpr size_t kMostKept = 64;
  if (!use_avx2() || (stacking.channels == 1 && stacking.pictures <= 4) ||
      stacking.pixels < 2 * Shuffler::kTile || stacking.pictures > Shuffler::kMostPictures ||
      stacking.channels > Shuffler::kMostChannels)
    return 0;
  thread_local std::map<std::array<size_t, 4>, Shuffler> kept;
  if (kept.size() > kMostKept) kept.clear();
  const size_t tiles = (stacking.pixels - Shuffler::kWindow) / Shuffler::kTile;
  kept.try_emplace({stacking.pixels, stacking.pictures, stacking.channels, size_t{joins}}, stacking, joins)
      .first->second.move(from, to, tiles);
  return tiles * Shuffler::kTile;
}
#else
size_t shuffle_pixels(const Stacking& /*stacking*/, bool /*joins*/, const Byte* /*from*/, Byte* /*to*/) {
  return 0;
}
#endif

template <bool kJoins>
void restack(const Field& field, size_t channels, const Byte* from, Byte* to) {
  const size_t pixels = field.frame_bytes();
  const size_t pictures = field.frames / channels;
  const size_t first = shuffle_pixels({pixels, pictures, channels}, kJoins, from, to);
  if (channels > 1) {
    return with_small_count(
        channels, [&](auto count) { move_pixels<kJoins>(from, to, first, pixels, pictures, count); });
  }
  vectorized([&] {
    with_small_count(pictures,
                     [&](auto count) { move_pixels<kJoins>(from, to, first, pixels, count, Fixed<1>{}); });
  });
}

}  // namespace

void split_pictures(const Field& field, size_t joined, const Byte* value, Byte* pictures) {
  restack<false>(field, joined, value, pictures);
}

void join_pictures(const Field& field, size_t joined, const Byte* pictures, Byte* value) {
  restack<true>(field, joined, pictures, value);
}

}  // namespace replaycore
