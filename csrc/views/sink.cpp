#include "views/sink.h"

namespace replaycore {
namespace {

constexpr size_t kTapsAhead = 256;
constexpr size_t kMostRowsAhead = 16;
constexpr uint32_t kMostFetchedBytes = 6 * kCacheLine;  // of a record. The hardware follows on from there.

}  // namespace

ViewSink::ViewSink(Engine& engine, const TransitionLayout& layout, const ViewPlan& plan, const Rule& rule,
                   Draws& draws, Byte* const* columns)
    : store_(engine.store()),
      episodes_(episodes_of(engine)),
      layout_(layout),
      rule_(rule),
      draws_(draws),
      crosses_(plan.crosses()),
      gather_(store_) {
  lanes_.reserve(plan.tracks.size());
  for (const Track& track : plan.tracks) {
    Lane& lane = lanes_.emplace_back(&track, narrow<uint32_t>(row_taps_));
    if (track.offsets.empty()) drawn_lanes_.push_back(&lane);
    for (size_t i = 0; i < track.size(); ++i) {
      const int64_t offset = track.offsets.empty() ? 0 : track.offsets[i];
      lowest_ = std::min(lowest_, offset);
      highest_ = std::max(highest_, offset);
      tap_distances_.push_back(offset * layout.stride);
    }
    row_taps_ += track.size();
  }
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    if (columns[i] != nullptr) add_output(plan.outputs[i], columns[i]);
  }
  rows_ahead_ =
      std::bit_floor(std::clamp<size_t>(kTapsAhead / std::max<size_t>(row_taps_, 1), 2, kMostRowsAhead));
  taps_.resize(rows_ahead_ * row_taps_);
  marks_.resize(row_taps_);
  guards_.reserve(lowest_ < 0 || !drawn_lanes_.empty() ? kStagedRows : 0);
  list_lines();
}

void ViewSink::list_lines() {
  constexpr auto kLine = static_cast<int64_t>(kCacheLine);
  std::vector<std::pair<int64_t, int64_t>> spans;
  for (const Lane& lane : lanes_) {
    if (lane.track->offsets.empty()) continue;
    for (const MarkColumn& column : lane.marks) fixed_marks_.emplace_back(column, lane.track->size());
    for (size_t i = 0; i < lane.track->size() && lane.end_byte > lane.first_byte; ++i) {
      const int64_t record = tap_distances_[lane.first_tap + i];
      spans.emplace_back(record + lane.first_byte, record + lane.end_byte - 1);
    }
  }
  std::ranges::sort(spans);
  for (auto span = spans.begin(); span != spans.end();) {
    auto [first, last] = *span;
    for (; span != spans.end() && span->first <= last + kLine; ++span) last = std::max(last, span->second);
    for (; first < last; first += kLine) line_distances_.push_back(first);
    line_distances_.push_back(last);
  }
}

// A fixed number of prefetches costs less than a branch on the record's alignment.
inline void ViewSink::fetch(const Lane& lane, RecordRef tap) const {
  if (tap.bytes == nullptr || lane.end_byte <= lane.first_byte) return;
  for (size_t at = lane.first_byte; at < lane.end_byte; at += kCacheLine) prefetch(tap.bytes + at);
  prefetch(tap.bytes + lane.end_byte - 1);
}

void ViewSink::add_output(const Output& output, Byte* column) {
  Lane& lane = lanes_[output.track];
  const Gather::Taps taps{lane.first_tap, narrow<uint32_t>(lane.track->size())};
  const auto want = [&](uint32_t offset, size_t bytes) {
    lane.first_byte = std::min(lane.first_byte, offset);
    lane.end_byte = std::min(std::max(lane.end_byte, narrow<uint32_t>(offset + bytes)),
                             lane.first_byte + kMostFetchedBytes);
  };
  switch (output.kind) {
    case Output::kField:
    case Output::kReward: {
      const Field& field = output.kind == Output::kField ? layout_.fields[output.field] : layout_.reward;
      want(field.offset, field.record_bytes());
      return gather_.add(column, field, taps);
    }
    case Output::kTerminated:
    case Output::kTruncated: {
      const uint32_t offset = layout_.flag_offset(
          output.kind == Output::kTerminated ? TransitionLayout::kTerminated : TransitionLayout::kTruncated);
      want(offset, 1);
      return gather_.add_flag(column, offset, taps);
    }
    case Output::kIsFirst:
      return lane.marks.push_back({column, kFirst});
    case Output::kIsLast:
      return lane.marks.push_back({column, kLast});
    case Output::kMask:
      return lane.marks.push_back({column, kInside});
    case Output::kOffset:
      return lane.offsets.push_back(column);
  }
}

bool ViewSink::takes(const Candidate& candidate) const {
  return rule_.judge(episodes_.spot(candidate.slot)) == Verdict::kYes;
}

