// Decodes the blobs of kSmall fields, and keeps the last frame's bases for the frames that share them.
// A blob is copied before it is decoded, so its chunk may change meanwhile. Used by one thread at a time.
#pragma once

#include <array>
#include <memory>

#include "storage/codecs/blob.h"

namespace replaycore {

class SmallDecoder {
 public:
  // Call whenever a blob that it has seen may since have been replaced.
  void forget() { decoded_ = {}; }
  // The blob lies `distance` before the end of `chunk`. False if it makes no sense.
  bool decode(const Field& field, std::span<const Byte> chunk, size_t distance, Byte* frame, size_t size);

 private:
  void prepare(size_t size);

  std::array<const Byte*, kMostBases + 1> decoded_ = {};  // the blobs whose frames `memory_` starts with
  size_t size_ = 0;                                       // of those frames
  std::unique_ptr<Byte[]> memory_;
  size_t capacity_ = 0;
};

}  // namespace replaycore
