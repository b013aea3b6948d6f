#include "storage/codecs/small_decoder.h"

#include "storage/codecs/prediction.h"

namespace replaycore {

void SmallDecoder::prepare(size_t size) {
  if (std::exchange(size_, size) != size) forget();
  const size_t needed = (decoded_.size() + 1) * padded_to_blocks(size) + prediction_scratch(size);
  if (needed <= capacity_) return;
  memory_.reset(new Byte[needed]);  // Most of it is never touched.
  capacity_ = needed;
}

bool SmallDecoder::decode(const Field& field, std::span<const Byte> chunk, size_t distance, Byte* frame,
                          size_t size) {
  std::array<std::pair<const Byte*, BlobHeader>, kMostBases + 1>
      lineage;  // the frame first, and its root last
  size_t count = 0;
  for (bool more = true; more; ++count) {
    if (count == lineage.size() || distance > chunk.size()) return false;
    const Byte* blob = chunk.last(distance).data();
    const BlobHeader header = BlobHeader::read(field, blob, distance, size);
    if (header.bytes == 0 || header.bytes > kPatchHeader + size) return false;
    lineage[count] = {blob, header};
    more = header.has_base();
    distance = header.base;
  }
  if (lineage[0].second.base == kRawFrame) {
    racy_copy(frame, lineage[0].first + kRawHeader, size);
    return true;
  }

  prepare(size);
  const size_t padded = padded_to_blocks(size);
  const auto place = [&](size_t number) { return memory_.get() + number * padded; };
  Byte* const copy = place(decoded_.size());
  for (size_t level = 0; level < count; ++level) {
    const auto& [blob, header] = lineage[count - 1 - level];
    if (decoded_[level] == blob) continue;
    std::fill(decoded_.begin() + static_cast<ptrdiff_t>(level), decoded_.end(), nullptr);
    if (header.base == kRawFrame) {
      racy_copy(place(level), blob + kRawHeader, size);
      std::memset(place(level) + size, 0, padded - size);
    } else {
      const size_t bytes = header.bytes - kPatchHeader;
      racy_copy(copy, blob + kPatchHeader, bytes);
      if (!decode_predicted({copy, bytes}, level == 0 ? nullptr : place(level - 1), place(level), size,
                            copy + padded))
        return false;
    }
    decoded_[level] = blob;
  }
  std::memcpy(frame, place(count - 1), size);
  return true;
}

}  // namespace replaycore
