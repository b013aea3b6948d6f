#include "transitions/writer.h"

#include <cmath>

#include "engine/chunk_plan.h"
#include "port/workers.h"

namespace replaycore {
namespace {

constexpr size_t kMostPartRows = 512;
constexpr size_t kUsualLeastPartRows = 32;
constexpr size_t kPartBytes = size_t{4} << 20;
constexpr size_t kMostKeptItems = 4096;       // room in a thread's list, between calls
constexpr size_t kBytesWorthOfStream = 1024;  // What copying takes as long as a stream's own work.
constexpr size_t kLeastWorkOfThread = size_t{512} << 10;

// These two say which rows each stream gets. add_steady() returns how many of the streams, from the first on,
// took theirs as one steady step.
struct RowOfItsNumber {
  Rows operator()(const NumberedStream& stream) const { return {stream.number, stream.number + 1}; }
  static size_t add_steady(std::span<NumberedStream* const> streams, const Call& call, Share& share) {
    return Stream::add_while_steady(streams, call, share);
  }
};

struct SameRows {
  Rows operator()(const NumberedStream& /*stream*/) const { return rows; }
  size_t add_steady(std::span<NumberedStream* const> streams, const Call& call, Share& share) const {
    return rows.end - rows.first == 1 && Stream::add_if_steady(streams.data(), call, rows.first, share) ? 1
                                                                                                        : 0;
  }

