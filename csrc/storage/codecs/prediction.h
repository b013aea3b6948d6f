// The codec of compress="small". A frame, padded with zeros to whole blocks of 16 bytes, is predicted block
// by block from a *source*: a shifted place in its base, or an earlier place in itself. With no base, zeros
// stand in for one. What the predictions miss is mostly zero, and is packed as palette.h says.
//
//   a run with a choice for each block,    a run with each byte's difference,    a number for each new source
//
// A choice of 0 keeps the last block's source, 1 takes a new one, and any other is the source remembered
// under it. kStill, the base unshifted, is where a frame starts. New sources are remembered under 3 to 255 in
// turn. docs/checkpoint-format.md has the details.
#pragma once

#include <span>
#include <vector>

#include "storage/field.h"

namespace replaycore {

inline constexpr size_t kBlockBytes = 16;
inline size_t padded_to_blocks(size_t size) { return round_up(size, kBlockBytes); }

// A frame that others are predicted from.
struct PredictionBase {
  void assign(const Byte* frame, size_t size);

  std::vector<Byte> bytes;       // padded
  std::vector<uint32_t> places;  // for a hash of eight bytes, the last place that has them
};

// `base` may be null. The result lasts until this thread's next call, and may be larger than the frame.
std::span<const Byte> encode_predicted(const PredictionBase* base, const Byte* frame, size_t size,
                                       Raster raster);

// `encoded` may hold anything, but must not change. `base`, unless it is null, and `frame` have the padded
// size, and `scratch` has prediction_scratch(size).
bool decode_predicted(std::span<const Byte> encoded, const Byte* base, Byte* frame, size_t size,
                      Byte* scratch);
size_t prediction_scratch(size_t size);

}  // namespace replaycore
