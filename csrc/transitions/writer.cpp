#include "transitions/writer.h"

#include <cmath>

#include "engine/chunk_plan.h"

namespace replaycore {
namespace {

constexpr size_t kMostPartRows = 512;
constexpr size_t kUsualLeastPartRows = 32;
constexpr size_t kPartBytes = size_t{4} << 20;
constexpr size_t kMostKeptItems = 4096;  // room in a thread's list, between calls

// A part lies beside the steps that it replaces until it is in, so it is a small share of the buffer.
size_t rows_in_a_part(const TransitionLayout& layout, uint64_t max_size, uint64_t max_bytes) {
  const size_t bytes = max_bytes == 0 ? kPartBytes : std::min<size_t>(kPartBytes, max_bytes / 32);
  const size_t rows =
      std::clamp<size_t>(max_size * layout.windows.period / 16, kUsualLeastPartRows, kMostPartRows);
  return std::clamp<size_t>(bytes / layout.step_bytes, 1, rows);
}

}  // namespace

TransitionWriter::TransitionWriter(Engine& engine, const TransitionLayout& layout)
    : engine_(engine),
      table_(engine.table(0)),
      layout_(layout),
      is_limited_(table_.options().limiter.limits_inserts()),
      has_budget_(engine.arena().max_bytes() != 0),
      part_rows_(rows_in_a_part(layout, table_.options().max_size, engine.arena().max_bytes())),
      registry_(std::make_unique<StreamRegistry>(engine, layout)),
      on_fork_([this] {
        // The parent's threads may have been halfway through a change, so a child cannot even destroy these.
        std::ignore = registry_.release();
        registry_ = std::make_unique<StreamRegistry>(engine_, layout_);
      }) {}

TransitionWriter::~TransitionWriter() = default;

void TransitionWriter::update_plan(ThreadStreams& thread) const {
  thread.planned_streams = registry_->stream_count();
  const TableOptions& options = table_.options();
  const size_t item_steps = size_t{layout_.windows.length} + 1;
  thread.plan =
      plan_chunks({.stored_steps = options.max_size * std::min<size_t>(layout_.windows.period, item_steps),
                   .item_steps = item_steps,
                   .writers = thread.planned_streams,
                   .max_bytes = engine_.arena().max_bytes(),
                   .departs_in_order = options.departs_in_order(),
                   .is_compressed = layout_.is_compressed});
}

void TransitionWriter::roll_back(std::span<NumberedStream* const> streams) {
  if (streams.empty()) return;
  for (Stream* stream : streams) stream->rollback();
  try {
    const Lock lock(engine_.arena());
    for (Stream* stream : streams) stream->log().release_spares(lock);
  } catch (const Blocked&) {  // NOLINT(bugprone-empty-catch): the next commit releases them
  }
}

// Gives the i-th touched stream the rows `rows_of(i)`. If there are none, it closes the stream's run.
template <class RowsOf>
void TransitionWriter::transact(ThreadStreams& thread, const Steps& steps, const RowsOf& rows_of) {
  const auto writing = lock_or_block(thread.writing);
  const std::span<NumberedStream* const> streams = thread.touched;
  const uint64_t clears = table_.state().clears.load();
  thread.completed.items.clear();
  thread.completed.runs.clear();
  size_t begun = 0;
  try {
    std::optional<Gate::Turn> turn;
    // One step alone is checked against max_bytes as it takes its chunk.
    const bool looks_ahead = has_budget_ && (is_limited_ || steps.count != 1 || streams.size() != 1);
    size_t items = 0;
    size_t runs = 0;
    if (looks_ahead) {
      thread.demands.clear();
      for (size_t i = 0; i < streams.size(); ++i) {
        const Stream::Forecast forecast = streams[i]->forecast(steps, rows_of(i), clears);
        items += forecast.items;
        runs += forecast.runs;
        thread.demands.push_back({&streams[i]->log(), forecast.records});
      }
      // Taking memory may evict, so the limiter is asked first, and nobody else may use up its answer.
      if (is_limited_ && items != 0) turn.emplace(table_.gate(), items);
    }
    if (thread.planned_streams != registry_->stream_count()) update_plan(thread);
    for (; begun < streams.size(); ++begun) streams[begun]->begin(thread.plan, clears);
    if (looks_ahead) engine_.reserve(thread.demands, items, runs);

    const double usual = table_.state().default_priority.load();
    double highest = 0;
    for (size_t i = 0; i < streams.size(); ++i) {
      const Rows rows = rows_of(i);
      if (rows.first == rows.end) streams[i]->close(thread.completed);
      for (size_t row = rows.first; row < rows.end; ++row) {
        const double priority = steps.priority != nullptr ? steps.priority[row] : usual;
        const bool used = streams[i]->add(steps, row, priority, thread.completed);
        if (used && steps.priority != nullptr) highest = std::max(highest, priority);
      }
    }
    const Lock lock(engine_.arena());
    // These steps may continue a run that has just been dropped.
    if (table_.state().clears.load() != clears) throw Blocked::for_a_moment("clear() to finish");
    table_.insert(lock, thread.completed.items, thread.completed.runs);
    table_.state().raise_default_priority(lock, highest);
    for (Stream* stream : streams) stream->commit(lock);
  } catch (...) {
    roll_back(streams.first(begun));
    StreamRegistry::note_finished(thread);
    throw;
  }
  table_.state().announce();
  StreamRegistry::note_finished(thread);
  if (layout_.windows.length > 1 && !warning_.was_raised() &&
      std::ranges::any_of(streams, &Stream::is_mostly_cut))
    warning_.raise();
}

void TransitionWriter::add_rows(ThreadStreams& thread, const Steps& steps, size_t first, size_t end) {
  transact(thread, steps, [&](size_t /*stream*/) { return Rows{first, end}; });
}

// Whether memory allows it is known for sure only on trying.
bool TransitionWriter::may_fit_whole(size_t rows) const {
  const uint64_t max_bytes = engine_.arena().max_bytes();
  return rows <= std::max(table_.options().max_size * layout_.windows.period, uint64_t{kMostPartRows}) &&
         (max_bytes == 0 || rows <= max_bytes / layout_.step_bytes);
}

// False if memory ran out and parts should be tried. They need less, since each reuses what the last evicted.
bool TransitionWriter::add_whole(ThreadStreams& thread, const Steps& steps) {
  // A limiter promises all or nothing. But compressed frames show their size only after they have evicted.
  const bool allows_parts = !is_limited_ || (has_budget_ && layout_.is_compressed);
  try {
    thread.completed.items.reserve(steps.count / layout_.windows.period + 1);
    add_rows(thread, steps, 0, steps.count);
    return true;
  } catch (const Error& error) {
    if (!allows_parts || !error.is_shortage()) throw;
  } catch (const std::bad_alloc&) {
    if (!allows_parts) throw;
  }
  return false;
}

void TransitionWriter::add_part(ThreadStreams& thread, const Steps& steps, size_t& done) {
  const size_t end = std::min(done + part_rows_, steps.count);
  add_rows(thread, steps, done, end);
  done = end;
}

// Where only other threads' calls can be in the way, they are outwaited once the first part is in. That is
// all or nothing too, and needs no room for all the new steps beside all that they replace.
void TransitionWriter::add_without_giving_up(ThreadStreams& thread, const Steps& steps, size_t& done) {
  add_part(thread, steps, done);
  while (done < steps.count) {
    Patience patience{HUGE_VAL};
    engine_.arena().patiently(patience, [&] { add_part(thread, steps, done); });
  }
}

void TransitionWriter::extend(const Steps& steps, uint64_t number, size_t& done, StreamHandle* handle) {
  if (done == steps.count) return;
  ThreadStreams& thread = registry_->begin_call(handle);
  registry_->touch(thread, number, steps, done);
  if (steps.count == 1) {
    add_rows(thread, steps, 0, 1);
    done = 1;
    return;
  }
  if (!is_limited_ && !has_budget_ && !engine_.arena().shared())
    return add_without_giving_up(thread, steps, done);
  if (done == 0 && (is_limited_ || may_fit_whole(steps.count))) {
    if (add_whole(thread, steps)) done = steps.count;
    if (thread.completed.items.capacity() > kMostKeptItems) thread.completed = {};
  }
  while (done < steps.count) add_part(thread, steps, done);
}

void TransitionWriter::check_batch_rows(size_t rows) {
  if (rows <= kMostStreams) return;
  fail(Fault::kValue, "add_batch: at most ", kMostStreams,
       " rows, each a stream; for consecutive steps use extend");
}

void TransitionWriter::add_batch(const Steps& steps, const Byte* mask) {
  ThreadStreams& thread = registry_->begin_call();
  for (size_t row = 0; row < steps.count; ++row) {
    if (mask == nullptr || mask[row] != 0) registry_->touch(thread, row, steps, row);
  }
  transact(thread, steps, [&](size_t i) {
    const size_t row = thread.touched[i]->number;
    return Rows{row, row + 1};
  });
}

void TransitionWriter::end_episode(std::optional<uint64_t> only, StreamHandle* handle) {
  ThreadStreams& thread = registry_->begin_call(handle);
  registry_->close_runs(thread, only, [&] { add_rows(thread, {}, 0, 0); });
}

}  // namespace replaycore