  Rows rows;
};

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

// Gives each stream the rows `rows_of(stream)`. If there are none, it closes the stream's run.
template <class RowsOf>
[[gnu::always_inline]] inline void TransitionWriter::fill(Share& share,
                                                          std::span<NumberedStream* const> streams,
                                                          const Call& call, const RowsOf& rows_of) {
  const bool were_begun = !share.begun.empty();
  if (!were_begun) share.begun = streams.first(0);
  for (size_t i = 0; i < streams.size(); ++i) {
    if (layout_.has_steady_steps()) {
      i += rows_of.add_steady(streams.subspan(i), call, share);
      if (i == streams.size()) break;
    } else if (streams.size() > 1) {
      Stream::prefetch_ahead(streams.subspan(i), layout_.stride);
    }
    NumberedStream& stream = *streams[i];
    if (!were_begun) stream.begin(call.plan, call.clears);
    share.count_as_begun(&streams[i]);
    const Rows rows = rows_of(stream);
    if (rows.first == rows.end) stream.close(share.completed);
    stream.add(call.steps, rows, call.usual_priority, share.completed);
    if (!stream.has_run() || stream.has_surplus() || stream.is_mostly_cut()) share.notable.push_back(&stream);
  }
}

// The first share ends up with what all have made, in the order that one thread would have made it.
template <class RowsOf>
void TransitionWriter::fill_in_parallel(ThreadStreams& thread, size_t parts, const Call& call,
                                        const RowsOf& rows_of) {
  const std::span<NumberedStream* const> streams = thread.touched;
  run_in_parallel(parts, [&](size_t part) {
    const size_t first = part * streams.size() / parts;
    fill(thread.shares[part], streams.subspan(first, (part + 1) * streams.size() / parts - first), call,
         rows_of);
  });
  Share& whole = thread.shares[0];
  const auto append = [](auto& to, const auto& from) { to.insert(to.end(), from.begin(), from.end()); };
  for (const Share& share : std::span(thread.shares).subspan(1, parts - 1)) {
    append(whole.completed.items, share.completed.items);
    append(whole.completed.runs, share.completed.runs);
    append(whole.notable, share.notable);
    whole.completed.highest_priority =
        std::max(whole.completed.highest_priority, share.completed.highest_priority);
  }
}

template <class RowsOf>
void TransitionWriter::transact(ThreadStreams& thread, const Steps& steps, const RowsOf& rows_of,
                                size_t parts) {
  // Found before the locks, since each load after one waits for it.
  Table& table = table_;
  TableState& state = table.state();
  Arena& arena = engine_.arena();
  const auto writing = lock_or_block(thread.writing);
  const std::span<NumberedStream* const> streams = thread.touched;
  const uint64_t clears = state.clears.load();
  if (parts > 1 && thread.shares.size() < parts) thread.shares.resize(parts);
  const std::span<Share> shares(thread.shares.data(), parts);
  for (Share& share : shares) share.clear();
  Share& whole = shares[0];
  try {
    std::optional<Gate::Turn> turn;
    // One step alone is checked against max_bytes as it takes its chunk.
    const bool looks_ahead = has_budget_ && (is_limited_ || steps.count != 1 || streams.size() != 1);
    size_t items = 0;
    size_t runs = 0;
    if (looks_ahead) {
      thread.demands.clear();
      for (NumberedStream* stream : streams) {
        const Stream::Forecast forecast = stream->forecast(steps, rows_of(*stream), clears);
        items += forecast.items;
        runs += forecast.runs;
        thread.demands.push_back({&stream->log(), forecast.records});
      }
      // Taking memory may evict, so the limiter is asked first, and nobody else may use up its answer.
      if (is_limited_ && items != 0) turn.emplace(table.gate(), items);
    }
    if (thread.planned_streams != registry_->stream_count()) update_plan(thread);
    if (looks_ahead) {
      for (size_t i = 0; i < streams.size(); whole.begun = streams.first(++i))
        streams[i]->begin(thread.plan, clears);
      engine_.reserve(thread.demands, items, runs);
    }
    const Call call{steps, thread.plan, clears, state.default_priority.load()};
    if (parts == 1) {
      fill(whole, streams, call, rows_of);
    } else {
      fill_in_parallel(thread, parts, call, rows_of);
    }
    const Lock lock(arena);
    // These steps may continue a run that has just been dropped.
    if (state.clears.load() != clears) throw Blocked::for_a_moment("clear() to finish");
    table.insert(lock, whole.completed.items, whole.completed.runs);
    state.raise_default_priority(lock, whole.completed.highest_priority);
    for (Stream* stream : whole.notable) stream->commit(lock);
  } catch (...) {
    for (const Share& share : shares) roll_back(share.begun);
    StreamRegistry::note_finished(thread, streams);
    throw;
  }
  state.announce();
  if (whole.notable.empty()) return;
  StreamRegistry::note_finished(thread, whole.notable);
  if (layout_.windows.length > 1 && !warning_.was_raised() &&
      std::ranges::any_of(whole.notable, &Stream::is_mostly_cut))
    warning_.raise();
}

void TransitionWriter::add_rows(ThreadStreams& thread, const Steps& steps, size_t first, size_t end) {
  transact(thread, steps, SameRows{{first, end}});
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
    thread.shares[0].completed.items.reserve(steps.count / layout_.windows.period + 1);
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
    if (thread.shares[0].completed.items.capacity() > kMostKeptItems) thread.shares[0] = {};
  }
  while (done < steps.count) add_part(thread, steps, done);
}

void TransitionWriter::check_batch_rows(size_t rows) {
  if (rows <= kMostStreams) return;
  fail(Fault::kValue, "add_batch: at most ", kMostStreams,
       " rows, each a stream; for consecutive steps use extend");
}

size_t TransitionWriter::threads_for(size_t streams) const {
  if (has_budget_) return 1;  // What is evicted would depend on which thread took which chunk.
  const size_t work = streams * (layout_.step_bytes + kBytesWorthOfStream);
  return std::max<size_t>(std::min({work / kLeastWorkOfThread, thread_count(), streams}), 1);
}

void TransitionWriter::add_batch(const Steps& steps, const Byte* mask) {
  ThreadStreams& thread = registry_->begin_call();
  registry_->touch_rows(thread, steps, mask);
  const RowOfItsNumber rows_of;
  if (const size_t parts = threads_for(thread.touched.size()); parts > 1) {
    try {
      return transact(thread, steps, rows_of, parts);
    } catch (const Blocked& blocked) {
      if (blocked.wake != nullptr)
        throw;  // Otherwise its own threads may have kept each other from the lock.
    }
  }
  transact(thread, steps, rows_of);
}

void TransitionWriter::end_episode(std::optional<uint64_t> only, StreamHandle* handle) {
  ThreadStreams& thread = registry_->begin_call(handle);
  registry_->close_runs(thread, only, [&] { add_rows(thread, {}, 0, 0); });
}

}  // namespace replaycore
