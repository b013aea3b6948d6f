#include "port/mutex.h"

#include <cerrno>
#include <ctime>

#include "base/cpu.h"
#include "base/error.h"
#include "base/sleeping.h"
#include "port/clock.h"

namespace replaycore {
namespace {

constexpr long kBriefNanoseconds = 2'000'000;
constexpr int kSpins = 400;  // Most holders are done sooner than a sleep would start.

}  // namespace

void Mutex::initialize([[maybe_unused]] bool shared) {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
#ifdef __linux__
  if (shared) {
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  }
#endif
  const int status = pthread_mutex_init(&mutex_, &attributes);
  pthread_mutexattr_destroy(&attributes);
  if (status != 0 && shared)
    fail(Fault::kUnsupported, "shared buffers need robust mutexes, which this system lacks");
}

bool Mutex::inherited([[maybe_unused]] int status) {
#ifdef __linux__
  return status == EOWNERDEAD && pthread_mutex_consistent(&mutex_) == 0;
#else
  return false;
#endif
}

bool Mutex::wait_briefly() {
  for (int spin = 0; spin < kSpins; ++spin) {
    relax();
    if (try_lock()) return true;
  }
  if (!may_sleep()) return false;
#ifdef __linux__
  timespec until{};
  clock_gettime(CLOCK_REALTIME, &until);
  until.tv_nsec += kBriefNanoseconds;
  until.tv_sec += until.tv_nsec / 1'000'000'000;
  until.tv_nsec %= 1'000'000'000;
  return acquired(pthread_mutex_timedlock(&mutex_, &until));
#else
  for (long slept = 0; slept < kBriefNanoseconds; slept += 50'000) {
    sleep_seconds(50e-6);
    if (try_lock()) return true;
  }
  return false;
#endif
}

}  // namespace replaycore
