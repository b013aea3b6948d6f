#include "trajectories/batch.h"

#include "memory/error.h"

namespace replaycore {
namespace {

constexpr size_t kLargestBatch = size_t{1} << 46;

[[noreturn]] void fail_damaged() { fail(Fault::kCorrupt, "an item's view is damaged"); }

}  // namespace

TrajectoryBatch::TrajectoryBatch(const ChunkStore& store, size_t capacity, bool allows_ragged)
    : store_(store),
      reader_(store),
      allows_ragged_(allows_ragged),
      keys_(capacity),
      probabilities_(capacity),
      priorities_(capacity),
      table_sizes_(capacity),
      times_sampled_(capacity) {
  info = {keys_.data(), probabilities_.data(), table_sizes_.data(), priorities_.data(),
          times_sampled_.data()};
}

size_t TrajectoryBatch::stage(const Slots& slots, std::span<Candidate> candidates) {
  for (const Candidate& candidate : candidates) slots.prefetch_range(candidate.slot);
  for (const Candidate& candidate : candidates) prefetch(&store_[slots.range(candidate.slot).first]);
  Cursor first(store_);
  for (const Candidate& candidate : candidates) {
    const ChunkRange range = slots.range(candidate.slot);
    if (range.last == 0 || !first.open(range.first, range.index)) continue;
    for (size_t at = 0; at < 4; ++at) prefetch(first.record().bytes + at * kCacheLine);
    for (size_t at = 0; at < 3; ++at) prefetch(store_[range.last].end() - candidate.hint() + at * kCacheLine);
  }
  for (size_t i = 0; i < candidates.size(); ++i) {
    const size_t row = rows + i;
    const ChunkRange range = slots.range(candidates[i].slot);
    if (!load_view(slots, candidates[i], range.last) || !first.open(range.first, range.index)) return i;
    if (row == 0 || !view_fits_) check_fits(row);
    for (size_t part = 0; part < parts_.size(); ++part) {
      if (!copy_part(parts_[part], first, columns_[part], row)) return i;
    }
  }
  return candidates.size();
}

// A view decides how much memory is allocated, so a new one is confirmed before it is believed.
bool TrajectoryBatch::load_view(const Slots& slots, Candidate& candidate, ChunkId chunk) {
  const size_t distance = candidate.hint();
  if (chunk == 0 || distance < sizeof(ViewHeader) || distance > store_[chunk].bytes() - sizeof(Chunk))
    return false;
  const Byte* blob = store_[chunk].end() - distance;
  const size_t bytes = racy_load<ViewHeader>(blob).bytes;
  if (bytes < sizeof(ViewHeader) || bytes > std::min(distance, kLargestView)) return false;
  incoming_.resize(bytes);
  racy_copy(incoming_.data(), blob, bytes);
  if (incoming_ == view_) return true;
  if (!slots.confirm(candidate, 0)) return false;
  view_.swap(incoming_);
  view_fits_ = false;
  try {
    parse_view();
  } catch (...) {
    view_.clear();
    throw;
  }
  return true;
}

void TrajectoryBatch::parse_view() {
  parts_.clear();
  view_schema_ = racy_load<ViewHeader>(view_.data()).schema;
  for (size_t at = sizeof(ViewHeader); at < view_.size();) {
    if (view_.size() - at < sizeof(ViewColumn)) fail_damaged();
    const auto column = racy_load<ViewColumn>(view_.data() + at);
    at += sizeof column;
    parts_.push_back({column, view_.data() + at});
    if (column.listed != 0) at += size_t{column.count} * sizeof(uint32_t);
    if (at > view_.size() || !column.field.is_valid() || column.count == 0 || column.count > kLongestSpan)
      fail_damaged();
  }
}

void TrajectoryBatch::check_fits(size_t row) {
  if (row == 0) {
    schema_ = view_schema_;
    columns_.resize(parts_.size());
    for (size_t i = 0; i < parts_.size(); ++i) {
      columns_[i].step_bytes = parts_[i].column.field.sampled_bytes();
      columns_[i].ends.resize(capacity());
    }
  }
  if (view_schema_ != schema_) {
    fail(Fault::kValue,
         "batch: the table's items differ in structure, dtype or shape, so they cannot be stacked");
  }
  if (parts_.size() != columns_.size()) fail_damaged();
  for (size_t i = 0; i < parts_.size(); ++i) {
    const ViewColumn& part = parts_[i].column;
    if (part.field.sampled_bytes() != columns_[i].step_bytes) fail_damaged();
    if (row > 0 && !allows_ragged_ && part.count != columns_[i].length(0)) {
      fail(Fault::kValue, "batch: column ", i, " has ", columns_[i].length(0), " steps in one item and ",
           part.count, " in another; pass pad=True to batch items of unequal length");
    }
  }
  view_fits_ = true;
}

bool TrajectoryBatch::copy_part(const Part& part, const Cursor& first, Column& column, size_t row) {
  const ViewColumn& view = part.column;
  const size_t start = row == 0 ? 0 : column.ends[row - 1];
  column.ends[row] = start + view.count;
  const size_t needed = column.ends[row] * column.step_bytes;
  if (needed > column.values.size() || column.values.data() == nullptr) {
    const size_t mean = needed / (row + 1) + (allows_ragged_ && row > 0 ? needed / (row + 1) / 2 : 0);
    if (mean > kLargestBatch / capacity()) fail(Fault::kMemory, "batch: the result would be too large");
    Block larger(
        std::max(needed, allows_ragged_ ? std::min(mean * capacity(), 64 * needed) : mean * capacity()));
    if (start > 0) std::memcpy(larger.data(), column.values.data(), start * column.step_bytes);
    column.values = std::move(larger);
  }
  Byte* out = column.values.data() + start * column.step_bytes;
  const size_t least_stride = view.field.offset + view.field.record_bytes();
  const bool is_plain = view.field.is_plain();
  Cursor cursor = first;
  size_t at = 0;
  reader_.start();
  for (size_t i = 0; i < view.count; ++i, out += column.step_bytes) {
    const size_t record = view.listed != 0 ? racy_load<uint32_t>(part.listed + i * sizeof(uint32_t))
                                           : view.start + i * view.step;
    if (record < at) {
      cursor = first;
      at = 0;
    }
    if (!cursor.advance(record - std::exchange(at, record)) || cursor.stride() < least_stride) return false;
    if (is_plain) {
      racy_copy(out, cursor.record().bytes + view.field.offset, column.step_bytes);
    } else if (!reader_.read(view.field, cursor.record(), out)) {
      return false;
    }
  }
  return true;
}

size_t TrajectoryBatch::pad(Column& column) const {
  size_t longest = 0;
  for (size_t row = 0; row < rows; ++row) longest = std::max(longest, column.length(row));
  if (longest * rows == column.ends[rows - 1]) return longest;
  const size_t row_bytes = longest * column.step_bytes;
  if (row_bytes > kLargestBatch / rows) fail(Fault::kMemory, "batch: the result would be too large");
  Block padded(rows * row_bytes);
  const Byte* from = column.values.data();
  for (size_t row = 0; row < rows; ++row) {
    const size_t bytes = column.length(row) * column.step_bytes;
    std::memcpy(padded.data() + row * row_bytes, from, bytes);
    std::memset(padded.data() + row * row_bytes + bytes, 0, row_bytes - bytes);
    from += bytes;
  }
  column.values = std::move(padded);
  return longest;
}

}  // namespace replaycore
