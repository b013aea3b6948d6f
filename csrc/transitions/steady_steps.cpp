// The part of Stream that takes the usual steps a column at a time. A steady step has no frames, continues
// an open run without ending it, starts a window, and fits in the current chunk. add_step() takes any step.
#include "base/cpu.h"
#include "storage/copy.h"
#include "transitions/stream.h"

namespace replaycore {
namespace {

// So that the records are still in the first cache when their next column is copied.
constexpr size_t kMostSteadyBytes = size_t{16} << 10;

[[gnu::always_inline]] inline void copy_column(Byte* to, size_t stride, const Byte* from, size_t bytes,
                                               size_t rows) {
  if (bytes == 0) return;
  with_copier(bytes, [&](const auto& copy) {
    for (size_t left = rows; left > 0; --left, to += stride, from += bytes) copy(to, from, bytes);
  });
}

}  // namespace

void Stream::prefetch_state() const {
  constexpr size_t kBusyLines = 7;
  for (size_t line = 0; line < kBusyLines; ++line)
    prefetch(reinterpret_cast<const Byte*>(this) + line * kCacheLine);
}

void Stream::prefetch_step() const {
  constexpr size_t kMostBytes = 16 * kCacheLine;  // The hardware follows on from there.
  if (!run_.open) return;
  const size_t bytes = std::min<size_t>(2 * size_t{layout_.stride}, kMostBytes);
  for (size_t at = 0; at < bytes + kCacheLine; at += kCacheLine) prefetch(log_.newest().bytes + at);
  prefetch(log_.current_header());
  prefetch(windows_.data());
  prefetch(windows_.data() + windows_.size());
}

// How many of these rows are steady, from the first on.
size_t Stream::count_steady(const Steps& steps, Rows rows) const {
  if (!run_.open || layout_.has_frames || layout_.has_mutable_obs || layout_.windows.period != 1 ||
      (steps.is_episode && rows.first == 0))
    return 0;
  size_t most = rows.end - rows.first;
  if (most > 1) most = std::min<size_t>(most, kMostSteadyBytes / layout_.stride + 1);
  most = log_.adjacent_room(most);
  size_t count = 0;
  while (count < most && !steps.ends_run(rows.first + count)) ++count;
  for (size_t i = 0; i < layout_.obs_count && count > 0; ++i) {
    const size_t bytes = layout_.fields[i].bytes;
    if (bytes == 0) continue;
    const Byte* obs = steps.values[i] + rows.first * bytes;
    if (std::memcmp(log_.newest().bytes + layout_.fields[i].offset, obs, bytes) != 0) return 0;
    const Byte* next_obs = steps.values[layout_.fields.size() + i] + rows.first * bytes;
    if (count == 1 || next_obs == obs + bytes || std::memcmp(next_obs, obs + bytes, (count - 1) * bytes) == 0)
      continue;
    const Byte* differs = std::mismatch(next_obs, next_obs + (count - 1) * bytes, obs + bytes).first;
    count = static_cast<size_t>(differs - next_obs) / bytes + 1;
  }
  return count;
}

inline void Stream::copy_steady(const Steps& steps, Rows rows) const {
  const size_t count = rows.end - rows.first;
  const size_t stride = layout_.stride;
  const size_t field_count = layout_.fields.size();
  Byte* const first = log_.newest().bytes;
  for (size_t i = 0; i < field_count; ++i) {
    const Field& field = layout_.fields[i];
    const bool is_obs = i < layout_.obs_count;
    copy_column(first + (is_obs ? stride : 0) + field.offset, stride,
                steps.values[is_obs ? field_count + i : i] + rows.first * field.bytes, field.bytes, count);
  }
  const Field& reward = layout_.reward;
  copy_column(first + reward.offset, stride, steps.reward + rows.first * reward.bytes, reward.bytes, count);
  Byte* flags = first + layout_.flag_offset(TransitionLayout::kTerminated);
  for (size_t left = count; left > 1; --left) racy_zero(flags += stride, sizeof(Outcome) - sizeof(float));
}

void Stream::add_steady(const Steps& steps, Rows rows, double usual_priority, Completed& completed) {
  const size_t count = rows.end - rows.first;
  Record record = log_.newest();  // Its flags are zeros already.
  vectorized([&] { copy_steady(steps, rows); });
  blank_after_observation({record.bytes + count * layout_.stride});
  log_.add_adjacent(count);

  const uint32_t length = layout_.windows.length;
  const size_t waiting = windows_.size() - run_.first_window;
  const size_t complete = waiting + count - std::min<size_t>(waiting + count, length - 1);
  const auto emit = [&, last = record.chunk](const Record& first, double priority) {
    completed.items.push_back({{{first.chunk, first.index, last}, ItemKind::kWindow, length}, priority, 0});
  };
  for (size_t left = std::min(waiting, complete); left > 0; --left, ++run_.first_window)
    emit(windows_[run_.first_window].first, windows_[run_.first_window].priority);
  for (size_t i = 0; i < count; ++i, record.bytes += layout_.stride, ++record.index) {
    const double priority = completed.take_priority(steps, rows.first + i, usual_priority);
    if (waiting + i < complete) {
      emit(record, priority);
    } else {
      windows_.push_back({record, run_.steps + i, priority});
    }
  }
  run_.steps += count;
  if (complete == 0) return;
  part_in(completed).items += complete;
  run_.cuts.windows += complete;
  run_.covered = run_.steps;
}

}  // namespace replaycore
