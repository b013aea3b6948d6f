#include "transitions/registry.h"

namespace replaycore {
namespace {

constexpr uint64_t kLeastCallsBetweenTidying = 1024;
constexpr size_t kLeastPastsBetweenPruning = 64;
constexpr uint64_t kStreamsKeptForGood = 1024;  // so that a number for each episode takes bounded memory

std::atomic<uint64_t> registries_made = 0;
std::atomic<uint64_t> threads_begun = 0;
std::atomic<uint64_t> threads_ended = 0;

}  // namespace

StreamHandle::StreamHandle() : serial_(++threads_begun) {}

StreamHandle::~StreamHandle() {
  alive_.reset();
  ++threads_ended;
}

StreamRegistry::StreamRegistry(Engine& engine, const TransitionLayout& layout)
    : engine_(engine), table_(engine.table(0)), layout_(layout), id_(++registries_made) {}

ThreadStreams& StreamRegistry::begin_call(StreamHandle* handle) {
  constinit thread_local StreamHandle::Known recent[8];
  StreamHandle::Known& known = handle != nullptr ? handle->known_ : recent[id_ % 8];
  if (known.registry != id_) known = {id_, &register_thread(handle)};
  ThreadStreams& thread = *known.thread;
  thread.touched.clear();
  if (++thread.calls - thread.last_tidied > kLeastCallsBetweenTidying + 2 * thread.streams.size())
    tidy(thread);
  return thread;
}

ThreadStreams& StreamRegistry::register_thread(const StreamHandle* handle) {
  thread_local const StreamHandle own;
  const StreamHandle& life = handle != nullptr ? *handle : own;
  const auto lock = lock_or_block(mutex_);
  collect_orphans();
  ThreadStreams& thread = threads_[life.serial_];
  thread.serial = life.serial_;
  thread.alive = life.alive_;
  return thread;
}

void StreamRegistry::touch_rows(ThreadStreams& thread, const Steps& steps, const Byte* mask) {
  if (thread.by_row.size() < steps.count) thread.by_row.resize(steps.count);
  for (size_t row = 0; row < steps.count; ++row) {
    if (mask != nullptr && mask[row] == 0) continue;
    if (NumberedStream* known = thread.by_row[row]) {
      known->last_call = thread.calls;
      thread.touched.push_back(known);
    } else {
      touch(thread, row, steps, row);
      thread.by_row[row] = thread.touched.back();
    }
  }
}

bool StreamRegistry::is_worth_keeping(uint64_t number, const Past& past) const {
  const Episodes* episodes = table_.items().episodes();
  if (episodes == nullptr || number == kHandleStream || past.lineage.id == kNoEpisode) return false;
  return past.clears == table_.state().clears.load() &&
         (number < kStreamsKeptForGood || number == kEpisodesStream || episodes->has(past.lineage.current));
}

void StreamRegistry::set_aside(uint64_t number, const Past& past) {
  if (!is_worth_keeping(number, past)) return;
  pasts_.emplace(number, past);
  if (pasts_.size() <= pasts_kept_ + pasts_kept_ / 8 + kLeastPastsBetweenPruning) return;
  std::erase_if(pasts_, [&](const auto& entry) { return !is_worth_keeping(entry.first, entry.second); });
  pasts_kept_ = pasts_.size();
}

// The thread's own, or else that of one that has ended.
Lineage StreamRegistry::recall(const ThreadStreams& thread, uint64_t number) {
  const auto [first, end] = pasts_.equal_range(number);
  auto found =
      std::find_if(first, end, [&](const auto& entry) { return entry.second.thread == thread.serial; });
  if (found == end)
    found =
        std::find_if(first, end, [&](const auto& entry) { return !threads_.contains(entry.second.thread); });
  if (found == end) return {};
  const Past past = pasts_.extract(found).mapped();
  return is_worth_keeping(number, past) ? past.lineage : Lineage{};
}

void StreamRegistry::collect_orphans() {
  const uint64_t ended = threads_ended.load();
  if (std::exchange(threads_ended_, ended) == ended) return;
  for (auto entry = threads_.begin(); entry != threads_.end();) {
    ThreadStreams& thread = entry->second;
    if (!thread.alive.expired()) {
      ++entry;
      continue;
    }
    {
      const std::lock_guard lock(thread.writing);  // Nobody holds it. It orders the thread's last writes.
      for (auto& [number, stream] : thread.streams) {
        stream->is_listed = false;
        if (stream->has_run()) {
          orphans_.emplace(number, std::move(stream));
        } else {
          set_aside(number, {thread.serial, stream->clears(), stream->lineage()});
          spares_.push_back(std::move(stream));
        }
      }
    }
    entry = threads_.erase(entry);
  }
}

NumberedStream& StreamRegistry::assign(ThreadStreams& thread, uint64_t number, const Steps& steps,
                                       size_t row) {
  const auto lock = lock_or_block(mutex_);
  collect_orphans();
  const auto [first, end] = orphans_.equal_range(number);
  auto orphan =
      std::find_if(first, end, [&](const auto& entry) { return entry.second->continues(steps, row); });
  if (orphan == end && number != kHandleStream) orphan = first;
  std::unique_ptr<NumberedStream> stream =
      orphan != end ? std::move(orphans_.extract(orphan).mapped()) : take_unused(thread);
  stream->number = number;
  if (orphan == end) stream->start_afresh(recall(thread, number), table_.state().clears.load());
  return *thread.streams.emplace(number, std::move(stream)).first->second;
}

std::unique_ptr<NumberedStream> StreamRegistry::take_unused(ThreadStreams& thread) {
  while (!thread.finished.empty()) {
    NumberedStream& stream = *thread.finished.back();
    thread.finished.pop_back();
    stream.is_listed = false;
    if (stream.has_run() || stream.last_call == thread.calls) continue;
    set_aside(stream.number, {thread.serial, stream.clears(), stream.lineage()});
    return take_from(thread, stream);
  }
  if (!spares_.empty()) {
    std::unique_ptr<NumberedStream> spare = std::move(spares_.back());
    spares_.pop_back();
    return spare;
  }
  if (stream_count_ >= kMostStreams)
    fail(Fault::kValue, "at most ", kMostStreams, " streams can be used at once");
  auto fresh = std::make_unique<NumberedStream>(engine_, layout_);
  ++stream_count_;
  return fresh;
}

std::unique_ptr<NumberedStream> StreamRegistry::take_from(ThreadStreams& thread,
                                                          const NumberedStream& stream) {
  if (thread.last_used == &stream) thread.last_used = nullptr;
  if (stream.number < thread.by_row.size()) thread.by_row[stream.number] = nullptr;
  return std::move(thread.streams.extract(stream.number).mapped());
}

// Gives back the chunks of the streams that have no run, and that nobody has used since the last time.
void StreamRegistry::tidy(ThreadStreams& thread) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock.owns_lock()) return;
  collect_orphans();
  const uint64_t clears = table_.state().clears.load();
  const auto is_over = [&](const Stream& stream) { return !stream.has_run() || stream.was_cleared(clears); };
  const uint64_t since = std::exchange(thread.last_tidied, thread.calls);
  const auto is_idle = [&](const NumberedStream* stream) {
    return stream->last_call < since && is_over(*stream);
  };
  thread.last_used = nullptr;
  thread.by_row.clear();
  for (auto& [number, stream] : thread.streams) {
    if (is_idle(stream.get())) set_aside(number, {thread.serial, stream->clears(), stream->lineage()});
  }
  std::erase_if(thread.finished, is_idle);
  stream_count_ -=
      std::erase_if(thread.streams, [&](const auto& entry) { return is_idle(entry.second.get()); }) +
      std::erase_if(orphans_, [&](const auto& entry) { return is_over(*entry.second); }) + spares_.size();
  spares_.clear();
}

