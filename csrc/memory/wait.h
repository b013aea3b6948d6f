// Waiting. No operation of the core waits for long: one that cannot proceed undoes its work and throws
// Blocked. The caller then waits while holding nothing, and tries again (see Arena::patiently). So timeouts,
// Ctrl-C and signal handlers that call back into the library all meet a consistent state.
#pragma once

#include <functional>
#include <string>

#include "memory/atomics.h"

namespace replaycore {

// Seconds on a clock that never goes back.
double now_seconds();
void sleep_seconds(double seconds);

// Lets waiters in any process sleep until something changes. The low bit says that someone may be asleep,
// so a waker with nobody to wake pays one load. Sleeps are short, which covers a waker that died.
class WakeWord {
 public:
  // Call before the last look at the condition, and pass the result to sleep().
  uint32_t arm();
  void sleep(uint32_t armed, double seconds);
  void wake() {
    if ((word_.load() & 1) != 0) wake_sleepers();
  }

 private:
  void wake_sleepers();
  Cell<uint32_t> word_;
};

struct Blocked {
  // For an obstacle that only trying again can test.
  static Blocked for_a_moment(const char* waiting_for) {
    return {waiting_for, [] {
              sleep_seconds(1e-3);
              return true;
            }};
  }

  std::string waiting_for;
  std::function<bool()> ready;  // whether trying again is worthwhile
  // Null when the obstacle is another call in progress, which will pass by itself.
  WakeWord* wake = nullptr;
};

// How long one call may wait in all.
struct Patience {
  double seconds = 0;
  std::function<void()> poll = nullptr;  // runs every few milliseconds of waiting, and may throw
  double started = 0;
  double polled = 0;
};

}  // namespace replaycore