inline void ViewSink::put_marks(const Lane& lane, size_t row) const {
  const size_t count = lane.track->size();
  for (const auto& [column, mark] : lane.marks) {
    for (size_t i = 0; i < count; ++i) column[row * count + i] = static_cast<Byte>((marks_[i] & mark) != 0);
  }
}

// The usual case, in which every fixed offset lies among the steps of one episode and one chunk.
inline bool ViewSink::plan_inside(const Spot& step, const Cursor& cursor, size_t row, RecordRef* taps) {
  const int64_t index = cursor.index();
  if (step.position + lowest_ <= 0 || step.position + highest_ >= step.episode.end || index + lowest_ < 0 ||
      index + highest_ >= static_cast<int64_t>(cursor.chunk_records()))
    return false;
  earliest_ = step.position + lowest_;
  const RecordRef record = cursor.record();
  for (const int64_t distance : line_distances_) prefetch(record.bytes + distance);
  for (const int64_t distance : tap_distances_) *taps++ = {record.bytes + distance, record.chunk};
  for (const auto& [marks, count] : fixed_marks_)
    std::memset(marks.column + row * count, marks.mark == kInside ? 1 : 0, count);
  return true;
}

inline bool ViewSink::plan_position(const Track& track, const Spot& step, int64_t position, Seeker& seeker,
                                    RecordRef& tap, Byte& marks) {
  const Episode& episode = step.episode;
  const int64_t nearest =
      std::max<int64_t>(std::min(position, track.has_final ? episode.last_obs() : episode.end - 1), 0);
  tap = {};
  marks = 0;
  if (nearest != position && track.edge == Edge::kZeros) return true;
  marks = static_cast<Byte>((nearest == position ? kInside : 0) | (nearest == 0 ? kFirst : 0) |
                            (nearest == episode.end ? kLast : 0));
  earliest_ = std::min(earliest_, nearest);
  if (!seeker.seek(episode, nearest)) return false;
  tap = seeker.record();
  return true;
}

bool ViewSink::plan_draw(const Lane& lane, const Spot& step, Seeker seeker, size_t row, RecordRef* taps) {
  const Draws::Pick* pick = draws_.pick(lane.track->draw, step);
  if (pick == nullptr) {
    was_overtaken_ = true;
    return false;
  }
  int64_t offset = pick->position - step.position;
  if (const Spot* spot = pick->spot) {
    guard(spot->episode, spot->position);
    if (!seeker.open(*spot)) return false;
    taps[0] = seeker.record();
    marks_[0] = spot->position == 0 ? kInside | kFirst : kInside;
    offset = spot->episode.name() == step.episode.name() ? spot->position - step.position : kElsewhere;
  } else if (!plan_position(*lane.track, step, pick->position, seeker, taps[0], marks_[0])) {
    return false;
  }
  const auto narrowed = static_cast<int32_t>(std::clamp<int64_t>(offset, INT32_MIN, INT32_MAX));
  for (Byte* column : lane.offsets) std::memcpy(column + row * sizeof narrowed, &narrowed, sizeof narrowed);
  return true;
}

// One guard, on the earliest position that any track may read, vouches for the rest of the stream.
bool ViewSink::guard_across(const Spot& step) {
  if (rule_.behind() == 0) return true;
  Crossing earliest(episodes_, step);
  if (!earliest.go_to(-rule_.behind())) return false;
  guard(earliest.episode(), std::max<int64_t>(earliest.position_of(-rule_.behind()), 0));
  return true;
}

bool ViewSink::plan_across(const Lane& lane, const Spot& step, Seeker seeker, RecordRef* taps) {
  const Track& track = *lane.track;
  Crossing place(episodes_, step);
  for (size_t i = 0; i < track.offsets.size(); ++i) {
    if (!place.go_to(track.offsets[i])) {
      was_overtaken_ = true;
      return false;
    }
    const Episode& episode = place.episode();
    const int64_t position = place.position_of(track.offsets[i]);
    const bool is_step_at_end = position == episode.end && !track.has_final;
    taps[i] = {};
    marks_[i] = 0;
    if (position < 0 || (is_step_at_end && !track.is_mutable)) continue;
    const bool is_inside = episode.name() == step.episode.name() && !is_step_at_end;
    marks_[i] = static_cast<Byte>((is_inside ? kInside : 0) | (position == 0 ? kFirst : 0) |
                                  (position == episode.end ? kLast : 0));
    if (!seeker.seek(episode, position)) return false;
    taps[i] = seeker.record();
  }
  return true;
}

