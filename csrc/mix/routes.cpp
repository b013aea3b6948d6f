#include "mix/routes.h"

#include <cmath>
#include <forward_list>

#include "base/small_list.h"
#include "port/block.h"

namespace replaycore {
namespace {

template <class From, class To>
bool cast_rows(const Byte* from, Byte* to, size_t bytes, std::span<const uint32_t> positions) {
  const size_t width = bytes / sizeof(From);
  int lost = 0;
  for (const size_t row : positions) {
    const From* values = reinterpret_cast<const From*>(from) + row * width;
    To* results = reinterpret_cast<To*>(to) + row * width;
    for (size_t i = 0; i < width; ++i) {
      results[i] = static_cast<To>(values[i]);
      if constexpr (std::is_integral_v<To>) {
        lost |= static_cast<int>(results[i] != values[i]);
      } else {
        lost |= static_cast<int>(std::isinf(results[i])) & static_cast<int>(results[i] != values[i]);
      }
    }
  }
  return lost == 0;
}

constexpr Cast kCasts[] = {
    {"float64", "float32", cast_rows<double, float>}, {"float32", "float64", cast_rows<float, double>},
    {"int64", "int32", cast_rows<int64_t, int32_t>},  {"int32", "int64", cast_rows<int32_t, int64_t>},
    {"int64", "uint8", cast_rows<int64_t, uint8_t>},  {"int64", "float32", cast_rows<int64_t, float>},
};

}  // namespace

std::span<const Cast> mix_casts() { return kCasts; }

void draw_routed(const std::function<void(const Destination&)>& draw, std::span<const Route> routes,
                 std::span<const uint32_t> positions, const MixedBatch& batch) {
  SmallList<Byte*> columns(routes.size());
  std::forward_list<Block> scratch;
  for (size_t i = 0; i < routes.size(); ++i) {
    const auto& [name, row_bytes, target, cast] = routes[i];
    if (target && !cast) {
      columns[i] = batch.columns[*target];
    } else if (target) {
      columns[i] = scratch.emplace_front(batch.rows * row_bytes).data();
    }
  }
  draw({columns.data(), batch.info, positions.data()});
  for (size_t i = 0; i < routes.size(); ++i) {
    const auto& [name, row_bytes, target, cast] = routes[i];
    if (target && cast && !kCasts[*cast].run(columns[i], batch.columns[*target], row_bytes, positions))
      fail(Fault::kValue, name, " has a value that does not fit ", kCasts[*cast].to);
  }
}

}  // namespace replaycore
