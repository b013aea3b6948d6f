#include "storage/codecs/rows.h"

#include <array>

#include "base/narrow.h"
#include "storage/codecs/patch.h"

namespace replaycore {
namespace {

constexpr uint32_t kMostLag = 32;

class RecentPictures {
 public:
  void add(const Byte* picture) { pictures_[count_++ % kMostLag] = picture; }
  // Null if there are not so many. Zero is the last one.
  const Byte* before(size_t lag) const {
    return lag < count_ ? pictures_[(count_ - 1 - lag) % kMostLag] : nullptr;
  }

 private:
  std::array<const Byte*, kMostLag> pictures_;
  size_t count_ = 0;
};

// Calls `use` with each picture of a row, and how many came before it there, until it returns false.
template <class Use>
bool each_picture(const PictureRows& rows, size_t row, const Use& use) {
  size_t number = 0;
  for (const auto& [bytes, pictures] : rows.columns) {
    for (size_t i = 0; i < pictures; ++i) {
      if (!use(bytes + (row * pictures + i) * rows.picture_bytes, number++)) return false;
    }
  }
  return true;
}

}  // namespace

size_t pack_rows(const PictureRows& rows, size_t count, std::span<Byte> out) {
  const size_t size = rows.picture_bytes;
  const size_t budget = size / 2;
  RecentPictures recent;
  uint32_t usual_lag = 0;
  size_t used = 0;
  const auto pack = [&](const Byte* picture, size_t earlier) {
    uint32_t head = kMostLag;
    if (out.size() - used < sizeof head + std::max(size, patch_room(budget, size))) return false;
    Byte* const body = &out[used + sizeof head];
    const auto repeats = [&](uint32_t lag) {
      return lag < earlier && std::memcmp(picture, recent.before(lag), size) == 0;
    };
    if (repeats(usual_lag)) head = usual_lag;
    for (uint32_t lag = 0; head == kMostLag && lag < std::min<size_t>(earlier, kMostLag); ++lag) {
      if (lag != usual_lag && repeats(lag)) head = usual_lag = lag;
    }
    if (head == kMostLag) {
      const Byte* last = recent.before(0);
      const size_t entries = last == nullptr ? kNoPatch : make_patch(last, picture, size, budget, body);
      if (entries == kNoPatch) std::memcpy(body, picture, size);
      if (entries != kNoPatch) head = entries == 0 ? 0 : narrow<uint32_t>(kMostLag + entries);
      used += entries == kNoPatch ? size : entries * kPatchEntry;
    }
    std::memcpy(body - sizeof head, &head, sizeof head);
    used += sizeof head;
    recent.add(picture);
    return true;
  };
  for (size_t row = 0; row < count; ++row) {
    if (!each_picture(rows, row, pack)) return 0;
  }
  return used;
}

bool unpack_rows(std::span<const Byte> packed, const PictureRows& rows, std::span<const int64_t> places) {
  const size_t size = rows.picture_bytes;
  RecentPictures recent;
  const auto unpack = [&](Byte* picture, size_t /*earlier*/) {
    if (packed.size() < sizeof(uint32_t)) return false;
    const auto head = racy_load<uint32_t>(packed.data());
    packed = packed.subspan(sizeof head);
    const size_t entries = head - std::min(head, kMostLag);
    const size_t bytes = head == kMostLag ? size : entries * kPatchEntry;
    const Byte* from = head == kMostLag ? packed.data() : recent.before(head < kMostLag ? head : 0);
    if (from == nullptr || packed.size() < bytes) return false;
    std::memmove(picture, from, size);
    apply_patch(packed.data(), entries, picture, size);
    packed = packed.subspan(bytes);
    recent.add(picture);
    return true;
  };
  return std::ranges::all_of(places, [&](int64_t row) { return each_picture(rows, row, unpack); }) &&
         packed.empty();
}

}  // namespace replaycore
