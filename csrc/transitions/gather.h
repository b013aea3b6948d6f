// Copies fields from a row's records into its place in the output. Transitions, sequences, views and whole
// episodes differ only in how they find those records, which are called taps. A null tap gives zeros.
// Used by one thread.
#pragma once

#include "port/workers.h"
#include "storage/copy.h"
#include "storage/reader.h"

namespace replaycore {

class Gather {
 public:
  // A row of a column has a value for each of these taps.
  struct Taps {
    uint32_t first = 0;
    uint32_t count = 1;
  };

  // That are worth listing before any is copied.
  static constexpr size_t kMostPlannedTaps = size_t{1} << 18;

  explicit Gather(const ChunkStore& store) : reader_(store) {}

  // These leave out a null column. The field must outlive the gather. Columns of one field share the work of
  // decoding it if they are added one after another.
  void add(Byte* column, const Field& field, Taps taps);
  void add_flag(Byte* column, uint32_t offset, Taps taps);
  // The value before and the value after each of `steps` steps. Step i lies between taps i and i + 1, and is
  // padding if the second is null.
  void add_steps(Byte* before, Byte* after, const Field& field, uint32_t steps);

  bool decodes() const { return !coded_.empty(); }
  // Lets large values go round the cache, if this many rows would overflow it anyway.
  void expect(size_t rows);
  // False if a coded value makes no sense.
  bool copy(size_t row, const RecordRef* taps);
  // Whether so many rows are worth more than one thread.
  bool is_large(size_t rows) const { return thread_count() > 1 && threads_for(rows) > 1; }
  // Copies rows whose taps are all known, to `row_of(i)`, with as many threads as they are worth. Returns how
  // many come before the first that makes no sense.
  size_t copy_rows(std::span<const RecordRef> taps, size_t row_taps,
                   const std::function<size_t(size_t)>& row_of) const;
  // As copy(), to be inlined in a vectorised loop, where each column has one tap.
  [[gnu::always_inline]] bool copy_inline(size_t row, const RecordRef* taps) {
    copy_singles(row, taps);
    return is_all_plain_ || copy_rest(row, taps);
  }
  // Call before copying each row, of those from 0 to `end`. It fetches the frames of a few rows together,
  // since a prefetch waits for its page's translation, and only in a tight loop do several of those overlap.
  template <class TapsOf>
  void prefetch_frames(size_t row, size_t end, const TapsOf& taps_of) const {
    if (!decodes() || row % kRowsFetchedTogether != 0) return;
    for (int depth = 0; depth < ValueReader::kPrefetchDepths; ++depth) {
      for (size_t i = row; i < std::min(end, row + kRowsFetchedTogether); ++i)
        prefetch_row(taps_of(i), depth);
    }
  }
  // Asks the disk for all that copying these rows will read, and for what `pages` has already.
  void read_ahead(std::span<const RecordRef> rows, size_t row_taps, ReadAhead& pages) const;

 private:
  static constexpr size_t kRowsFetchedTogether = 4;

  struct Plain {
    Byte* column;
    uint32_t offset;
    uint32_t bytes;
    Taps taps;
  };
  struct Coded {
    Byte* column;
    const Field* field;
    Taps taps;
  };
  struct Paired {
    Byte* before;
    Byte* after;
    const Field* field;
    uint32_t steps;
  };

  [[gnu::always_inline]] void copy_singles(size_t row, const RecordRef* taps) const {
    for (const Plain& plain : singles_) {
      Byte* out = plain.column + row * plain.bytes;
      if (const Byte* record = taps[plain.taps.first].bytes; record != nullptr) [[likely]] {
        copy_value(out, record + plain.offset, plain.bytes);
      } else {
        std::memset(out, 0, plain.bytes);
      }
    }
  }
  size_t threads_for(size_t rows) const;
  void prefetch_row(std::span<const RecordRef> taps, int depth) const;
  [[gnu::noinline]] bool copy_rest(size_t row, const RecordRef* taps);
  void copy_series(const Plain& plain, size_t row, const RecordRef* taps) const;
  bool copy_steps(const Paired& paired, size_t row, const RecordRef* taps);

  std::vector<Plain> singles_, series_, flags_;
  std::vector<Coded> coded_;
  std::vector<Paired> paired_;
  size_t row_bytes_ = 0;
  size_t framed_bytes_ = 0;   // of a row of `coded_`
  std::vector<Byte> staged_;  // room for those
  bool is_all_plain_ = true;
  bool overflows_cache_ = false;
  ValueReader reader_;
};

}  // namespace replaycore
