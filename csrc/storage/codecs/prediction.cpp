#include "storage/codecs/prediction.h"

#include <algorithm>
#include <array>
#include <bit>

#include "storage/codecs/palette.h"

namespace replaycore {
namespace {

constexpr size_t kKeep = 0, kNewSource = 1, kStill = 2, kChoices = 256;

// Twice the distance back in the frame, plus one; or twice the zigzag code of the shift in the base.
using Source = uint32_t;
constexpr Source in_frame(size_t distance) { return static_cast<Source>(2 * distance + 1); }
constexpr Source in_base(int64_t shift) {
  return static_cast<Source>(shift < 0 ? -4 * shift - 2 : 4 * shift);
}
constexpr size_t next_choice(size_t choice) { return choice + 1 == kChoices ? kStill + 1 : choice + 1; }

using Lanes [[gnu::vector_size(kBlockBytes)]] = Byte;

Lanes block_at(const Byte* bytes) {
  Lanes block;
  std::memcpy(&block, bytes, sizeof block);
  return block;
}

// Where a source finds its predictions, and for which blocks it has any.
struct Origin {
  const Byte* start;  // predicts the block at `first`
  uint32_t first;
  uint32_t places;

  static Origin of(Source source, const Byte* base, const Byte* frame, size_t size) {
    const bool is_own = (source & 1) != 0;
    const bool is_back = (source & 3) != 0;
    const size_t distance = is_own ? source / 2 : (size_t{source} + 2) / 4;
    if (distance > size - kBlockBytes || (is_own && distance < kBlockBytes)) return {base, 0, 0};
    return {is_own ? frame : base + (is_back ? 0 : distance), static_cast<uint32_t>(is_back ? distance : 0),
            static_cast<uint32_t>(size - kBlockBytes - distance + 1)};
  }
  bool covers(size_t at) const { return at - first < places; }
  Lanes predict(size_t at) const { return block_at(start + (at - first)); }
};

constexpr size_t kHashedBytes = 8;
size_t index_entries(size_t size) { return std::clamp<size_t>(std::bit_floor(size) / 2, 64, 1 << 16); }
size_t hash_at(const Byte* bytes, size_t entries) {
  uint64_t word = 0;
  std::memcpy(&word, bytes, kHashedBytes);
  return (word * 0x9e3779b97f4a7c15 >> 48) & (entries - 1);
}

// About the bits that these differences will take.
uint32_t cost_of(Lanes differences) {
  const Lanes bits = (Lanes(differences != 0) & 5) + (Lanes(differences + 7 > 14) & 7);
  uint64_t words[2];
  std::memcpy(words, &bits, sizeof words);
  return static_cast<uint32_t>((words[0] + words[1]) * 0x0101010101010101 >> 56);
}

void assign_padded(std::vector<Byte>& padded, const Byte* frame, size_t size) {
  padded.assign(frame, frame + size);
  padded.resize(padded_to_blocks(size));
}

bool take_source(std::span<const Byte>& encoded, Source& source) {
  source = 0;
  for (int shift = 0; shift < 32 && !encoded.empty(); shift += 7) {
    const Byte byte = encoded[0];
    encoded = encoded.subspan(1);
    source |= Source{byte & 0x7fU} << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

// Takes, for each block in turn, the cheapest of a few likely sources.
class Predictor {
 public:
  std::span<const Byte> encode(const PredictionBase* base, const Byte* frame, size_t size, Raster raster) {
    start(base, frame, size, raster);
    for (size_t at = 0; at < size_; at += kBlockBytes) {
      Lanes differences = block_at(&frame_[at]);
      Candidate best{sources_[choice_], kNoCost};
      if (origin_.covers(at)) best.cost = cost_of(differences - origin_.predict(at));
      if (best.cost > kChoiceCost) {
        search(at, best);
        if (best.source != sources_[choice_]) choices_[at / kBlockBytes] = turn_to(best.source);
      }
      used_[at / kBlockBytes] = best.source;
      differences -= origin_.predict(at);
      std::memcpy(&differences_[at], &differences, kBlockBytes);
    }
    encoded_.clear();
    pack_run(choices_, encoded_);
    pack_run(differences_, encoded_);
    encoded_.insert(encoded_.end(), new_sources_.begin(), new_sources_.end());
    return encoded_;
  }

 private:
  static constexpr uint32_t kChoiceCost = 8, kNewSourceCost = 28, kStallCost = 12, kNoCost = 1000;  // in bits
  static constexpr size_t kWholePixels = 3 * kBlockBytes;  // of up to four channels

  struct Candidate {
    Source source;
    uint32_t cost;
  };

  void start(const PredictionBase* base, const Byte* frame, size_t size, Raster raster) {
    assign_padded(frame_, frame, size);
    size_ = frame_.size();
    if (base == nullptr) zeros_.resize(size_);
    base_ = base != nullptr ? base->bytes.data() : zeros_.data();
    base_places_ = base != nullptr ? base->places.data() : nullptr;
    places_.assign(index_entries(size_), 0);
    indexed_ = 0;
    differences_.resize(size_);
    choices_.assign(size_ / kBlockBytes, kKeep);
    used_.resize(choices_.size());
    new_sources_.clear();
    sources_.fill(in_base(0));
    choice_by_hash_.fill(kStill);
    recent_.fill(in_base(0));
    choice_ = newest_ = kStill;
    origin_ = origin_of(in_base(0));

    const int64_t pixel = raster.pixel_bytes;
    const int64_t row = raster.row_bytes;
    row_blocks_ = raster.row_bytes / kBlockBytes;
    const Source neighbours[] = {in_base(0),
                                 in_frame(raster.row_bytes),
                                 in_frame(kWholePixels),
                                 in_base(pixel),
                                 in_base(-pixel),
                                 in_base(row),
                                 in_base(-row)};
    neighbours_.clear();
    for (const Source source : std::span(neighbours).first(base != nullptr ? std::size(neighbours) : 3))
      neighbours_.emplace_back(source, origin_of(source));
  }

  Origin origin_of(Source source) const { return Origin::of(source, base_, frame_.data(), size_); }
  // Whether the decoder would load parts of two blocks that it has only just stored.
  static bool stalls(Source source) {
    return (source & 1) != 0 && source / 2 < 8 * kBlockBytes && source / 2 % kBlockBytes != 0;
  }
  static size_t hash_of(Source source) { return source * 0x9e3779b1U >> 22; }

  void search(size_t at, Candidate& best) {
    const Lanes block = block_at(&frame_[at]);
    const auto weigh = [&](Source source, Origin origin) {
      if (!origin.covers(at)) return;
      const bool is_known = sources_[choice_by_hash_[hash_of(source)]] == source;
      const uint32_t cost = cost_of(block - origin.predict(at)) + (is_known ? kChoiceCost : kNewSourceCost) +
                            (stalls(source) ? kStallCost : 0);
      best = cost < best.cost ? Candidate{source, cost} : best;
    };
    const auto consider = [&](Source source) { weigh(source, origin_of(source)); };
    for (const auto& [source, origin] : neighbours_) weigh(source, origin);
    if (best.cost == kChoiceCost) return;
    for (const Source source : recent_) consider(source);
    if (const size_t number = at / kBlockBytes; row_blocks_ != 0 && number > row_blocks_) {
      consider(used_[number - row_blocks_]);
      consider(used_[number - row_blocks_ - 1]);
    }
    if (best.cost <= kNewSourceCost) return;
    const size_t entries = places_.size();
    // Stretches that needed no search are left out: the base has them.
    for (indexed_ = std::max(indexed_, at - std::min(at, 2 * kBlockBytes)); indexed_ + kHashedBytes <= at;
         ++indexed_)
      places_[hash_at(&frame_[indexed_], entries)] = static_cast<uint32_t>(indexed_);
    for (size_t part = at; part < at + kBlockBytes; part += kHashedBytes) {
      const size_t hash = hash_at(&frame_[part], entries);
      consider(in_frame(part - places_[hash]));
      if (base_places_ != nullptr) consider(in_base(base_places_[hash] - static_cast<int64_t>(part)));
    }
  }

  // Returns the choice that says so.
  Byte turn_to(Source source) {
    if (std::ranges::find(recent_, sources_[choice_]) == recent_.end()) {
      std::shift_right(recent_.begin(), recent_.end(), 1);
      recent_[0] = sources_[choice_];
    }
    origin_ = origin_of(source);
    Byte& known = choice_by_hash_[hash_of(source)];
    choice_ = source == in_base(0) ? kStill : known;
    if (sources_[choice_] == source) return static_cast<Byte>(choice_);
    choice_ = newest_ = next_choice(newest_);
    known = static_cast<Byte>(choice_);
    sources_[choice_] = source;
    for (; source >= 0x80; source >>= 7) new_sources_.push_back(static_cast<Byte>(source | 0x80));
    new_sources_.push_back(static_cast<Byte>(source));
    return kNewSource;
  }

  size_t size_ = 0;  // padded
  const Byte* base_ = nullptr;
  const uint32_t* base_places_ = nullptr;
  std::vector<Byte> frame_, zeros_, differences_, choices_, new_sources_, encoded_;
  std::vector<uint32_t> places_;
  size_t indexed_ = 0;

  std::array<Source, kChoices> sources_;
  std::array<Byte, 1024> choice_by_hash_;
  size_t choice_ = kStill;
  size_t newest_ = kStill;
  Origin origin_;

  std::vector<std::pair<Source, Origin>> neighbours_;
  std::array<Source, 4> recent_;
  std::vector<Source> used_;  // by each block
  size_t row_blocks_ = 0;
};

}  // namespace

void PredictionBase::assign(const Byte* frame, size_t size) {
  assign_padded(bytes, frame, size);
  const size_t entries = index_entries(bytes.size());
  places.assign(entries, 0);
  for (size_t at = 0; at + kHashedBytes <= size; ++at)
    places[hash_at(frame + at, entries)] = static_cast<uint32_t>(at);
}

std::span<const Byte> encode_predicted(const PredictionBase* base, const Byte* frame, size_t size,
                                       Raster raster) {
  thread_local Predictor predictor;  // A thousand streams need not have one each.
  return predictor.encode(base, frame, size, raster);
}

size_t prediction_scratch(size_t size) {
  size = padded_to_blocks(size);
  return size / kBlockBytes + size + kRunSlack + std::max(size, run_scratch(size));
}

bool decode_predicted(std::span<const Byte> encoded, const Byte* base, Byte* frame, size_t size,
                      Byte* scratch) {
  size = padded_to_blocks(size);
  Byte* const choices = scratch;
  Byte* const differences = choices + size / kBlockBytes;
  Byte* const rest = differences + size + kRunSlack;
  if (!unpack_run(encoded, choices, size / kBlockBytes, rest) ||
      !unpack_run(encoded, differences, size, rest))
    return false;
  if (base == nullptr) base = static_cast<Byte*>(std::memset(rest, 0, size));

  std::array<Origin, kChoices> origins = {};
  origins[kStill] = Origin::of(in_base(0), base, frame, size);
  size_t current = kStill;
  size_t newest = kStill;
  const auto restore = [&](Origin origin, size_t at) {
    const Lanes block = origin.predict(at) + block_at(differences + at);
    std::memcpy(frame + at, &block, sizeof block);
  };
  constexpr size_t kStride = sizeof(uint64_t) * kBlockBytes;
  for (size_t at = 0; at < size;) {
    const size_t end = std::min(at + kStride, size);
    uint64_t some = 0;  // the next eight choices, which are often all kKeep
    std::memcpy(&some, choices + at / kBlockBytes, sizeof some);
    if (const Origin origin = origins[current]; some == 0 && origin.covers(at + kStride - kBlockBytes)) {
      for (size_t i = 0; i < kStride; i += kBlockBytes) restore(origin, at + i);
      at = end;
    }
    for (; at < end; at += kBlockBytes, some >>= 8) {
      size_t choice = some & 0xff;
      if (choice == kNewSource) [[unlikely]] {
        Source source = 0;
        if (!take_source(encoded, source)) return false;
        choice = newest = next_choice(newest);
        origins[choice] = Origin::of(source, base, frame, size);
      }
      current = choice | (current & -size_t{choice == kKeep});  // A branch here would often be mispredicted.
      if (!origins[current].covers(at)) return false;
      restore(origins[current], at);
    }
  }
  return encoded.empty();
}

}  // namespace replaycore
