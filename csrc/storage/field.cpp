#include "storage/field.h"

#include <algorithm>

#include "memory/cpu.h"
#include "memory/error.h"

namespace replaycore {
namespace {

template <class Float>
bool quantize_values(const Field& field, std::span<const Float> values, Byte* __restrict levels) {
  // The float32 nearest to a bound counts as inside it.
  const double least = std::min<double>(field.low, static_cast<float>(field.low));
  const double most = std::max<double>(field.high, static_cast<float>(field.high));
  const double low = field.low;
  const double scale = 255 / (field.high - field.low);
  return vectorized([=] {
    int outside = 0;
    for (size_t i = 0; i < values.size(); ++i) {
      const double value = values[i];
      outside |= static_cast<int>(!(value >= least)) | static_cast<int>(!(value <= most));
      const double level = (value - low) * scale + 0.5;
      levels[i] = static_cast<Byte>(static_cast<int>(level > 0 ? std::min(level, 255.0) : 0));
    }
    return outside == 0;
  });
}

// A constant depth lets the compiler use shuffles.
template <class Run>
void with_depth(size_t depth, const Run& run) {
  vectorized([&] {
    switch (depth) {
      case 2:
        return run(std::integral_constant<size_t, 2>{});
      case 3:
        return run(std::integral_constant<size_t, 3>{});
      case 4:
        return run(std::integral_constant<size_t, 4>{});
      default:
        return run(depth);
    }
  });
}

template <class Depth>
void split(const Byte* __restrict value, Byte* __restrict frames, size_t size, Depth depth) {
  for (size_t i = 0; i < size; ++i) {
    for (size_t frame = 0; frame < depth; ++frame) frames[frame * size + i] = value[i * depth + frame];
  }
}

template <class Depth>
void join(const Byte* __restrict frames, Byte* __restrict value, size_t size, Depth depth) {
  for (size_t i = 0; i < size; ++i) {
    for (size_t frame = 0; frame < depth; ++frame) value[i * depth + frame] = frames[frame * size + i];
  }
}

}  // namespace

uint32_t pack_fields(std::span<Field> fields) {
  size_t offset = 0;
  size_t step_bytes = 0;
  for (Field& field : fields) {
    step_bytes += field.bytes;
    if (!field.is_valid() || step_bytes > kLargestStep) {
      fail(Fault::kValue, "a step may have at most 1 GiB, and a stack at most ", kLargestStack, " frames");
    }
    field.offset = static_cast<uint32_t>(offset);
    offset += field.record_bytes();
  }
  return static_cast<uint32_t>(offset);
}

bool quantize(const Field& field, std::span<const float> values, Byte* levels) {
  return quantize_values(field, values, levels);
}

bool quantize(const Field& field, std::span<const double> values, Byte* levels) {
  return quantize_values(field, values, levels);
}

void dequantize(const Field& field, const Byte* levels, Byte* floats) {
  vectorized(
      [levels, floats, count = size_t{field.bytes}, low = field.low, step = (field.high - field.low) / 255] {
        for (size_t i = 0; i < count; ++i) {
          const auto value = static_cast<float>(low + levels[i] * step);
          std::memcpy(floats + i * sizeof value, &value, sizeof value);
        }
      });
}

void split_frames(const Field& field, const Byte* value, Byte* frames) {
  with_depth(field.frames, [&](auto depth) { split(value, frames, field.frame_bytes(), depth); });
}

void join_frames(const Field& field, const Byte* frames, Byte* value) {
  with_depth(field.frames, [&](auto depth) { join(frames, value, field.frame_bytes(), depth); });
}

}  // namespace replaycore