bool ViewSink::plan_near_edge(const Spot& step, const Seeker& at_step, size_t row, RecordRef* taps) {
  if (crosses_ && !guard_across(step)) {
    was_overtaken_ = true;
    return false;
  }
  for (const Lane& lane : lanes_) {
    const std::vector<int64_t>& offsets = lane.track->offsets;
    if (offsets.empty()) continue;
    RecordRef* own = taps + lane.first_tap;
    Seeker seeker = at_step;
    if (crosses_ && !plan_across(lane, step, seeker, own)) return false;
    for (size_t i = 0; i < offsets.size(); ++i) {
      if (!crosses_ &&
          !plan_position(*lane.track, step, step.position + offsets[i], seeker, own[i], marks_[i]))
        return false;
      fetch(lane, own[i]);
    }
    put_marks(lane, row);
  }
  return true;
}

inline bool ViewSink::plan_row(const Spot& step, size_t row, RecordRef* taps) {
  Seeker at_step(store_, episodes_, layout_.stride);
  earliest_ = step.position;
  bool makes_sense = at_step.open(step) && (plan_inside(step, at_step.cursor(), row, taps) ||
                                            plan_near_edge(step, at_step, row, taps));
  for (const Lane* lane : drawn_lanes_) {
    makes_sense = makes_sense && plan_draw(*lane, step, at_step, row, taps + lane->first_tap);
    if (!makes_sense) break;
    fetch(*lane, taps[lane->first_tap]);
    put_marks(*lane, row);
  }
  if (earliest_ < step.position) guard(step.episode, earliest_);
  return makes_sense;
}

// Returns how many of the staged rows hold. The next, if there is one, may have failed for want of a step.
size_t ViewSink::check_guards(size_t staged) {
  if (guards_.empty()) return staged;
  store_.order_reads();
  for (const auto& [episode, position, candidate] : guards_) {
    if (candidate > staged) break;
    if (episodes_.still_has(episode, position)) continue;
    was_overtaken_ = true;
    return candidate;
  }
  return staged;
}

// Plans the row of the candidate `planning_`.
inline bool ViewSink::plan(std::span<const Candidate> candidates, RecordRef* taps) {
  Spot found{};
  if (judged_spots == nullptr) {
    found = episodes_.spot(candidates[planning_].slot);
    was_overtaken_ = rule_.judge(found) != Verdict::kYes;
  }
  draws_.begin_row(candidates.size() - planning_);
  return !was_overtaken_ && plan_row(judged_spots != nullptr ? judged_spots[planning_] : found,
                                     position(rows + planning_), taps);
}

size_t ViewSink::stage(const Slots& /*slots*/, std::span<Candidate> candidates) {
  was_overtaken_ = false;
  guards_.clear();
  planning_ = 0;
  gather_.expect(rows + candidates.size());
  const bool reads_ahead =
      !candidates.empty() && row_taps_ != 0 && ReadAhead::is_needed(store_, candidates[0].summary.address());
  return check_guards(reads_ahead || gather_.is_large(candidates.size())
                          ? copy_after_planning(candidates, reads_ahead)
                          : copy_while_planning(candidates));
}

size_t ViewSink::copy_after_planning(std::span<const Candidate> candidates, bool reads_ahead) {
  const size_t group = std::clamp<size_t>(Gather::kMostPlannedTaps / row_taps_, 1, candidates.size());
  std::vector<RecordRef> taps(group * row_taps_);
  ReadAhead pages;
  size_t end = candidates.size();
  size_t copied = 0;
  while (copied < end) {
    const size_t first = copied;
    for (; planning_ < std::min(end, first + group); ++planning_) {
      if (!plan(candidates, &taps[(planning_ - first) * row_taps_])) end = planning_;
    }
    const size_t planned = std::min(end, first + group) - first;
    const std::span<const RecordRef> known(taps.data(), planned * row_taps_);
    if (reads_ahead) gather_.read_ahead(known, row_taps_, pages);
    copied += gather_.copy_rows(known, row_taps_, [&](size_t i) { return position(rows + first + i); });
    if (copied < first + planned) break;
  }
  return copied;
}

inline size_t ViewSink::copy_while_planning(std::span<const Candidate> candidates) {
  // A prefetch waits for its page's translation. Only in a loop this tight do many of those overlap.
  for (size_t i = 0; i < candidates.size() && !line_distances_.empty(); ++i) {
    const HeapAddress address = candidates[i].summary.address();
    if (address == 0) continue;
    prefetch(store_.at(address) + line_distances_.front());
    prefetch(store_.at(address) + line_distances_.back());
  }
  const auto taps_of = [&](size_t candidate) {
    return taps_.data() + (candidate & (rows_ahead_ - 1)) * row_taps_;
  };
  size_t end = candidates.size();
  size_t copied = 0;
  for (; copied < end; ++copied) {
    for (; planning_ < std::min(end, copied + rows_ahead_); ++planning_) {
      if (!plan(candidates, taps_of(planning_))) end = planning_;
    }
    gather_.prefetch_frames(copied, std::min(end, planning_),
                            [&](size_t row) { return std::span(taps_of(row), row_taps_); });
    if (copied == end || !gather_.copy(position(rows + copied), taps_of(copied))) break;
  }
  return copied;
}

}  // namespace replaycore
