#include "transitions/stream.h"

#include "base/narrow.h"

namespace replaycore {
namespace {

constexpr size_t kLeastDroppedWindows = 256;
constexpr uint8_t kBreaksJudged = 30;

template <class T>
void append(std::string& out, const T& value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void require_readable(bool was_read) {
  if (!was_read) fail(Fault::kCorrupt, "save: an open run's stored steps are damaged");
}

// `last` has the leaves of an observation, one after another.
bool is_obs_of(const Byte* last, const Steps& steps, size_t row, const TransitionLayout& layout) {
  for (size_t i = 0; i < layout.obs_count; last += layout.fields[i++].bytes) {
    const size_t bytes = layout.fields[i].bytes;
    if (!std::equal(last, last + bytes, steps.values[i] + row * bytes)) return false;
  }
  return true;
}

bool continues_row_before(const Steps& steps, size_t row, const TransitionLayout& layout) {
  for (size_t i = 0; i < layout.obs_count; ++i) {
    const size_t bytes = layout.fields[i].bytes;
    const Byte* last = steps.values[layout.fields.size() + i] + (row - 1) * bytes;
    if (!std::equal(last, last + bytes, steps.values[i] + row * bytes)) return false;
  }
  return true;
}

}  // namespace

Stream::Stream(Engine& engine, const TransitionLayout& layout)
    : log_(engine), layout_(layout), engine_(engine) {
  log_.set_fields(layout.fields, layout.stride);
}

Stream::Forecast Stream::forecast(const Steps& steps, Rows rows, uint64_t clears) {
  const Windows& windows = layout_.windows;
  uint64_t run_steps = 0;
  if (has_run() && !was_cleared(clears))
    run_steps = run_.open ? run_.steps : SavedRun(restored_, layout_).steps;
  const uint64_t made_before = windows.items_while_open(run_steps);
  bool has_record = !run_.is_between_items;
  Forecast total;
  const auto close_run = [&] { total.items += windows.items_once_closed(std::exchange(run_steps, 0)); };
  if (rows.first == rows.end) close_run();
  for (size_t row = rows.first; row < rows.end; ++row) {
    if (run_steps != 0 &&
        !(row == rows.first ? continues(steps, row) : continues_row_before(steps, row, layout_)))
      close_run();
    total.runs += static_cast<size_t>(run_steps == 0);
    const bool is_stored = !windows.passes_over(run_steps);
    if (is_stored) total.records += run_steps != 0 && has_record ? 1 : 2;
    has_record = is_stored;
    ++run_steps;
    if (steps.ends_run(row)) close_run();
  }
  total.items = total.items + windows.items_while_open(run_steps) - made_before;
  return total;
}

void Stream::begin_in_full(uint64_t clears) {
  if (std::exchange(clears_, clears) != clears) {
    run_.open = false;
    run_.first_window = windows_.size();
    restored_.clear();
    lineage_ = {};
  }
  remember();
  if (has_own_copy()) unstored_before_ = unstored_;
  if (restored_.empty()) return;
  try {
    resume();
  } catch (...) {
    rollback();
    throw;
  }
  begin_in_full(clears);
}

bool Stream::continues(const Steps& steps, size_t row) {
  if (steps.is_episode && row == 0) return false;
  if (!restored_.empty())
    return is_obs_of(reinterpret_cast<const Byte*>(SavedRun(restored_, layout_).last_observation.data()),
                     steps, row, layout_);
  if (!run_.open) return false;
  if (has_own_copy()) return is_obs_of(unstored_.data(), steps, row, layout_);
  for (size_t i = 0; i < layout_.obs_count; ++i) {
    if (!log_.holds(i, steps.values[i] + row * layout_.fields[i].bytes)) return false;
  }
  return true;
}

[[gnu::always_inline]] inline void Stream::write_observation(const Byte* const* leaves, size_t row) {
  blank_after_observation(log_.add_record());
  for (size_t i = 0; i < layout_.obs_count; ++i) log_.write(i, leaves[i] + row * layout_.fields[i].bytes);
  log_.count_record();
}

void Stream::copy_next_obs(const Steps& steps, size_t row) {
  unstored_.clear();
  for (size_t i = 0; i < layout_.obs_count; ++i) {
    const size_t bytes = layout_.fields[i].bytes;
    const Byte* value = steps.values[layout_.fields.size() + i] + row * bytes;
    unstored_.insert(unstored_.end(), value, value + bytes);
  }
}

// Of a step that no item reads, only enough is kept to tell whether the next one continues it.
void Stream::pass_over(const Steps& steps, size_t row) {
  copy_next_obs(steps, row);
  run_.is_between_items = true;
  ++run_.steps;
  run_.open = !steps.ends_run(row);
}

// Those that a rollback would need stay, so that a long write needs no list as long as itself.
void Stream::drop_complete_windows() {
  const auto first = windows_.begin() + static_cast<ptrdiff_t>(windows_before_);
  windows_.erase(first, windows_.begin() + static_cast<ptrdiff_t>(run_.first_window));
  run_.first_window = windows_before_;
}

void Stream::break_off(Completed& completed) {
  const size_t whole = completed.items.size();
  close(completed, Ending::kBroken);
  Cuts& cuts = run_.cuts;
  cuts.cut_windows += narrow<uint32_t>(completed.items.size() - whole);
  if (++cuts.breaks == kBreaksJudged)
    cuts = {.were_most = cuts.were_most || 2 * uint64_t{cuts.cut_windows} > cuts.windows};
}

void Stream::add_step(const Steps& steps, size_t row, double usual_priority, Completed& completed) {
  if (!continues(steps, row)) {
    if (run_.open) break_off(completed);
    write_observation(steps.values, row);
    run_ = {.open = true, .first_window = windows_.size(), .cuts = run_.cuts};
    completed.runs.push_back({&lineage_, 0, true, steps.lacks_final_obs});
  } else if (layout_.windows.passes_over(run_.steps)) {
    return pass_over(steps, row);
  } else if (run_.is_between_items) {
    write_observation(steps.values, row);
    run_.is_between_items = false;
  }
  const Record record = log_.newest();
  const size_t field_count = layout_.fields.size();
  for (size_t i = layout_.obs_count; i < field_count; ++i) {
    log_.write(i, steps.values[i] + row * layout_.fields[i].bytes);
  }
  Outcome outcome{0, steps.terminated[row], steps.truncated[row], static_cast<Byte>(run_.steps == 0), 0};
  const Byte* reward = steps.reward + row * layout_.reward.bytes;
  if (layout_.has_vector_reward())
    racy_copy(record.bytes + layout_.reward.offset, reward, layout_.reward.bytes);
  std::memcpy(&outcome.reward, reward + layout_.reward.bytes - sizeof(float), sizeof(float));
  racy_copy(record.bytes + layout_.outcome_offset, &outcome, sizeof outcome);
  write_observation(steps.values + field_count, row);
  if (layout_.has_mutable_obs) copy_next_obs(steps, row);

  const Windows& windows = layout_.windows;
  if (windows.period == 1 || run_.steps % windows.period == 0)
    windows_.push_back(
        {record.chunk, record.index, run_.steps, completed.take_priority(steps, row, usual_priority)});
  ++run_.steps;
  if (has_windows() && run_.steps - windows_[run_.first_window].step == windows.length)
    complete_window(completed);
  if (steps.ends_run(row)) close(completed);
}

void Stream::add(const Steps& steps, Rows rows, double usual_priority, Completed& completed) {
  if (rows.end - rows.first == 1) return add_step(steps, rows.first, usual_priority, completed);
  while (rows.first < rows.end) {
    const size_t steady = layout_.has_steady_steps() ? add_steady(steps, rows, usual_priority, completed) : 0;
    if (steady == 0) add_step(steps, rows.first, usual_priority, completed);
    rows.first += std::max<size_t>(steady, 1);
    if (run_.first_window >= windows_before_ + layout_.windows.length + kLeastDroppedWindows)
      drop_complete_windows();
  }
}

inline void Stream::complete_window(Completed& completed) {
  const Window& window = windows_[run_.first_window++];
  const ChunkRange range{window.chunk, window.index, log_.current()};
  completed.items.push_back(
      {{range, ItemKind::kWindow, narrow<uint32_t>(run_.steps - window.step)}, window.priority, 0});
  ++part_in(completed).items;
  ++run_.cuts.windows;
  run_.covered = run_.steps;
}

void Stream::close(Completed& completed, Ending ending) {
  if (!run_.open) return;
  // Every step gets its transition, but sequences stop with the first that reaches the end.
  while (has_windows() && (!layout_.windows.sequences || run_.covered < run_.steps))
    complete_window(completed);
  part_in(completed).ending = ending;
  run_.first_window = windows_.size();
  run_.open = false;
}

void Stream::commit(const Lock& lock) {
  if (has_surplus()) log_.release_before(lock, oldest_needed());
}

void Stream::rollback() {
  if (took_steady_step_) remember_before_steady_step();
  run_ = run_before_;
  if (has_own_copy()) unstored_ = unstored_before_;
  windows_.resize(windows_before_);
  log_.rewind(mark_, run_.open ? layout_.obs_count : 0);
  if (run_.open) blank_after_observation(log_.newest());
  // A checkpoint's word is not taken for where the frames lie.
  for (size_t i = 0; i < layout_.obs_count && log_.newest().bytes == loaded_record_; ++i) log_.skip(i);
}

std::string Stream::save(uint64_t clears) const {
  if (clears != clears_) return {};
  if (!run_.open) return restored_;
  std::string out;
  append(out, run_.steps);
  append(out, run_.covered);
  append(out, uint64_t{windows_.size() - run_.first_window});
  for (size_t i = run_.first_window; i < windows_.size(); ++i) append(out, windows_[i].priority);
  if (run_.is_between_items) return out.append(unstored_.begin(), unstored_.end());

  const Window first = has_windows() ? windows_[run_.first_window]
                                     : Window{log_.newest().chunk, log_.newest().index, run_.steps, 0};
  Cursor cursor(engine_.store());
  ValueReader reader(engine_.store());
  require_readable(cursor.open(first.chunk, first.index));
  for (uint64_t step = first.step;; ++step) {
    const bool is_last = step == run_.steps;
    if (is_last && has_own_copy()) return out.append(unstored_.begin(), unstored_.end());
    for (size_t i = 0; i < (is_last ? layout_.obs_count : layout_.fields.size()); ++i) {
      const size_t at = out.size();
      out.resize(at + layout_.fields[i].bytes);
      reader.start();
      require_readable(
          reader.read_stored(layout_.fields[i], cursor.record(), reinterpret_cast<Byte*>(out.data()) + at));
    }
    if (is_last) return out;
    const Byte* record = cursor.record().bytes;
    out.resize(out.size() + layout_.reward.bytes);
    reader.read_stored(layout_.reward, cursor.record(),
                       reinterpret_cast<Byte*>(out.data()) + out.size() - layout_.reward.bytes);
    out.append(record + layout_.reward.offset + layout_.reward.bytes, record + layout_.stride);
    require_readable(cursor.advance(1));
  }
}

void Stream::restore(std::string_view saved, const std::function<void(double)>& check_priority) {
  const SavedRun run(saved, layout_);
  for (size_t i = 0; i < run.count; ++i) check_priority(run.priority(i));
  restored_ = saved;
}

// Carries on in the loaded chain, so that the episode's records stay consecutive. False if it has gone.
bool Stream::resume_in_place(const SavedRun& run) {
  Table& table = engine_.table(0);
  if (table.items().episodes() == nullptr) return false;
  windows_.reserve(run.count);
  {
    const Lock lock(engine_.arena());
    Episodes& episodes = *table.episodes(lock);
    if (!episodes.has(lineage_.current)) return false;
    const Episode episode = episodes.read(lineage_.current.entry);
    const Spot last = episodes.spot_near(episode, episode.end);
    Cursor cursor(engine_.store());
    if (episode.is_closed() || std::cmp_not_equal(episode.end - episode.last - 1, run.count) ||
        !cursor.open(last.chunk, last.index + 1) || Cursor(cursor).advance(run.count + 1) ||
        !log_.adopt(lock, cursor.record().chunk)) {
      episodes.begin(lock, lineage_, false);  // Only a forged checkpoint gets here.
      lineage_.previous = {};
      return false;
    }
    for (size_t i = 0; i < run.count; ++i, cursor.advance(1))
      windows_.push_back({cursor.record().chunk, cursor.index(), run.first + i, run.priority(i)});
    mark_ = log_.mark_at(log_.record_at(cursor.record().chunk, cursor.index()));
    loaded_record_ = mark_.newest.bytes;
  }
  // From here on a rollback must not take the loaded chunks for empty ones.
  run_before_ = {.open = true, .steps = run.steps, .covered = run.covered, .cuts = {}};
  windows_before_ = windows_.size();
  std::string().swap(restored_);
  rollback();
  return true;
}

void Stream::resume() {
  SavedRun run(restored_, layout_);
  if (layout_.has_mutable_obs)
    unstored_before_ = unstored_ = {run.last_observation.begin(), run.last_observation.end()};
  if (resume_in_place(run)) return;
  for (uint64_t step = run.first; step <= run.steps; ++step) {
    const Record record = log_.add_record();
    blank_after_observation(record);
    for (size_t i = 0; i < (step == run.steps ? layout_.obs_count : layout_.fields.size()); ++i) {
      log_.write(i, run.take_value(layout_.fields[i].bytes));
    }
    log_.count_record();
    if (step == run.steps) break;
    const size_t outcome_bytes = layout_.stride - layout_.reward.offset;
    racy_copy(record.bytes + layout_.reward.offset, run.take_value(outcome_bytes), outcome_bytes);
    if (step % layout_.windows.period == 0)
      windows_.push_back({record.chunk, record.index, step, run.priority(windows_.size())});
  }
  run_ = {.open = true, .steps = run.steps, .covered = run.covered, .cuts = {}};
  std::string().swap(restored_);
}

}  // namespace replaycore