void StreamRegistry::close_runs(ThreadStreams& thread, std::optional<uint64_t> only,
                                const std::function<void()>& close) {
  const auto lock = lock_or_block(mutex_);
  collect_orphans();
  const auto range_in = [&](auto& streams) {
    return only ? streams.equal_range(*only) : std::pair(streams.begin(), streams.end());
  };
  const auto [first_orphan, orphans_end] =
      only == kHandleStream ? std::pair(orphans_.end(), orphans_.end()) : range_in(orphans_);
  for (auto entry = first_orphan; entry != orphans_end; ++entry) {
    entry->second->is_listed = true;  // Keeps it out of the thread's list.
    thread.touched.push_back(entry->second.get());
  }
  const auto unlist_orphans = [&, first = first_orphan, end = orphans_end] {
    for (auto entry = first; entry != end; ++entry) entry->second->is_listed = false;
  };
  for (auto [entry, end] = range_in(thread.streams); entry != end; ++entry)
    thread.touched.push_back(entry->second.get());
  std::ranges::stable_sort(thread.touched, {}, &NumberedStream::number);
  try {
    close();
  } catch (...) {
    unlist_orphans();
    throw;
  }
  for (auto entry = first_orphan; entry != orphans_end; ++entry)
    set_aside(entry->first, {0, entry->second->clears(), entry->second->lineage()});
  stream_count_ -= static_cast<size_t>(std::distance(first_orphan, orphans_end));
  orphans_.erase(first_orphan, orphans_end);
}

std::vector<SavedStream> StreamRegistry::save(const std::function<void()>& meanwhile) {
  const auto lock = lock_or_block(mutex_);
  std::vector<std::unique_lock<std::mutex>> paused;
  paused.reserve(threads_.size());
  for (auto& [serial, thread] : threads_) paused.push_back(lock_or_block(thread.writing));
  meanwhile();
  std::vector<SavedStream> saved;
  const auto keep = [&](uint64_t number, const Past& past, std::string run) {
    if (!run.empty() || is_worth_keeping(number, past))
      saved.push_back({number, past.lineage, std::move(run)});
  };
  const auto keep_all = [&](const auto& streams) {
    for (const auto& [number, stream] : streams)
      keep(number, {0, stream->clears(), stream->lineage()}, stream->save(table_.state().clears.load()));
  };
  keep_all(orphans_);
  for (const auto& [serial, thread] : threads_) keep_all(thread.streams);
  for (const auto& [number, past] : pasts_) keep(number, past, {});
  std::ranges::stable_partition(saved, [](const SavedStream& stream) { return !stream.run.empty(); });
  return saved;
}

void StreamRegistry::restore(const SavedStream& saved) {
  const auto lock = lock_or_block(mutex_);
  if (saved.run.empty()) return set_aside(saved.number, {0, table_.state().clears.load(), saved.lineage});
  auto stream = std::make_unique<NumberedStream>(engine_, layout_);
  stream->number = saved.number;
  stream->start_afresh(saved.lineage, table_.state().clears.load());
  stream->restore(saved.run, [&](double priority) { table_.check_priorities("load", {&priority, 1}); });
  orphans_.emplace(saved.number, std::move(stream));
  ++stream_count_;
}

}  // namespace replaycore
