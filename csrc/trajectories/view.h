// A trajectory's view: a blob that says which records make each of its columns. Records are counted from the
// item's first, so items of one shape share one view. Checkpoints hold views in this form:
//
//   ViewHeader, then for each column a ViewColumn, followed by `count` u32 record numbers if it is listed.
#pragma once

#include "storage/field.h"

namespace replaycore {

inline constexpr size_t kLargestView = size_t{64} << 20;

struct ViewHeader {
  uint32_t bytes;   // of the whole view
  uint32_t schema;  // in the catalog: the item's structure, dtypes and shapes
};

struct ViewColumn {
  Field field;
  uint32_t count;
  uint32_t start;
  uint32_t step;
  uint32_t listed;  // If not, the records are start, start + step, and so on.
};

}  // namespace replaycore
