// Collects trajectories, whose structure and lengths are known only once they are drawn. Each column's steps
// lie end to end. It keeps its rows between calls, so a timeout loses nothing.
#pragma once

#include <functional>

#include "port/block.h"
#include "storage/reader.h"
#include "table/sink.h"
#include "trajectories/recipe.h"

namespace replaycore {

class TrajectoryBatch final : public RowSink {
 public:
  struct Column {
    Block values;
    size_t step_bytes = 0;
    std::vector<size_t> ends;  // in steps, for each row
    size_t length(size_t row) const { return ends[row] - (row == 0 ? 0 : ends[row - 1]); }
  };

  TrajectoryBatch(const ChunkStore& store, size_t capacity, bool allows_ragged);

  size_t stage(const Slots& slots, std::span<Candidate> candidates) override;

  size_t capacity() const { return keys_.size(); }
  // These four describe the rows so far, of which there must be some.
  uint32_t schema() const { return schema_; }
  std::vector<Column>& columns() { return columns_; }
  // Throws unless each row has this many steps in the column.
  void check_length(const Column& column, const std::string& name, size_t steps) const;
  // Makes a column's rows equally long, with zeros, and returns that length.
  size_t pad(Column& column) const;

 private:
  struct Part {
    RecipeColumn column;
    const Byte* listed;  // inside `recipe_`
  };

  size_t stage_rows(const Slots& slots, std::span<Candidate> candidates);
  [[gnu::noinline]] bool load_recipe(const Slots& slots, Candidate& candidate, std::span<const Byte> blob);
  void parse_recipe();
  void check_fits(size_t row);
  Byte* claim(Column& column, size_t first_row, size_t row_count, size_t steps);
  void enlarge(Column& column, size_t first_row, size_t end_row) const;
  void copy_regular(size_t first_row, std::span<const Byte* const> records, size_t stride);
  bool copy_part(const Part& part, const Cursor& first, Byte* out);

  const ChunkStore& store_;
  ValueReader reader_;
  bool allows_ragged_;
  std::vector<uint64_t> keys_;
  std::vector<double> probabilities_, priorities_;
  std::vector<int64_t> table_sizes_;
  std::vector<int32_t> times_sampled_;
  std::vector<Column> columns_;
  uint32_t schema_ = 0;
  // The last recipe that was confirmed, and what it says:
  std::vector<Byte> recipe_, incoming_;
  uint32_t recipe_schema_ = 0;
  std::vector<Part> parts_;
  bool is_regular_ = false;  // plain fields, in evenly spaced records
  size_t last_record_ = 0;
  size_t least_stride_ = 0;
  bool recipe_fits_ = false;
};

}  // namespace replaycore
