// The part of Stream that takes one steady step (see steady_steps.cpp), as nearly every row of add() and
// add_batch() is. It remembers nothing for a rollback, which can work out what was there before.
#include "base/cpu.h"
#include "storage/copy.h"
#include "transitions/registry.h"

namespace replaycore {
namespace {

constexpr size_t kStreamsAhead = 16;
constexpr size_t kBusyLines = 4;                     // of a stream
constexpr size_t kMostBytesAhead = 16 * kCacheLine;  // The hardware follows on from there.
constexpr size_t kLeastWindowRoom = 8;

}  // namespace

void Stream::prefetch_ahead(std::span<NumberedStream* const> streams, size_t stride) {
  if (streams.size() <= kStreamsAhead) return;
  for (size_t line = 0; line < kBusyLines; ++line)
    prefetch_near(reinterpret_cast<const Byte*>(streams[kStreamsAhead]) + line * kCacheLine);
  const Stream& soon = *streams[kStreamsAhead / 2];
  if (!soon.run_.open) return;
  const bool stays = soon.log_.adjacent_room(1) != 0;
  const Byte* const record = soon.log_.newest().bytes;
  const size_t bytes = std::min((stays ? 2 : 1) * stride, kMostBytesAhead);
  for (size_t at = 0; at < bytes; at += kCacheLine) prefetch(record + at);
  prefetch(record + bytes - 1);
  // Moving to another chunk uses all of a stream.
  for (size_t line = kBusyLines; !stays && line < sizeof(NumberedStream) / kCacheLine; ++line)
    prefetch(reinterpret_cast<const Byte*>(streams[kStreamsAhead / 2]) + line * kCacheLine);
  prefetch_near(soon.log_.current_header());
  prefetch_near(soon.windows_.data() + soon.run_.first_window);
  prefetch_near(soon.windows_.data() + soon.windows_.size());
}

// The step before must have completed a window too.
inline bool Stream::is_steady(const TransitionLayout& layout, const Call& call, size_t row) const {
  if (!run_.open || clears_ != call.clears || run_.covered != run_.steps || call.steps.ends_run(row) ||
      windows_.size() - run_.first_window + 1 != layout.windows.length || log_.adjacent_room(1) == 0)
    return false;
  const Byte* const record = log_.newest().bytes;
  const Byte* const* column = call.steps.values;
  for (const Field& field : std::span(layout.fields.data(), layout.obs_count)) {
    if (!is_same_value(record + field.offset, *column++ + row * field.bytes, field.bytes)) return false;
  }
  return true;
}

// Returns whether the window that it completed was the last to start in its chunk.
inline bool Stream::take_one_steady(const TransitionLayout& layout, const Call& call, size_t row,
                                    Completed& completed) {
  const Record record = log_.newest();
  const uint32_t length = layout.windows.length;
  // The lists grow first, so that running out of memory leaves the stream as it was.
  if (length > 1 && windows_.size() == windows_.capacity()) {
    compact_windows();
    windows_.reserve(std::max(2 * windows_.size(), kLeastWindowRoom));
  }
  const Window window{record.chunk, record.index, run_.steps,
                      completed.take_priority(call.steps, row, call.usual_priority)};
  const Window& whole = length > 1 ? windows_[run_.first_window] : window;
  completed.items.push_back(
      {{{whole.chunk, whole.index, record.chunk}, ItemKind::kWindow, length}, whole.priority, 0});
  completed.runs.push_back({&lineage_, 1});

  Byte* const next = record.bytes + layout.stride;
  const Field* const obs = layout.fields.data();
  const Field* const others = obs + layout.obs_count;
  const Field* const end = obs + layout.fields.size();
  const Byte* const* column = call.steps.values + layout.obs_count;
  const auto copy = [row](Byte* to, const Field& field, const Byte* from) {
    copy_value(to + field.offset, from + row * field.bytes, field.bytes);
  };
  for (const Field* field = others; field != end; ++field) copy(record.bytes, *field, *column++);
  copy(record.bytes, layout.reward, call.steps.reward);  // Its flags are zeros already.
  for (const Field* field = obs; field != others; ++field) copy(next, *field, *column++);
  zero_value(next + layout.obs_end, layout.stride - layout.obs_end);
  log_.add_adjacent(1);

  bool has_left_chunk = false;
  if (length > 1) {
    windows_.push_back(window);
    has_left_chunk = whole.chunk != windows_[++run_.first_window].chunk;
  }
  ++run_.cuts.windows;
  run_.covered = ++run_.steps;
  took_steady_step_ = true;
  return has_left_chunk;
}

void Stream::remember_before_steady_step() {
  const size_t passed_through = layout_.windows.length > 1 ? 1 : 0;
  run_before_ = run_;
  run_before_.covered = --run_before_.steps;
  run_before_.first_window -= passed_through;
  --run_before_.cuts.windows;
  windows_before_ = windows_.size() - passed_through;
  mark_ = log_.mark_before_adjacent();
  took_steady_step_ = false;
}

inline bool Stream::try_steady(const TransitionLayout& layout, NumberedStream* const* stream,
                               const Call& call, size_t row, Share& share) {
  if (!(*stream)->is_steady(layout, call, row)) return false;
  const bool has_left_chunk = (*stream)->take_one_steady(layout, call, row, share.completed);
  share.count_as_begun(stream);
  if (has_left_chunk) share.notable.push_back(*stream);
  return true;
}

[[gnu::flatten]] bool Stream::add_if_steady(NumberedStream* const* stream, const Call& call, size_t row,
                                            Share& share) {
  return !(call.steps.is_episode && row == 0) && try_steady((*stream)->layout_, stream, call, row, share);
}

size_t Stream::add_while_steady(std::span<NumberedStream* const> streams, const Call& call, Share& share) {
  return vectorized([&] {
    const TransitionLayout& layout = streams.front()->layout_;
    size_t done = 0;
    for (; done < streams.size(); ++done) {
      prefetch_ahead(streams.subspan(done), layout.stride);
      if (!try_steady(layout, &streams[done], call, streams[done]->number, share)) break;
    }
    return done;
  });
}

}  // namespace replaycore
