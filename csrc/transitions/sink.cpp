#include "transitions/sink.h"

#include "memory/cpu.h"
#include "storage/copy.h"

namespace replaycore {
namespace {

constexpr size_t kPrefetchedBytes = 4 * kCacheLine;
constexpr size_t kLargeField = 1024;

Byte as_flag(Byte stored) { return static_cast<Byte>(stored != 0); }

}  // namespace

size_t TransitionSink::stage(const Slots& slots, std::span<Candidate> candidates) {
  size_t staged = 0;
  if (layout_.windows.sequences) {
    while (staged < candidates.size() && stage_sequence(slots, candidates[staged], position(rows + staged)))
      ++staged;
    return staged;
  }
  while (staged < candidates.size()) {
    const auto block = candidates.subspan(staged, std::min(kBlock, candidates.size() - staged));
    const size_t done = stage_transitions(slots, block, rows + staged);
    staged += done;
    if (done < block.size()) break;
  }
  return staged;
}

// Finds the item's first and following records, and writes its reward, flags and discount.
inline bool TransitionSink::locate(const Slots& slots, const Candidate& candidate, Located& located) {
  const size_t span = candidate.span();
  const double gamma = layout_.windows.gamma;
  const size_t stride = layout_.stride;
  Outcome outcome{};
  double discount = gamma;
  const auto add_steps = [&](const auto& advance) {
    outcome = outcome_of(located.first.bytes);
    double sum = outcome.reward;
    for (size_t step = 1; advance(); ++step, discount *= gamma) {
      if (step == span) {
        if (span > 1) outcome.reward = static_cast<float>(sum);
        return true;
      }
      outcome = outcome_of(located.next.bytes);
      sum += discount * outcome.reward;
    }
    return false;
  };
  if (candidate.hint() != 0) {
    // The summary is one word, so even a stale one names records that once lay in the heap.
    located.first = {store_.heap() + candidate.hint(),
                     layout_.has_frames ? slots.range(candidate.slot).first : 0};
    located.next = located.first;
    add_steps([&] { return (located.next.bytes += stride) != nullptr; });
  } else {
    const ChunkRange range = slots.range(candidate.slot);
    Cursor cursor(store_);
    if (span == 0 || !cursor.open(range.first, range.index) || cursor.stride() != stride) return false;
    located.first = cursor.record();
    const bool whole = add_steps([&] {
      if (!cursor.advance(1) || cursor.stride() != stride) return false;
      located.next = cursor.record();
      return true;
    });
    if (!whole) return false;
  }
  put(TransitionLayout::kReward, located.row, outcome.reward);
  put(TransitionLayout::kTerminated, located.row, as_flag(outcome.terminated));
  put(TransitionLayout::kTruncated, located.row, as_flag(outcome.truncated));
  put(TransitionLayout::kDiscount, located.row,
      outcome.terminated != 0 ? 0.0F : static_cast<float>(discount));
  return true;
}

size_t TransitionSink::stage_transitions(const Slots& slots, std::span<const Candidate> candidates,
                                         size_t first_row) {
  // The first record, and what follows it as far as the next observation if that is near.
  const size_t observation = layout_.obs_count < layout_.fields.size()
                                 ? layout_.fields[layout_.obs_count].offset
                                 : layout_.outcome_offset;
  const size_t reach =
      std::min(size_t{layout_.windows.length} * layout_.stride + observation, 2 * kPrefetchedBytes);
  for (const Candidate& candidate : candidates) {
    if (candidate.hint() == 0 || layout_.has_frames) slots.prefetch_range(candidate.slot);
    if (candidate.hint() == 0) continue;
    const Byte* record = store_.heap() + candidate.hint();
    for (size_t at = 0; at < reach; at += kCacheLine) prefetch(record + at);
    prefetch(record + std::max<size_t>(reach, layout_.stride) - 1);
  }

  Located located[kBlock];
  size_t count = 0;
  for (; count < candidates.size(); ++count) {
    located[count].row = position(first_row + count);
    if (!locate(slots, candidates[count], located[count])) break;
  }
  copy_plain_fields({located, count});
  if (std::ranges::all_of(layout_.fields, &Field::is_plain)) return count;

  for (size_t i = 0; i < count; ++i) {
    for (const Field& field : layout_.fields) {
      if (i + 1 < count) reader_.prefetch_frames(field, located[i + 1].first);
    }
    if (!read_coded_fields(located[i])) return i;
  }
  return count;
}

void TransitionSink::copy_plain_fields(std::span<const Located> located) {
  for (size_t index = 0; index < layout_.fields.size(); ++index) {
    const Field& field = layout_.fields[index];
    if (!field.is_plain()) continue;
    const auto copy_from = [&](RecordView Located::* record, Byte* column) {
      if (column == nullptr) return;
      vectorized([column, record, rows = located.data(), count = located.size(), bytes = size_t{field.bytes},
                  offset = field.offset] {
        copy_each(
            count, bytes, [=](size_t i) { return column + rows[i].row * bytes; },
            [=](size_t i) { return (rows[i].*record).bytes + offset; });
      });
    };
    copy_from(&Located::first, columns_[index]);
    copy_from(&Located::next, next_column(index));
  }
}

bool TransitionSink::read_coded_fields(const Located& located) {
  for (size_t index = 0; index < layout_.fields.size(); ++index) {
    const Field& field = layout_.fields[index];
    if (field.is_plain()) continue;
    const auto read = [&](RecordView record, Byte* column) {
      return column == nullptr || reader_.read(field, record, column + located.row * field.sampled_bytes());
    };
    reader_.start();
    if (!read(located.first, columns_[index]) || !read(located.next, next_column(index))) return false;
  }
  return true;
}

bool TransitionSink::stage_sequence(const Slots& slots, const Candidate& candidate, size_t row) {
  const ChunkRange range = slots.range(candidate.slot);
  const size_t span = candidate.span();
  Cursor cursor(store_);
  if (span == 0 || span > layout_.windows.length || !cursor.open(range.first, range.index)) return false;
  records_.clear();
  for (;;) {
    if (cursor.stride() != layout_.stride) return false;
    records_.push_back(cursor.record());
    prefetch(records_.back().bytes + layout_.outcome_offset);
    if (records_.size() > span) break;
    if (!cursor.advance(1)) return false;
  }
  const size_t first_step = row * layout_.windows.length;
  for (size_t index = 0; index < layout_.fields.size(); ++index) {
    if (!read_sequence_field(index, first_step)) return false;
  }
  write_sequence_outcomes(first_step);
  return true;
}

bool TransitionSink::read_sequence_field(size_t index, size_t first_step) {
  if (columns_[index] == nullptr) return true;
  const Field& field = layout_.fields[index];
  const size_t bytes = field.sampled_bytes();
  const size_t span = records_.size() - 1;
  Byte* values = columns_[index] + first_step * bytes;
  Byte* nexts = next_column(index) == nullptr ? nullptr : next_column(index) + first_step * bytes;
  reader_.start();
  if (field.is_plain() && bytes < kLargeField) {
    const auto copy = [&](Byte* to, const RecordView* from) {
      copy_each(
          span, bytes, [=](size_t step) { return to + step * bytes; },
          [from, offset = field.offset](size_t step) { return from[step].bytes + offset; });
    };
    copy(values, records_.data());
    if (nexts != nullptr) copy(nexts, records_.data() + 1);
  } else {
    for (size_t step = 0; step < span; ++step) {
      if (!reader_.read(field, records_[step], values + step * bytes)) return false;
      if (nexts != nullptr && step > 0) std::memcpy(nexts + (step - 1) * bytes, values + step * bytes, bytes);
    }
    if (nexts != nullptr && !reader_.read(field, records_[span], nexts + (span - 1) * bytes)) return false;
  }
  const size_t padding = (layout_.windows.length - span) * bytes;
  std::memset(values + span * bytes, 0, padding);
  if (nexts != nullptr) std::memset(nexts + span * bytes, 0, padding);
  return true;
}

void TransitionSink::write_sequence_outcomes(size_t first_step) {
  const auto gamma = static_cast<float>(layout_.windows.gamma);
  for (size_t step = 0; step < layout_.windows.length; ++step) {
    const bool is_real = step + 1 < records_.size();
    const Outcome outcome = is_real ? outcome_of(records_[step].bytes) : Outcome{};
    const size_t at = first_step + step;
    put(TransitionLayout::kReward, at, outcome.reward);
    put(TransitionLayout::kTerminated, at, as_flag(outcome.terminated));
    put(TransitionLayout::kTruncated, at, as_flag(outcome.truncated));
    put(TransitionLayout::kDiscount, at, is_real && outcome.terminated == 0 ? gamma : 0.0F);
    put(TransitionLayout::kMask, at, static_cast<Byte>(is_real));
    put(TransitionLayout::kIsFirst, at, as_flag(outcome.is_first));
  }
}

}  // namespace replaycore
