#include "transitions/gather.h"

#include "base/cpu.h"

namespace replaycore {
namespace {

constexpr size_t kLeastUncachedValue = 1024;
constexpr size_t kLeastUncachedBatch = size_t{16} << 20;  // Up to here, ordinary stores are faster.
constexpr size_t kMostStagedBytes = size_t{256} << 10;
constexpr size_t kLeastBytesOfThread = size_t{512} << 10;  // Half that if they are decoded.
constexpr uint32_t kMostPrefetchedTaps = 2;  // of a column. Later ones mostly share their frames.

template <class Copy>
[[gnu::always_inline]] inline void copy_each(Byte* out, std::span<const RecordRef> taps, size_t offset,
                                             size_t bytes, const Copy& copy) {
  for (const RecordRef& tap : taps) {
    if (tap.bytes != nullptr) [[likely]] {
      copy(out, tap.bytes + offset, bytes);
    } else {
      std::memset(out, 0, bytes);
    }
    out += bytes;
  }
}

// Null unless there is such a tap.
const Byte* value_at(std::span<const RecordRef> taps, size_t tap, size_t offset) {
  return tap < taps.size() && taps[tap].bytes != nullptr ? taps[tap].bytes + offset : nullptr;
}

}  // namespace

void Gather::add(Byte* column, const Field& field, Taps taps) {
  if (column == nullptr || field.bytes == 0) return;
  row_bytes_ += field.sampled_bytes() * taps.count;
  if (field.is_plain() && taps.count == 1) {
    if (singles_.empty()) singles_.reserve(8);
    singles_.emplace_back() = {column, field.offset, field.bytes, taps};
    return;
  }
  if (field.is_plain()) return series_.push_back({column, field.offset, field.bytes, taps});
  is_all_plain_ = false;
  if (field.frames != 0) framed_bytes_ += field.sampled_bytes() * taps.count;
  coded_.push_back({column, &field, taps});
}

void Gather::add_flag(Byte* column, uint32_t offset, Taps taps) {
  if (column == nullptr) return;
  is_all_plain_ = false;
  flags_.push_back({column, offset, 1, taps});
}

void Gather::add_steps(Byte* before, Byte* after, const Field& field, uint32_t steps) {
  if ((before == nullptr && after == nullptr) || field.bytes == 0) return;
  is_all_plain_ = false;
  row_bytes_ += field.sampled_bytes() * steps * (before != nullptr && after != nullptr ? 2 : 1);
  paired_.push_back({before, after, &field, steps});
}

void Gather::expect(size_t rows) { overflows_cache_ = rows * row_bytes_ >= kLeastUncachedBatch; }

void Gather::prefetch_row(std::span<const RecordRef> taps, int depth) const {
  for (const Coded& coded : coded_) {
    for (uint32_t i = 0; i < std::min(coded.taps.count, kMostPrefetchedTaps); ++i) {
      const RecordRef& tap = taps[coded.taps.first + i];
      if (tap.bytes != nullptr) reader_.prefetch_frames(*coded.field, tap, depth);
    }
  }
}

void Gather::read_ahead(std::span<const RecordRef> rows, size_t row_taps, ReadAhead& pages) const {
  const auto for_each_tap = [&](Taps taps, const auto& visit) {
    for (size_t row = 0; row < rows.size(); row += row_taps) {
      for (const RecordRef& tap : rows.subspan(row + taps.first, taps.count)) {
        if (tap.bytes != nullptr) visit(tap);
      }
    }
  };
  for (const std::vector<Plain>* plains : {&singles_, &series_, &flags_}) {
    for (const Plain& plain : *plains)
      for_each_tap(plain.taps, [&](RecordRef tap) { pages.add(tap.bytes + plain.offset, plain.bytes); });
  }
  for (int depth = 0; depth < ValueReader::kPageDepths; ++depth) {
    const auto list = [&](const Field& field, Taps taps) {
      for_each_tap(taps, [&](RecordRef tap) { reader_.list_pages(field, tap, depth, pages); });
    };
    for (const Coded& coded : coded_) list(*coded.field, coded.taps);
    for (const Paired& paired : paired_) list(*paired.field, {0, paired.steps + 1});
    pages.request();
  }
}

inline void Gather::copy_series(const Plain& plain, size_t row, const RecordRef* taps) const {
  const size_t bytes = plain.bytes;
  const std::span<const RecordRef> own(taps + plain.taps.first, plain.taps.count);
  Byte* const out = plain.column + row * own.size() * bytes;
  const auto with = [&](const auto& copy) { copy_each(out, own, plain.offset, bytes, copy); };
  if (bytes < kLeastUncachedValue || !overflows_cache_) return with_copier(bytes, with);
  with([&](Byte* to, const Byte* from, size_t /*bytes*/) {
    copy_mostly_uncached(to, from, bytes,
                         value_at(own, static_cast<size_t>(to - out) / bytes + 1, plain.offset));
  });
}

bool Gather::copy_steps(const Paired& paired, size_t row, const RecordRef* taps) {
  const Field& field = *paired.field;
  const size_t bytes = field.sampled_bytes();
  const auto row_in = [&](Byte* column) {
    return column == nullptr ? nullptr : column + row * paired.steps * bytes;
  };
  Byte* const before = row_in(paired.before);
  Byte* const after = row_in(paired.after);
  size_t real = 0;
  while (real < paired.steps && taps[real + 1].bytes != nullptr) ++real;
  for (Byte* values : {before, after}) {
    if (values != nullptr && real < paired.steps)
      std::memset(values + real * bytes, 0, (paired.steps - real) * bytes);
  }
  if (field.is_plain() && bytes < kLeastUncachedValue) {
    with_copier(bytes, [&](const auto& copy) {
      if (before != nullptr) copy_each(before, {taps, real}, field.offset, bytes, copy);
      if (after != nullptr) copy_each(after, {taps + 1, real}, field.offset, bytes, copy);
    });
    return true;
  }
  const bool bypasses_cache = field.is_plain() && overflows_cache_;
  reader_.start();
  for (size_t tap = 0; tap <= real; ++tap) {
    Byte* second = after != nullptr && tap > 0 ? after + (tap - 1) * bytes : nullptr;
    Byte* first = before != nullptr && tap < real ? before + tap * bytes : std::exchange(second, nullptr);
    if (first == nullptr) continue;
    const Byte* stored = taps[tap].bytes + field.offset;
    const Byte* next = value_at({taps, real + 1}, tap + 1, field.offset);
    if (bypasses_cache && (second != nullptr ? copy_uncached({first, second}, stored, bytes, next)
                                             : copy_uncached({first}, stored, bytes, next)))
      continue;
    if (field.is_plain()) {
      copy_value(first, stored, bytes);
    } else if (!reader_.read(field, taps[tap], first)) {
      return false;
    }
    if (second != nullptr) copy_value(second, first, bytes);
  }
  return true;
}

bool Gather::copy(size_t row, const RecordRef* taps) {
  vectorized([&] {
    copy_singles(row, taps);
    for (const Plain& plain : series_) copy_series(plain, row, taps);
  });
  return is_all_plain_ || copy_rest(row, taps);
}

size_t Gather::threads_for(size_t rows) const {
  const size_t work = rows * (row_bytes_ + (coded_.empty() ? 0 : row_bytes_));
  return std::clamp<size_t>(work / kLeastBytesOfThread, 1, std::clamp<size_t>(rows, 1, thread_count()));
}

size_t Gather::copy_rows(std::span<const RecordRef> taps, size_t row_taps,
                         const std::function<size_t(size_t)>& row_of) const {
  const size_t count = taps.size() / row_taps;
  const size_t threads = threads_for(count);
  // Rows are dealt a few at a time, since a thread may start late.
  const size_t dealt = threads == 1 ? count : std::max<size_t>(count / threads / 4, 1);
  std::atomic<size_t> next = 0;
  std::atomic<size_t> sound = count;
  run_in_parallel(threads, [&](size_t /*part*/) {
    Gather own(*this);
    for (size_t first = next.fetch_add(dealt); first < count; first = next.fetch_add(dealt)) {
      const size_t end = std::min(first + dealt, count);
      for (size_t i = first; i < end; ++i) {
        prefetch_frames(i - first, end - first,
                        [&](size_t row) { return taps.subspan((first + row) * row_taps, row_taps); });
        if (own.copy(row_of(i), &taps[i * row_taps])) continue;
        for (size_t seen = sound.load(); i < seen && !sound.compare_exchange_weak(seen, i);) {
        }
        return;
      }
    }
  });
  return sound.load();
}

bool Gather::copy_rest(size_t row, const RecordRef* taps) {
  for (const Plain& flag : flags_) {
    copy_each(flag.column + row * flag.taps.count, {taps + flag.taps.first, flag.taps.count}, flag.offset, 1,
              [](Byte* to, const Byte* from, size_t /*bytes*/) {
                *to = static_cast<Byte>(racy_load<Byte>(from) != 0);
              });
  }
  // Frames are decoded where they stay in the cache, and written out once, around it.
  const bool stages =
      overflows_cache_ && framed_bytes_ >= kLeastUncachedValue && framed_bytes_ <= kMostStagedBytes;
  if (stages) staged_.resize(framed_bytes_);
  Byte* staged = staged_.data();
  const Field* started = nullptr;
  for (const auto& [column, field, some] : coded_) {
    if (std::exchange(started, field) != field) reader_.start();
    const size_t bytes = field->sampled_bytes();
    const size_t all_bytes = some.count * bytes;
    const bool is_staged = stages && field->frames != 0;
    Byte* out = is_staged ? staged : column + row * all_bytes;
    for (const RecordRef& tap : std::span(taps + some.first, some.count)) {
      if (tap.bytes == nullptr) {
        std::memset(out, 0, bytes);
      } else if (!reader_.read(*field, tap, out)) {
        return false;
      }
      out += bytes;
    }
    if (is_staged) copy_mostly_uncached(column + row * all_bytes, std::exchange(staged, out), all_bytes);
  }
  return std::ranges::all_of(paired_, [&](const Paired& paired) { return copy_steps(paired, row, taps); });
}

}  // namespace replaycore
