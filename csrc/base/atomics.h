// Every access to memory that another thread or process may touch goes through this file.
//
// There is one rule for Cells: stores release, loads acquire, and read-modify-writes do both. A writer's
// stores therefore become visible in program order, which is what both lock-free readers and the repair
// after a killed writer rely on. On x86-64 this costs nothing. There are no CPU fences.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#if defined(__SANITIZE_THREAD__)
#define REPLAYCORE_THREAD_SANITIZER
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define REPLAYCORE_THREAD_SANITIZER
#endif
#endif

namespace replaycore {

using Byte = uint8_t;
inline constexpr size_t kCacheLine = 64;

#ifdef REPLAYCORE_STORE_HOOK
// Test builds run this before each of the thread's shared stores, to pause or kill it there.
inline thread_local void (*store_hook)() = nullptr;
inline void before_store() {
  if (store_hook != nullptr) store_hook();
}
#else
inline void before_store() {}
#endif

// An atomic whose all-zero bytes are a valid zero, so that fresh pages need no constructor.
template <class T>
class Cell {
 public:
  T load() const {
    T value;
    __atomic_load(&value_, &value, __ATOMIC_ACQUIRE);
    return value;
  }
  void store(T value) {
    before_store();
    __atomic_store(&value_, &value, __ATOMIC_RELEASE);
  }
  // For cells that only the lock's holder changes.
  void add(T amount) { store(load() + amount); }
  void subtract(T amount) { store(load() - amount); }

  T fetch_add(T amount) {
    before_store();
    return __atomic_fetch_add(&value_, amount, __ATOMIC_ACQ_REL);
  }
  bool compare_exchange(T& expected, T desired) {
    before_store();
    return __atomic_compare_exchange(&value_, &expected, &desired, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
  }

 private:
  alignas(sizeof(T)) T value_;
};

// Copies bytes that a writer may be recycling at this moment. The reader must treat them as garbage until
// it has confirmed the item (see table/slots.h). C++ has no per-byte atomic memcpy yet, so release builds use
// memcpy, and ThreadSanitizer builds spell out what it stands for.
[[gnu::always_inline]] inline void racy_copy(void* to, const void* from, size_t bytes) {
#ifdef REPLAYCORE_THREAD_SANITIZER
  for (size_t i = 0; i < bytes; ++i) {
    const Byte value = __atomic_load_n(static_cast<const Byte*>(from) + i, __ATOMIC_RELAXED);
    __atomic_store_n(static_cast<Byte*>(to) + i, value, __ATOMIC_RELAXED);
  }
#else
  std::memcpy(to, from, bytes);
#endif
}

// Clears bytes that a reader may be copying in that way.
inline void racy_zero(Byte* to, size_t bytes) {
#ifdef REPLAYCORE_THREAD_SANITIZER
  for (size_t i = 0; i < bytes; ++i) __atomic_store_n(to + i, Byte{0}, __ATOMIC_RELAXED);
#else
  std::memset(to, 0, bytes);
#endif
}

// Compares the reader's own bytes with such bytes.
inline bool racy_equal(const Byte* own, const Byte* shared, size_t bytes) {
#ifdef REPLAYCORE_THREAD_SANITIZER
  for (size_t i = 0; i < bytes; ++i) {
    if (own[i] != __atomic_load_n(shared + i, __ATOMIC_RELAXED)) return false;
  }
  return true;
#else
  return std::memcmp(own, shared, bytes) == 0;
#endif
}

// Reads a value once: the compiler may not fetch it again after the caller has checked its bounds.
template <class T>
[[gnu::always_inline]] inline T racy_load(const void* from) {
  T value;
  racy_copy(&value, from, sizeof(T));
  asm volatile("" ::: "memory");
  return value;
}

// Into the second-level cache, which can have several times as many misses in flight as the first.
inline void prefetch(const void* address) {
  __builtin_prefetch(address, 0, 2);
  asm volatile("");  // GCC deletes calls to a function that does nothing but prefetch.
}

// Into the first, for what is wanted very soon, and is mostly in a cache already.
inline void prefetch_near(const void* address) {
  __builtin_prefetch(address, 0, 3);
  asm volatile("");
}

// Takes the line from whichever core has it, which stores would do one at a time.
inline void prefetch_for_writing(const void* address) {
#ifdef __x86_64__
  asm volatile("prefetchw (%0)" : : "r"(address));  // The builtin gives this only with -mprfchw.
#else
  __builtin_prefetch(address, 1, 3);
  asm volatile("");
#endif
}

template <class T>
constexpr T round_up(T value, T multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

}  // namespace replaycore
