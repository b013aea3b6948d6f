#include "trajectories/batch.h"

#include "base/cpu.h"
#include "base/error.h"
#include "storage/copy.h"

namespace replaycore {
namespace {

constexpr size_t kLargestColumnBytes = size_t{1} << 46;
constexpr size_t kFetchedBytes = 8 * kCacheLine;
constexpr size_t kFetchedRecipeBytes = 4 * kCacheLine;

// Empty if it makes no sense.
std::span<const Byte> recipe_of(const Candidate& candidate, Body body) {
  const size_t distance = candidate.summary.recipe_distance();
  if (candidate.summary.kind() != ItemKind::kTrajectory || distance < sizeof(RecipeHeader) ||
      distance > body.bytes)
    return {};
  const size_t bytes = racy_load<RecipeHeader>(body.end() - distance).bytes;
  if (bytes < sizeof(RecipeHeader) || bytes > std::min(distance, kLargestRecipe)) return {};
  return {body.end() - distance, bytes};
}

[[noreturn]] void fail_damaged() { fail(Fault::kCorrupt, "an item's recipe is damaged"); }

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
  return vectorized([&] { return stage_rows(slots, candidates); });
}

// A slot's range names its chunk, whose header locates its recipe and records. Each is fetched for all the
// rows in turn, so that the cache misses overlap. Consecutive rows of one regular recipe are then copied a
// column at a time.
inline size_t TrajectoryBatch::stage_rows(const Slots& slots, std::span<Candidate> candidates) {
  for (const Candidate& candidate : candidates) slots.prefetch_range(candidate.slot);
  for (const Candidate& candidate : candidates) prefetch(&store_[slots.range(candidate.slot).first]);
  for (const Candidate& candidate : candidates) {
    const ChunkId last = slots.range(candidate.slot).last;
    const Body body = last == 0 ? Body{} : store_.body(last);
    const size_t distance = candidate.summary.recipe_distance();
    for (size_t at = 0; at < kFetchedRecipeBytes && distance <= body.bytes; at += kCacheLine)
      prefetch(body.end() - distance + at);
  }
  const Byte* records[kStagedRows];
  size_t stride = 0;
  size_t copied = 0;
  const auto copy_up_to = [&](size_t end) {
    if (copied < end) copy_regular(rows + copied, {records + copied, end - copied}, stride);
    return copied = end;
  };
  for (size_t i = 0; i < candidates.size(); ++i) {
    const ChunkRange range = slots.range(candidates[i].slot);
    Cursor first(store_);
    if (!first.open(range.first, range.index)) return copy_up_to(i);
    const std::span<const Byte> recipe = recipe_of(candidates[i], first.body_of(range.last));
    if (recipe.empty()) return copy_up_to(i);
    if (recipe.size() != recipe_.size() || !racy_equal(recipe_.data(), recipe.data(), recipe.size())) {
      copy_up_to(i);
      if (!load_recipe(slots, candidates[i], recipe)) return i;
    }
    if (rows + i == 0 || !recipe_fits_) check_fits(rows + i);
    if (first.stride() != stride) copy_up_to(i);
    stride = first.stride();
    records[i] = first.record().bytes;
    if (is_regular_ && stride >= least_stride_ && first.is_followed_by(last_record_)) {
      const size_t bytes = std::min((last_record_ + 1) * stride, kFetchedBytes);
      for (size_t at = 0; at < bytes; at += kCacheLine) prefetch(records[i] + at);
      prefetch(records[i] + bytes - 1);
      continue;
    }
    copied = copy_up_to(i) + 1;
    for (size_t part = 0; part < parts_.size(); ++part) {
      if (!copy_part(parts_[part], first, claim(columns_[part], rows + i, 1, parts_[part].column.count)))
        return i;
    }
  }
  return copy_up_to(candidates.size());
}

[[gnu::noinline]] void TrajectoryBatch::copy_regular(size_t first_row, std::span<const Byte* const> records,
                                                     size_t stride) {
  for (size_t part = 0; part < parts_.size(); ++part) {
    const RecipeColumn wanted = parts_[part].column;
    Byte* const column = claim(columns_[part], first_row, records.size(), wanted.count);
    if (wanted.field.bytes == 0) continue;
    vectorized([=] {
      const size_t bytes = wanted.field.bytes;
      const size_t offset = wanted.start * stride + wanted.field.offset;
      const size_t pitch = wanted.step * stride;
      with_copier(bytes, [=](const auto& copy) {
        Byte* out = column;
        for (const Byte* record : records) {
          for (size_t i = 0; i < wanted.count; ++i, out += bytes)
            copy(out, record + offset + i * pitch, bytes);
        }
      });
    });
  }
}

// A recipe decides how much memory is allocated, so a new one is confirmed before it is believed.
bool TrajectoryBatch::load_recipe(const Slots& slots, Candidate& candidate, std::span<const Byte> blob) {
  incoming_.resize(blob.size());
  racy_copy(incoming_.data(), blob.data(), blob.size());
  if (!slots.confirm(candidate, 0)) return false;
  recipe_.swap(incoming_);
  recipe_fits_ = false;
  try {
    parse_recipe();
  } catch (...) {
    recipe_.clear();
    throw;
  }
  return true;
}

[[gnu::noinline]] void TrajectoryBatch::parse_recipe() {
  parts_.clear();
  is_regular_ = true;
  last_record_ = least_stride_ = 0;
  recipe_schema_ = racy_load<RecipeHeader>(recipe_.data()).schema;
  for (size_t at = sizeof(RecipeHeader); at < recipe_.size();) {
    if (recipe_.size() - at < sizeof(RecipeColumn)) fail_damaged();
    const auto column = racy_load<RecipeColumn>(recipe_.data() + at);
    at += sizeof column;
    parts_.push_back({column, recipe_.data() + at});
    if (column.listed != 0) at += size_t{column.count} * sizeof(uint32_t);
    if (at > recipe_.size() || !column.field.is_valid() || column.count == 0 ||
        column.count > kLongestTrajectory)
      fail_damaged();
    is_regular_ &= column.listed == 0 && column.field.is_plain();
    last_record_ = std::max(last_record_, column.start + size_t{column.count - 1} * column.step);
    least_stride_ = std::max(least_stride_, column.field.offset + column.field.record_bytes());
  }
}

[[gnu::noinline]] void TrajectoryBatch::check_fits(size_t row) {
  if (row == 0) {
    schema_ = recipe_schema_;
    columns_.resize(parts_.size());
    for (size_t i = 0; i < parts_.size(); ++i) {
      columns_[i].step_bytes = parts_[i].column.field.sampled_bytes();
      columns_[i].ends.resize(capacity());
    }
  }
  if (recipe_schema_ != schema_) {
    fail(Fault::kValue,
         "batch: the table's items differ in structure, dtype or shape, so they cannot be stacked");
  }
  if (parts_.size() != columns_.size()) fail_damaged();
  for (size_t i = 0; i < parts_.size(); ++i) {
    const RecipeColumn& part = parts_[i].column;
    if (part.field.sampled_bytes() != columns_[i].step_bytes) fail_damaged();
    if (row > 0 && !allows_ragged_ && part.count != columns_[i].length(0)) {
      fail(Fault::kValue, "batch: column ", i, " has ", columns_[i].length(0), " steps in one item and ",
           part.count, " in another; pass pad=True to batch items of unequal length");
    }
  }
  recipe_fits_ = true;
}

// Where these rows' steps go.
Byte* TrajectoryBatch::claim(Column& column, size_t first_row, size_t row_count, size_t steps) {
  const size_t start = first_row == 0 ? 0 : column.ends[first_row - 1];
  for (size_t i = 0; i < row_count; ++i) column.ends[first_row + i] = start + (i + 1) * steps;
  if ((start + row_count * steps) * column.step_bytes > column.values.size() ||
      column.values.data() == nullptr)
    enlarge(column, first_row, first_row + row_count);
  return column.values.data() + start * column.step_bytes;
}

[[gnu::noinline]] void TrajectoryBatch::enlarge(Column& column, size_t first_row, size_t end_row) const {
  const size_t needed = column.ends[end_row - 1] * column.step_bytes;
  const size_t mean = needed / end_row + (allows_ragged_ && first_row > 0 ? needed / end_row / 2 : 0);
  if (mean > kLargestColumnBytes / capacity()) fail(Fault::kMemory, "batch: the result would be too large");
  Block larger(
      std::max(needed, allows_ragged_ ? std::min(mean * capacity(), 64 * needed) : mean * capacity()));
  if (first_row > 0)
    std::memcpy(larger.data(), column.values.data(), column.ends[first_row - 1] * column.step_bytes);
  column.values = std::move(larger);
}

[[gnu::noinline]] bool TrajectoryBatch::copy_part(const Part& part, const Cursor& first, Byte* out) {
  const RecipeColumn& wanted = part.column;
  const size_t step_bytes = wanted.field.sampled_bytes();
  const size_t least_stride = wanted.field.offset + wanted.field.record_bytes();
  const bool is_plain = wanted.field.is_plain();
  Cursor cursor = first;
  size_t at = 0;
  reader_.start();
  for (size_t i = 0; i < wanted.count; ++i, out += step_bytes) {
    const size_t record = wanted.listed != 0 ? racy_load<uint32_t>(part.listed + i * sizeof(uint32_t))
                                             : wanted.start + i * wanted.step;
    if (record < at) {
      cursor = first;
      at = 0;
    }
    if (!cursor.advance(record - std::exchange(at, record)) || cursor.stride() < least_stride) return false;
    if (is_plain) {
      racy_copy(out, cursor.record().bytes + wanted.field.offset, step_bytes);
    } else if (!reader_.read(wanted.field, cursor.record(), out)) {
      return false;
    }
  }
  return true;
}

// Unless ragged rows are allowed, `check_fits` has held each to the first's length. So it stands for all,
// here and in `pad`.
void TrajectoryBatch::check_length(const Column& column, const std::string& name, size_t steps) const {
  for (size_t row = 0; row < (allows_ragged_ ? rows : 1); ++row) {
    if (column.length(row) == steps) continue;
    fail(Fault::kValue, "sample: ", name, " should have ", steps, " steps, but an item has ",
         column.length(row));
  }
}

size_t TrajectoryBatch::pad(Column& column) const {
  if (!allows_ragged_) return column.length(0);
  size_t longest = 0;
  for (size_t row = 0; row < rows; ++row) longest = std::max(longest, column.length(row));
  if (longest * rows == column.ends[rows - 1]) return longest;
  const size_t row_bytes = longest * column.step_bytes;
  if (row_bytes > kLargestColumnBytes / rows) fail(Fault::kMemory, "batch: the result would be too large");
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
