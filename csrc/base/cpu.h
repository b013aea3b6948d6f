// The choice of vector instructions, made once at run time.
#pragma once

#include <cstdlib>
#include <string_view>

#ifdef __x86_64__
#define REPLAYCORE_AVX2 [[gnu::target("avx2,bmi")]]
#else
#define REPLAYCORE_AVX2
#endif

namespace replaycore {

// Setting REPLAYCORE_PORTABLE=1 forces the portable code.
inline bool use_avx2() {
#ifdef __x86_64__
  static const bool chosen = [] {
    const char* portable = std::getenv("REPLAYCORE_PORTABLE");  // NOLINT(concurrency-mt-unsafe): read once
    const bool forced = portable != nullptr && *portable != '\0' && std::string_view(portable) != "0";
    return !forced && __builtin_cpu_supports("avx2") != 0 && __builtin_cpu_supports("bmi") != 0;
  }();
  return chosen;
#else
  return false;
#endif
}

// One turn of a loop that waits for another thread.
inline void relax() {
  for (int i = 0; i < 4; ++i) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }
}

template <class Loop>
REPLAYCORE_AVX2 [[gnu::flatten]] auto run_with_avx2(const Loop& loop) {
  return loop();
}

// Runs a plain loop, compiled a second time for AVX2. Both versions give the same results.
template <class Loop>
auto vectorized(const Loop& loop) {
  return use_avx2() ? run_with_avx2(loop) : loop();
}

}  // namespace replaycore
