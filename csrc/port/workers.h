// The process's threads for large calls. Thread-safe.
//
// Invariants:
// 1. A caller never waits for a thread that has not begun a part, nor for another caller: it does those parts
//    itself. So the result cannot depend on how many threads there are, or whether any could be started.
// 2. Threads start when they are first needed, in a forked child too, and sleep when idle.
#pragma once

#include <atomic>
#include <cstddef>
#include <functional>

namespace replaycore {

inline constexpr size_t kMostThreads = 256;

// With the caller's own.
inline std::atomic<size_t> allowed_threads = 1;
inline size_t thread_count() { return allowed_threads.load(std::memory_order_relaxed); }
void allow_threads(size_t count);

// Calls `run` with each number below `parts`. Returns when all have ended, and then throws if one did.
// A thread prefers the same part each time, whose data it may still have in its cache.
void run_in_parallel(size_t parts, const std::function<void(size_t)>& run);

}  // namespace replaycore
