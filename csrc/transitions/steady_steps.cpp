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

inline size_t Stream::count_steady(const Steps& steps, size_t first, size_t most) const {
  if (!run_.open || (steps.is_episode && first == 0)) return 0;
  const size_t room = log_.adjacent_room(most);
  size_t count = 0;
  while (count < most && count < room && !steps.ends_run(first + count)) ++count;
  for (size_t i = 0; i < layout_.obs_count && count > 0; ++i) {
    const size_t bytes = layout_.fields[i].bytes;
    if (bytes == 0) continue;
    const Byte* obs = steps.values[i] + first * bytes;
    if (std::memcmp(log_.newest().bytes + layout_.fields[i].offset, obs, bytes) != 0) return 0;
    const Byte* next_obs = steps.values[layout_.fields.size() + i] + first * bytes;
    if (next_obs == obs + bytes || std::memcmp(next_obs, obs + bytes, (count - 1) * bytes) == 0) continue;
    const Byte* differs = std::mismatch(next_obs, next_obs + (count - 1) * bytes, obs + bytes).first;
    count = static_cast<size_t>(differs - next_obs) / bytes + 1;
  }
  return count;
}

inline void Stream::copy_steady(const Steps& steps, size_t first, size_t count) const {
  const size_t stride = layout_.stride;
  const size_t obs_count = layout_.obs_count;
  const std::span<const Field> fields = layout_.fields;
  const Byte* const* const values = steps.values;
  Byte* const record = log_.newest().bytes;
  const auto copy = [&](Byte* to, const Field& field, const Byte* column) {
    copy_column(to + field.offset, stride, column + first * field.bytes, field.bytes, count);
  };
  for (size_t i = 0; i < obs_count; ++i) copy(record + stride, fields[i], values[fields.size() + i]);
  for (size_t i = obs_count; i < fields.size(); ++i) copy(record, fields[i], values[i]);
  copy(record, layout_.reward, steps.reward);
  // The first record's flags are zeros already.
  Byte* flags = record + layout_.flag_offset(TransitionLayout::kTerminated);
  for (size_t left = count; left > 1; --left) racy_zero(flags += stride, sizeof(Outcome) - sizeof(float));
  blank_after_observation({record + count * stride});
}

inline size_t Stream::take_steady(const Steps& steps, size_t first, size_t most, double usual_priority,
                                  Completed& completed) {
  const size_t count = count_steady(steps, first, most);
  if (count == 0) return 0;
  Record record = log_.newest();
  copy_steady(steps, first, count);
  log_.add_adjacent(count);

  const uint32_t length = layout_.windows.length;
  const size_t waiting = windows_.size() - run_.first_window;
  const size_t complete = waiting + count - std::min<size_t>(waiting + count, length - 1);
  const auto emit = [&, last = record.chunk](const Window& window) {
    completed.items.emplace_back() = {
        {{window.chunk, window.index, last}, ItemKind::kWindow, length}, window.priority, 0};
  };
  for (size_t left = std::min(waiting, complete); left > 0; --left, ++run_.first_window)
    emit(windows_[run_.first_window]);
  for (size_t i = 0; i < count; ++i, ++record.index) {
    const Window window{record.chunk, record.index, run_.steps + i,
                        completed.take_priority(steps, first + i, usual_priority)};
    if (waiting + i < complete) {
      emit(window);
    } else {
      windows_.emplace_back() = window;
    }
  }
  run_.steps += count;
  if (complete == 0) return count;
  part_in(completed).items += complete;
  run_.cuts.windows += complete;
  run_.covered = run_.steps;
  return count;
}

size_t Stream::add_steady(const Steps& steps, Rows rows, double usual_priority, Completed& completed) {
  const size_t most = std::min<size_t>(rows.end - rows.first, kMostSteadyBytes / layout_.stride + 1);
  return vectorized([&] { return take_steady(steps, rows.first, most, usual_priority, completed); });
}

}  // namespace replaycore
