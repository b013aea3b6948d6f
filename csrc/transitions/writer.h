// Turns a ReplayBuffer's steps into items. Thread-safe: each thread has its own streams (see registry.h).
//
// Invariants:
// 1. Steps are copied and encoded outside the arena's lock, which is taken only for chunks and to publish.
// 2. A call that throws, Blocked included, has stored nothing, except as extend() describes.
// 3. A write that the rate limiter refuses, or that could never fit in max_bytes, has evicted nothing.
#pragma once

#include "base/one_warning.h"
#include "transitions/registry.h"

namespace replaycore {

class TransitionWriter {
 public:
  TransitionWriter(Engine& engine, const TransitionLayout& layout);
  ~TransitionWriter();

  // Adds the rows from `done` on to one stream. If they do not fit at once they go in parts, each of which
  // advances `done`. More than a rate limiter could ever admit are refused. With a handle, the stream must be
  // kHandleStream.
  void extend(const Steps& steps, uint64_t stream, size_t& done, StreamHandle* handle = nullptr);
  // An extend of more rows than this may sleep.
  size_t part_rows() const { return part_rows_; }
  // Throws unless add_batch() could take this many.
  static void check_batch_rows(size_t rows);
  // Adds row i to stream i, where `mask` is null or not zero.
  void add_batch(const Steps& steps, const Byte* mask);
  // Closes one of the caller's streams, or all of them, and the matching orphans.
  void end_episode(std::optional<uint64_t> stream, StreamHandle* handle = nullptr);
  // True once, if most of a stream's windows were cut short by unflagged breaks.
  bool take_warning() { return warning_.take(); }

  // Calls `meanwhile` at a moment when no thread of this process is writing.
  std::vector<SavedStream> save_streams(const std::function<void()>& meanwhile) {
    return registry_->save(meanwhile);
  }
  void restore_stream(const SavedStream& saved) { registry_->restore(saved); }

 private:
  void update_plan(ThreadStreams& thread) const;
  void roll_back(std::span<NumberedStream* const> streams);
  size_t threads_for(size_t streams) const;
  bool may_fit_whole(size_t rows) const;
  bool add_whole(ThreadStreams& thread, const Steps& steps);
  void add_without_giving_up(ThreadStreams& thread, const Steps& steps, size_t& done);
  void add_part(ThreadStreams& thread, const Steps& steps, size_t& done);
  void add_rows(ThreadStreams& thread, const Steps& steps, size_t first, size_t end);
  template <class RowsOf>
  void fill(Share& share, std::span<NumberedStream* const> streams, const Call& call, const RowsOf& rows_of);
  template <class RowsOf>
  [[gnu::noinline]] void fill_in_parallel(ThreadStreams& thread, size_t parts, const Call& call,
                                          const RowsOf& rows_of);
  template <class RowsOf>
  void transact(ThreadStreams& thread, const Steps& steps, const RowsOf& rows_of, size_t parts = 1);

  Engine& engine_;
  Table& table_;
  const TransitionLayout& layout_;
  const bool is_limited_;  // by a rate limiter, in what it inserts
  const bool has_budget_;
  const size_t part_rows_;
  std::unique_ptr<StreamRegistry> registry_;
  OneWarning warning_;
  ForkHandler on_fork_;
};

}  // namespace replaycore
