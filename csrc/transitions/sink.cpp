#include "transitions/sink.h"

#include <array>

#include "base/cpu.h"

namespace replaycore {
namespace {

using enum TransitionLayout::Column;

constexpr size_t kPrefetchedBytes = 8 * kCacheLine;
constexpr size_t kRowsAhead = 24;
constexpr size_t kSequencesAhead = 8;

Byte as_flag(Byte stored) { return static_cast<Byte>(stored != 0); }

}  // namespace

// A transition's taps are its first record and the one after its last. A sequence's are all of those.
TransitionSink::TransitionSink(const ChunkStore& store, const TransitionLayout& layout, Byte* const* columns,
                               Horizon horizon)
    : store_(store),
      layout_(layout),
      outcomes_(columns + layout.column(kReward)),
      horizon_(horizon),
      gather_(store) {
  for (size_t index = 0; index < layout.fields.size(); ++index) {
    const Field& field = layout.fields[index];
    Byte* next = index < layout.obs_count ? columns[layout.fields.size() + index] : nullptr;
    if (layout.windows.sequences) {
      gather_.add_steps(columns[index], next, field, layout.windows.length);
    } else {
      gather_.add(columns[index], field, {0});
      gather_.add(next, field, {1});
    }
  }
  if (layout.windows.sequences)
    gather_.add_steps(column(kReward), nullptr, layout.reward, layout.windows.length);
}

// An item's first record, and what follows it as far as the next observation if that is near.
inline size_t TransitionSink::bytes_to_fetch() const {
  return std::min(size_t{horizon_.steps} * layout_.stride + layout_.obs_end, kPrefetchedBytes);
}

// Starts to fetch so many bytes of the item's records. Returns the first, or null if they span chunks.
inline const Byte* TransitionSink::fetch_records(const Slots& slots, const Candidate& candidate,
                                                 size_t bytes) const {
  const HeapAddress address = candidate.summary.address();
  if (address == 0 || layout_.needs_chunks) slots.prefetch_range(candidate.slot);
  if (address == 0) return nullptr;
  // The summary is one word, so even a stale one names records that once lay in the heap.
  const Byte* first = store_.at(address);
  for (size_t at = 0; at < bytes; at += kCacheLine) prefetch(first + at);
  prefetch(first + bytes - 1);
  return first;
}

size_t TransitionSink::stage(const Slots& slots, std::span<Candidate> candidates) {
  if (!candidates.empty() && ReadAhead::is_needed(store_, candidates[0].summary.address()))
    read_ahead(slots, candidates);
  gather_.expect(rows + candidates.size());
  if (gather_.is_large(candidates.size()) && candidates.size() * row_taps() <= Gather::kMostPlannedTaps)
    return stage_with_threads(slots, candidates);
  if (!layout_.windows.sequences) return vectorized([&] { return stage_transitions(slots, candidates); });
  return stage_sequences(slots, candidates);
}

size_t TransitionSink::stage_sequences(const Slots& slots, std::span<const Candidate> candidates) {
  const size_t reach = bytes_to_fetch();
  const auto fetch = [&](const Candidate& candidate) { fetch_records(slots, candidate, reach); };
  const size_t count = candidates.size();
  std::ranges::for_each(candidates.first(std::min(kSequencesAhead, count)), fetch);
  for (size_t i = 0; i < count; ++i) {
    if (i + kSequencesAhead < count) fetch(candidates[i + kSequencesAhead]);
    const size_t row = position(rows + i);
    if (!locate_sequence(slots, candidates[i], row) || !gather_.copy(row, records_.data())) return i;
  }
  return count;
}

size_t TransitionSink::stage_with_threads(const Slots& slots, std::span<const Candidate> candidates) {
  for (const Candidate& candidate : candidates) {
    slots.prefetch_range(candidate.slot);
    if (const HeapAddress address = candidate.summary.address())
      prefetch(store_.at(address) + layout_.outcome_offset);
  }
  std::vector<RecordRef> taps;
  taps.reserve(candidates.size() * row_taps());
  for (size_t i = 0; i < candidates.size(); ++i) {
    if (layout_.windows.sequences) {
      if (!locate_sequence(slots, candidates[i], position(rows + i))) break;
      taps.insert(taps.end(), records_.begin(), records_.end());
    } else {
      const HeapAddress address = candidates[i].summary.address();
      RecordRef ends[2] = {{address != 0 ? store_.at(address) : nullptr, 0}, {}};
      if (!locate(slots, candidates[i], position(rows + i), ends)) break;
      taps.insert(taps.end(), std::begin(ends), std::end(ends));
    }
  }
  return gather_.copy_rows(taps, row_taps(), [&](size_t i) { return position(rows + i); });
}

void TransitionSink::read_ahead(const Slots& slots, std::span<const Candidate> candidates) {
  const ValueReader reader(store_);
  ReadAhead pages;
  std::vector<RecordRef> taps;
  for (const Candidate& candidate : candidates) {
    if (taps.size() >= Gather::kMostPlannedTaps || !walk(slots, candidate)) break;
    for (const RecordRef& step : std::span(records_).first(records_.size() - 1)) {
      reader.list_pages(layout_.reward, step, 0, pages);
      pages.add(step.bytes + layout_.flag_offset(kTerminated), 1);
    }
    if (!layout_.windows.sequences) records_[1] = records_.back();
    records_.resize(row_taps(), {});
    taps.insert(taps.end(), records_.begin(), records_.end());
  }
  gather_.read_ahead(taps, row_taps(), pages);
}

// Lists the item's records, as far as the horizon.
bool TransitionSink::walk(const Slots& slots, const Candidate& candidate) {
  const size_t steps = steps_of(candidate);
  // There are no steps if the slot's page was given back as it was being read.
  if (candidate.summary.kind() != ItemKind::kWindow || steps == 0) return false;
  if (const HeapAddress address = candidate.summary.address(); address != 0) {
    const ChunkId chunk = chunk_of(slots, candidate);
    const Byte* bytes = store_.at(address);
    records_.resize(steps + 1);
    for (RecordRef& record : records_) {
      record = {std::exchange(bytes, bytes + layout_.stride), chunk};
      prefetch(record.bytes + layout_.outcome_offset);
    }
    return true;
  }
  const ChunkRange range = slots.range(candidate.slot);
  Cursor cursor(store_);
  if (!cursor.open(range.first, range.index)) return false;
  records_.clear();
  while (cursor.stride() == layout_.stride) {
    records_.push_back(cursor.record());
    prefetch(records_.back().bytes + layout_.outcome_offset);
    if (records_.size() > steps) return true;
    if (!cursor.advance(1)) break;
  }
  return false;
}

// Finds the item's following record, and its first unless that is given, and writes its reward, flags and
// discount.
inline bool TransitionSink::locate(const Slots& slots, const Candidate& candidate, size_t row,
                                   RecordRef* taps) {
  const Byte* first = taps[0].bytes;
  if (first == nullptr || candidate.summary.kind() != ItemKind::kWindow || !layout_.has_plain_reward())
    return locate_by_walking(slots, candidate, row, taps);
  const ChunkId chunk = chunk_of(slots, candidate);
  const size_t steps = steps_of(candidate);
  const size_t stride = layout_.stride;
  NStepReturn total(layout_.outcome_of(first), horizon_.gamma);
  for (size_t step = 1; step < steps; ++step) total.add(layout_.outcome_of(first + step * stride));
  taps[0] = {first, chunk};
  taps[1] = {first + steps * stride, chunk};
  put(kReward, row, total.reward());
  put_return(total, row);
  return true;
}

bool TransitionSink::locate_by_walking(const Slots& slots, const Candidate& candidate, size_t row,
                                       RecordRef* taps) {
  if (!walk(slots, candidate)) return false;
  NStepReturn total(layout_.outcome_of(records_[0].bytes), horizon_.gamma);
  for (size_t step = 1; step + 1 < records_.size(); ++step)
    total.add(layout_.outcome_of(records_[step].bytes));
  taps[0] = records_.front();
  taps[1] = records_.back();
  if (layout_.has_plain_reward()) {
    put(kReward, row, total.reward());
  } else if (column(kReward) != nullptr) {
    put_reward_by_element(row);
  }
  put_return(total, row);
  return true;
}

inline void TransitionSink::put_return(const NStepReturn& total, size_t row) {
  put(kTerminated, row, as_flag(total.last().terminated));
  put(kTruncated, row, as_flag(total.last().truncated));
  put(kDiscount, row, total.discount());
}

void TransitionSink::put_reward_by_element(size_t row) {
  const size_t elements = layout_.reward.bytes / sizeof(float);
  const size_t steps = records_.size() - 1;
  rewards_.resize(steps * elements);
  ValueReader reader(store_);
  for (size_t step = 0; step < steps; ++step)
    reader.read_stored(layout_.reward, records_[step], reinterpret_cast<Byte*>(&rewards_[step * elements]));
  for (size_t element = 0; element < elements; ++element) {
    NStepReturn total({rewards_[element], 0, 0, 0, 0}, horizon_.gamma);
    for (size_t step = 1; step < steps; ++step) total.add({rewards_[step * elements + element], 0, 0, 0, 0});
    put(kReward, row * elements + element, total.reward());
  }
}

// Each row is copied while the cache misses of the next few are under way.
inline size_t TransitionSink::stage_transitions(const Slots& slots, std::span<const Candidate> candidates) {
  const size_t reach = bytes_to_fetch();
  const auto fetch = [&](const Candidate& candidate) { return fetch_records(slots, candidate, reach); };
  const size_t count = candidates.size();
  const bool decodes = gather_.decodes();
  const Byte* firsts[kStagedRows];
  // A prefetch waits for its page's translation. Only in a loop this tight do many of those overlap.
  for (size_t i = kRowsAhead; i < count; ++i) {
    if (const HeapAddress address = candidates[i].summary.address(); address != 0)
      prefetch(store_.at(address));
  }
  for (size_t i = 0; i < std::min(kRowsAhead, count); ++i) firsts[i] = fetch(candidates[i]);
  for (size_t i = 0; i < count; ++i) {
    if (i + kRowsAhead < count) firsts[i + kRowsAhead] = fetch(candidates[i + kRowsAhead]);
    const size_t row = position(rows + i);
    RecordRef taps[2] = {{firsts[i], 0}, {}};
    if (!locate(slots, candidates[i], row, taps)) return i;
    if (decodes) prefetch_frames(slots, candidates, i);
    if (!gather_.copy_inline(row, taps)) return i;
  }
  return count;
}

// Only the first observation's, of which the next shares most.
void TransitionSink::prefetch_frames(const Slots& slots, std::span<const Candidate> candidates,
                                     size_t row) const {
  gather_.prefetch_frames(row, candidates.size(), [&](size_t i) {
    const Candidate& candidate = candidates[i];
    std::array<RecordRef, 2> taps{};
    if (candidate.summary.kind() == ItemKind::kWindow && candidate.summary.address() != 0)
      taps[0] = {store_.at(candidate.summary.address()), slots.range(candidate.slot).first};
    return taps;
  });
}

bool TransitionSink::locate_sequence(const Slots& slots, const Candidate& candidate, size_t row) {
  if (!walk(slots, candidate)) return false;
  const size_t length = layout_.windows.length;
  const size_t real = records_.size() - 1;
  records_.resize(length + 1, {});
  const auto gamma = static_cast<float>(horizon_.gamma);
  for (size_t step = 0, at = row * length; step < length; ++step, ++at) {
    const Outcome outcome = step < real ? layout_.outcome_of(records_[step].bytes) : Outcome{};
    put(kTerminated, at, as_flag(outcome.terminated));
    put(kTruncated, at, as_flag(outcome.truncated));
    put(kDiscount, at, step < real && outcome.terminated == 0 ? gamma : 0.0F);
    put(kMask, at, static_cast<Byte>(step < real));
    put(kIsFirst, at, as_flag(outcome.is_first));
  }
  return true;
}

}  // namespace replaycore
