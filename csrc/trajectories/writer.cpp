#include "trajectories/writer.h"

#include "base/narrow.h"
#include "engine/chunk_plan.h"

namespace replaycore {
namespace {

template <class T>
void append_bytes(std::vector<Byte>& out, const T& value) {
  const auto* bytes = reinterpret_cast<const Byte*>(&value);
  out.insert(out.end(), bytes, bytes + sizeof value);
}

[[noreturn]] void fail_too_long() {
  fail(Fault::kValue, "create_item: an item may span at most ", kLongestTrajectory, " steps");
}

}  // namespace

TrajectoryWriter::TrajectoryWriter(Engine& engine, size_t keep_alive)
    : engine_(engine),
      log_(engine),
      default_keep_alive_(keep_alive),
      longest_keep_alive_(keep_alive),
      outboxes_(engine.table_count()) {
  log_.set_fields({}, 0);
  update_plan();
}

// The parent goes on filling and recycling the chunks that a forked copy refers to.
void TrajectoryWriter::check_process(const char* operation) const {
  if (created_in_ != fork_identity)
    fail(Fault::kState, operation, ": this writer belongs to the parent process; make a new one");
}

void TrajectoryWriter::update_plan() {
  ChunkDemand demand{0, longest_item_ + 1, 1, engine_.arena().max_bytes(), true, false};
  for (size_t i = 0; i < engine_.table_count(); ++i) {
    const TableOptions& options = engine_.table(i).options();
    demand.stored_steps = std::max<size_t>(demand.stored_steps, options.max_size);
    demand.departs_in_order &= options.departs_in_order();
  }
  demand.is_compressed =
      std::ranges::any_of(fields_, [](const Field& field) { return field.has(Field::kCompressed); });
  plan_ = plan_chunks(demand);
  log_.set_plan(plan_);
}

size_t TrajectoryWriter::add_columns(std::span<const Field> fields) {
  std::vector<Field> all = fields_;
  all.insert(all.end(), fields.begin(), fields.end());
  stride_ = pack_fields(all);
  fields_ = std::move(all);
  log_.set_fields(fields_, stride_);
  if (copies_) copies_->set_fields(fields_, stride_);
  for (const Field& field : fields) step_bytes_ += field.bytes;
  columns_.resize(fields_.size(), {std::deque<uint64_t>(step_is_open_ ? 1 : 0), default_keep_alive_});
  update_plan();
  return fields_.size() - fields.size();
}

void TrajectoryWriter::set_keep_alive(size_t column, size_t steps) {
  Column& target = columns_.at(column);
  target.keep_alive = steps;
  while (target.records.size() > steps) target.records.pop_front();
  longest_keep_alive_ = std::max(longest_keep_alive_, steps);
}

void TrajectoryWriter::write_step(std::span<const Value> values, bool new_record) {
  const StepLog::Mark mark = log_.mark();
  try {
    if (new_record) {
      Byte* record = log_.add_record().bytes;
      // Holes go into checkpoints too, as does the one byte of an empty record.
      if (values.size() < fields_.size() || stride_ == 0) racy_zero(record, std::max<uint32_t>(stride_, 1));
    }
    for (const Value& value : values) log_.write(value.column, value.bytes);
    if (new_record) log_.count_record();
  } catch (...) {
    log_.rewind(mark, 0);
    for (const Value& value : new_record ? std::span<const Value>() : values)
      racy_zero(log_.newest().bytes + fields_[value.column].offset, fields_[value.column].record_bytes());
    throw;
  }
}

void TrajectoryWriter::append(std::span<const Value> values, bool partial) {
  check_process("append");
  const bool new_record = !step_is_open_ || !log_.newest_is_open();
  write_step(values, new_record);
  if (new_record) records_.push_back({log_.newest(), step_is_open_ ? end_step_ - 1 : end_step_});
  const uint64_t record = first_record_ + records_.size() - 1;
  if (!step_is_open_) {
    ++end_step_;
    for (Column& column : columns_) {
      if (column.records.size() == column.keep_alive) column.records.pop_front();
      column.records.push_back(0);
    }
    if (step_records_.size() == longest_keep_alive_) step_records_.pop_front();
    step_records_.push_back(record);
    for (; first_record_ < step_records_.front(); ++first_record_) records_.pop_front();
    if (copies_) copies_->forget_before(first_record_);
  }
  for (const Value& value : values) columns_[value.column].records.back() = record;
  step_is_open_ = partial;
  if (partial) return;
  ++episode_steps_;
  if (values.size() != columns_.size()) skip_holes();
}

// For a step that has just closed.
void TrajectoryWriter::skip_holes() {
  for (size_t i = 0; i < columns_.size(); ++i) {
    if (!has_newest_value(i)) log_.skip(i);
  }
}

// Zero unless history has a value there.
uint64_t TrajectoryWriter::record_of(size_t column, int64_t step) const {
  const std::deque<uint64_t>& records = columns_[column].records;
  const auto age = static_cast<uint64_t>(end_step_ - 1 - step);
  return age < records.size() ? records[records.size() - 1 - age] : 0;
}

void TrajectoryWriter::check_present(const Selection& selection, const char* operation,
                                     const std::string& name, Fault fault) const {
  for (size_t i = 0; i < selection.count; ++i) {
    const int64_t step = selection.step(i);
    if (record_of(selection.column, step) != 0) continue;
    if (step < first_step_)
      fail(fault, operation, ": ", name, " refers to an episode whose history was cleared");
    if (static_cast<uint64_t>(end_step_ - step) > columns_[selection.column].keep_alive) {
      fail(fault, operation, ": ", name, " has expired at step ", step - first_step_,
           "; raise num_keep_alive_refs to reach that far back");
    }
    fail(fault, operation, ": ", name, " has no value at step ", step - first_step_);
  }
}

void TrajectoryWriter::read(const Selection& selection, Byte* out) {
  check_process("numpy");
  const Field& layout = fields_[selection.column];
  ValueReader reader(engine_.store());
  for (size_t i = 0; i < selection.count; ++i, out += layout.sampled_bytes()) {
    const Record& record = records_[record_of(selection.column, selection.step(i)) - first_record_];
    if (!reader.read(layout, {record.bytes, record.chunk}, out))
      fail(Fault::kCorrupt, "a stored step is damaged");
  }
}

// Fills `recipe_`, and returns the numbers of the item's first and last records.
std::pair<uint64_t, uint64_t> TrajectoryWriter::build_recipe(uint32_t schema,
                                                             std::span<const Selection> columns) {
  uint64_t first = UINT64_MAX;
  uint64_t last = 0;
  item_records_.clear();
  for (const Selection& selection : columns) {
    if (selection.count > kLongestTrajectory) fail_too_long();
    for (size_t i = 0; i < selection.count; ++i) {
      const uint64_t record = record_of(selection.column, selection.step(i));
      first = std::min(first, record);
      last = std::max(last, record);
      item_records_.push_back(record);
    }
  }
  if (last - first > kLongestTrajectory) fail_too_long();
  recipe_.resize(sizeof(RecipeHeader));
  const uint64_t* records = item_records_.data();
  for (const Selection& selection : columns) {
    const auto record = [&](size_t i) { return narrow<uint32_t>(records[i] - first); };
    RecipeColumn column{fields_[selection.column], narrow<uint32_t>(selection.count), record(0), 0, 0};
    if (selection.count > 1 && record(1) > column.start) column.step = record(1) - column.start;
    for (size_t i = 1; i < selection.count; ++i) {
      column.listed |= static_cast<uint32_t>(record(i) != column.start + i * uint64_t{column.step});
    }
    append_bytes(recipe_, column);
    for (size_t i = 0; column.listed != 0 && i < selection.count; ++i) append_bytes(recipe_, record(i));
    records += selection.count;
  }
  if (recipe_.size() > kLargestRecipe) {
    fail(Fault::kValue, "create_item: an item's unevenly spaced columns may list at most about ",
         kLargestRecipe / sizeof(uint32_t), " steps in all");
  }
  const RecipeHeader header{narrow<uint32_t>(recipe_.size()), schema};
  std::memcpy(recipe_.data(), &header, sizeof header);
  if (last - first >= 2 * longest_item_) {  // In doublings, so that chunks come in few sizes.
    longest_item_ = last - first;
    update_plan();
  }
  return {first, last};
}

// About two chunks, in records.
uint64_t TrajectoryWriter::most_waste(size_t table, uint64_t item_records) const {
  constexpr size_t kUsualRecords = 128;
  constexpr size_t kUsualBytes = size_t{64} << 10;
  const uint64_t usual = std::max(kUsualRecords, kUsualBytes >> std::bit_width(step_bytes_ / 2));
  return std::max(std::clamp<uint64_t>(engine_.table(table).options().max_size / 16, 2, usual),
                  item_records / 4);
}

// A copy saves nothing if another table keeps the record about as long anyway.
bool TrajectoryWriter::outlasts_others(size_t table, const Coverage& coverage, uint64_t record) {
  const double lifetime = coverage.lifetime(engine_.table(table).options().max_size);
  for (size_t other = 0; other < outboxes_.size(); ++other) {
    const Coverage& theirs = outboxes_[other].coverage;
    if (other != table && theirs.keeps(record) &&
        2 * theirs.lifetime(engine_.table(other).options().max_size) >= lifetime)
      return false;
  }
  return true;
}

const Byte* TrajectoryWriter::stored_value(uint64_t number, size_t column) {
  const StepRecord& record = records_[number - first_record_];
  if (record_of(column, record.step) != number) return nullptr;
  const Field& field = fields_[column];
  if (field.frames == 0) return record.bytes + field.offset;
  value_.resize(field.bytes);
  if (!ValueReader(engine_.store()).read_stored(field, {record.bytes, record.chunk}, value_.data()))
    fail(Fault::kCorrupt, "a stored step is damaged");
  return value_.data();
}

Place TrajectoryWriter::place_item(StepLog& log, const Record& first, Outbox& outbox, bool is_copy) {
  if (outbox.last_was_copy != is_copy || !log.is_current(outbox.last_recipe_blob) ||
      outbox.last_recipe != recipe_) {
    outbox.last_recipe_blob = log.add_blob(recipe_);
    outbox.last_was_copy = is_copy;
    outbox.last_recipe = recipe_;
  }
  return {{first.chunk, first.index, log.current()}, ItemKind::kTrajectory, outbox.last_recipe_blob.distance};
}

uint64_t TrajectoryWriter::create_item(size_t table, double priority, uint32_t schema,
                                       std::span<const Selection> columns) {
  check_process("create_item");
  Table& target = engine_.table(table);
  target.check_priorities("create_item", {&priority, 1});
  if (pending_count_ >= kMostPendingItems) send();
  if (pending_count_ >= kMostPendingItems) {
    fail(Fault::kState, "create_item: ", kMostPendingItems,
         " items are already waiting for a rate limiter; call flush() to wait for it");
  }
  const auto [first, last] = build_recipe(schema, columns);
  Outbox& outbox = outboxes_[table];
  const Coverage coverage = outbox.coverage.with_item(first, last, most_waste(table, last - first + 1));
  Pending pending{{{}, priority, 0},
                  records_[first - first_record_],
                  coverage.is_sparse() && outlasts_others(table, coverage, first)};
  if (pending.is_copy) {
    if (!copies_) copies_.emplace(engine_).set_fields(fields_, stride_);
    copies_->log().set_plan(plan_);
    const StepLog::Mark mark = copies_->log().mark();
    try {
      pending.first = copies_->copy(first, last, std::bind_front(&TrajectoryWriter::stored_value, this));
      pending.item.place = place_item(copies_->log(), pending.first, outbox, true);
    } catch (...) {
      copies_->rewind(mark);
      throw;
    }
  } else {
    pending.item.place = place_item(log_, pending.first, outbox, false);
  }
  outbox.coverage = coverage;
  pending.item.key = target.state().allocate_key();
  outbox.items.push_back(pending);
  ++pending_count_;
  return pending.item.key;
}

const Record& TrajectoryWriter::oldest_shared(bool of_copies) const {
  if (of_copies) return copies_->oldest();
  if (records_.empty()) return log_.newest();
  return records_.front();
}

const Record& TrajectoryWriter::oldest_needed(bool of_copies) const {
  const Record* oldest = &oldest_shared(of_copies);
  for (size_t i = 0; pending_count_ > 0 && i < outboxes_.size(); ++i) {
    for (const Pending& pending : outboxes_[i].items) {
      if (pending.is_copy == of_copies && pending.first.chunk_number < oldest->chunk_number)
        oldest = &pending.first;
    }
  }
  return *oldest;
}

inline bool TrajectoryWriter::holds_old_chunks(bool of_copies) {
  return (!of_copies || copies_) && log_of(of_copies).holds_before(oldest_shared(of_copies).chunk);
}

void TrajectoryWriter::send() {
  check_process("flush");
  const auto can_send = [&](size_t table) {
    return !outboxes_[table].items.empty() && engine_.table(table).gate().can_insert(1);
  };
  size_t table = 0;
  while (table < outboxes_.size() && !can_send(table)) ++table;
  // Chunks are let go only when no item waits, or some left, which bounds the time spent looking.
  if (table == outboxes_.size() &&
      (pending_count_ > 0 || !(holds_old_chunks(false) || holds_old_chunks(true))))
    return;
  const size_t first_table = table;
  {
    const Lock lock(engine_.arena());
    for (; table < outboxes_.size(); ++table) {
      for (std::deque<Pending>& items = outboxes_[table].items; can_send(table);
           items.pop_front(), --pending_count_) {
        engine_.table(table).insert(lock, {&items.front().item, 1});
        engine_.table(table).state().raise_default_priority(lock, items.front().item.priority);
      }
    }
    for (const bool of_copies : {false, true}) {
      if (holds_old_chunks(of_copies) && (pending_count_ < 64 || pending_count_ % 64 == 0))
        log_of(of_copies).release_before(lock, oldest_needed(of_copies).chunk);
    }
  }
  for (table = first_table; table < outboxes_.size(); ++table) engine_.table(table).state().announce();
}

bool TrajectoryWriter::send_if_possible() {
  try {
    send();
  } catch (const Blocked& blocked) {
    return blocked.wake != nullptr;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
  }
  return true;
}

void TrajectoryWriter::flush(size_t most_pending) {
  send();
  if (pending_count_ <= most_pending) return;
  const auto waiting =
      std::ranges::find_if(outboxes_, [](const Outbox& outbox) { return !outbox.items.empty(); });
  Blocked blocked = engine_.table(static_cast<size_t>(waiting - outboxes_.begin())).gate().insert_obstacle(1);
  std::vector<const Table*> tables;
  for (size_t i = 0; i < outboxes_.size(); ++i) {
    if (!outboxes_[i].items.empty()) tables.push_back(&engine_.table(i));
  }
  blocked.ready = [tables] {
    return std::ranges::any_of(tables, [](const Table* table) { return table->gate().can_insert(1); });
  };
  throw blocked;
}

void TrajectoryWriter::end_episode(bool clear_history) {
  if (std::exchange(step_is_open_, false)) skip_holes();
  episode_steps_ = 0;
  if (!clear_history) return;
  first_step_ = end_step_;
  first_record_ += records_.size();
  records_.clear();
  if (copies_) copies_->forget_before(first_record_);
  step_records_.clear();
  for (size_t i = 0; i < columns_.size(); ++i) {
    columns_[i].records.clear();
    log_.skip(i);
  }
}

}  // namespace replaycore
