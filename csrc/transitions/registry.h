// Which stream a thread's stream number names, in one process.
//
// Threading: a ThreadStreams is used only by its own thread, and changes its numbers only under the
// registry's mutex. Its streams change only under its `writing` mutex. Lock order: the registry's mutex, a
// thread's, the table's turn, the arena's. A thread that may not sleep gets Blocked where it would wait.
//
// Invariants:
// 1. The open runs of a thread that has ended, and those from a checkpoint, are orphans. The next thread to
//    use such a run's number adopts it, so its open windows are neither lost nor left holding memory.
// 2. A stream with no open run is the same as a new one, but for its part-filled chunk. So a new number takes
//    it over, and there are only ever as many streams as were in use at once. The old number's lineage is
//    set aside: for good if the number is small, and else for as long as its last episode is in the buffer.
// 3. A StreamHandle counts as a thread, with one stream.
#pragma once

#include <map>
#include <mutex>
#include <unordered_map>

#include "base/sleeping.h"
#include "engine/engine.h"
#include "transitions/stream.h"

namespace replaycore {

inline constexpr size_t kMostStreams = size_t{1} << 20;
// Above the numbers that users may give. Checkpoints hold them.
inline constexpr uint64_t kEpisodesStream = INT64_MAX;
inline constexpr uint64_t kHandleStream = kEpisodesStream + 1;

[[gnu::noinline]] inline void wait_for_lock_or_block(std::mutex& mutex) {
  if (!may_sleep()) throw Blocked::for_a_moment("another thread's call to finish");
  mutex.lock();
}

[[gnu::always_inline]] inline std::unique_lock<std::mutex> lock_or_block(std::mutex& mutex) {
  if (!mutex.try_lock()) wait_for_lock_or_block(mutex);
  return {mutex, std::adopt_lock};
}

// First in its object, beside what every step uses.
struct StreamLabel {
  uint64_t number = 0;
  uint64_t last_call = 0;
  bool is_listed = false;  // among its thread's `finished`
};

struct alignas(kCacheLine) NumberedStream : StreamLabel, Stream {
  using Stream::Stream;
};

// Some consecutive streams of one call, which one thread fills.
struct alignas(kCacheLine) Share {
  void clear() {
    begun = {};
    completed.items.clear();
    completed.runs.clear();
    completed.highest_priority = 0;
    notable.clear();
  }
  // Call for each of its streams in turn.
  void count_as_begun(NumberedStream* const* stream) {
    if (stream == begun.data() + begun.size()) begun = {begun.data(), begun.size() + 1};
  }

  std::span<NumberedStream* const> begun;
  Completed completed;
  std::vector<NumberedStream*> notable;  // that have chunks to let go, no run, or a warning
};

struct ThreadStreams {
  uint64_t serial = 0;
  std::weak_ptr<const void> alive;
  std::mutex writing;
  std::unordered_map<uint64_t, std::unique_ptr<NumberedStream>> streams;
  NumberedStream* last_used = nullptr;
  std::vector<NumberedStream*> by_row;    // some of those again, for add_batch()
  std::vector<NumberedStream*> finished;  // Some may have begun another run since.
  uint64_t calls = 0;
  uint64_t last_tidied = 0;  // at this call
  ChunkPlan plan;
  size_t planned_streams = SIZE_MAX;  // how many there were when it was made
  // Of the present call:
  std::vector<NumberedStream*> touched;
  std::vector<WriteDemand> demands;
  std::vector<Share> shares = std::vector<Share>(1);
};

// The life of a thread, or of something that stands in for one. Used by one thread at a time.
class StreamHandle {
 public:
  StreamHandle();
  ~StreamHandle();
  StreamHandle(const StreamHandle&) = delete;
  StreamHandle& operator=(const StreamHandle&) = delete;

 private:
  friend class StreamRegistry;
  struct Known {
    uint64_t registry = 0;
    ThreadStreams* thread = nullptr;
  };

  const uint64_t serial_;
  std::shared_ptr<const void> alive_ = std::make_shared<int>();
  Known known_;
};

struct SavedStream {
  uint64_t number;
  Lineage lineage;
  std::string run;  // empty if none is open
};

class StreamRegistry {
 public:
  StreamRegistry(Engine& engine, const TransitionLayout& layout);

  size_t stream_count() const { return stream_count_.load(std::memory_order_relaxed); }
  // The handle's, or else the calling thread's, with nothing touched.
  ThreadStreams& begin_call(StreamHandle* handle = nullptr);
  // Adds a stream to `thread.touched`. Of several orphans it prefers one that this row continues.
  void touch(ThreadStreams& thread, uint64_t number, const Steps& steps, size_t row) {
    if (thread.last_used == nullptr || thread.last_used->number != number) {
      const auto found = thread.streams.find(number);
      thread.last_used =
          found != thread.streams.end() ? found->second.get() : &assign(thread, number, steps, row);
    }
    thread.last_used->last_call = thread.calls;
    thread.touched.push_back(thread.last_used);
  }
  // Row i's stream i, where `mask` is null or not zero.
  void touch_rows(ThreadStreams& thread, const Steps& steps, const Byte* mask);
  // Call when these of the touched streams have been committed or rolled back.
  static void note_finished(ThreadStreams& thread, std::span<NumberedStream* const> streams) {
    for (NumberedStream* stream : streams) {
      if (!stream->has_run() && !std::exchange(stream->is_listed, true)) thread.finished.push_back(stream);
    }
  }
  // Touches the thread's stream of this number, or all, and the matching orphans. `close` must end their
  // runs.
  void close_runs(ThreadStreams& thread, std::optional<uint64_t> only, const std::function<void()>& close);

  // Calls `meanwhile` at a moment when no thread is writing. The streams that have an open run come first.
  std::vector<SavedStream> save(const std::function<void()>& meanwhile);
  void restore(const SavedStream& saved);

 private:
  struct Past {
    uint64_t thread;  // its serial
    uint64_t clears;
    Lineage lineage;
  };

  ThreadStreams& register_thread(const StreamHandle* handle);
  NumberedStream& assign(ThreadStreams& thread, uint64_t number, const Steps& steps, size_t row);
  void tidy(ThreadStreams& thread);
  // These need the mutex.
  bool is_worth_keeping(uint64_t number, const Past& past) const;
  void set_aside(uint64_t number, const Past& past);
  Lineage recall(const ThreadStreams& thread, uint64_t number);
  void collect_orphans();
  std::unique_ptr<NumberedStream> take_unused(ThreadStreams& thread);
  static std::unique_ptr<NumberedStream> take_from(ThreadStreams& thread, const NumberedStream& stream);

  Engine& engine_;
  Table& table_;
  const TransitionLayout& layout_;
  const uint64_t id_;
  std::atomic<size_t> stream_count_ = 0;
  std::mutex mutex_;
  std::map<uint64_t, ThreadStreams> threads_;
  uint64_t threads_ended_ = 0;  // in the process, when orphans were last collected
  std::unordered_multimap<uint64_t, std::unique_ptr<NumberedStream>> orphans_;
  std::vector<std::unique_ptr<NumberedStream>> spares_;  // with no run and no thread
  std::unordered_multimap<uint64_t, Past> pasts_;
  size_t pasts_kept_ = 0;  // when they were last pruned
};

}  // namespace replaycore
