// Calling the core: giving up the GIL, timeouts and signals.
#pragma once

#include "bindings/python.h"

namespace replaycore {

// Any thread may ask, even one that Python has never seen.
bool holds_gil();

// Lets other Python threads run for as long as it lives.
class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  ~WithoutGil() { reacquire(); }
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;

  // Runs signal handlers, and throws what they raise.
  void check_signals() {
    reacquire();
    std::optional<py::error_already_set> raised;
    if (PyErr_CheckSignals() != 0) raised.emplace();
    state_ = PyEval_SaveThread();
    if (raised) throw std::move(*raised);
  }

 private:
  void reacquire() noexcept {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      // At exit Python ends a daemon thread here, by unwinding, which would abort the process.
      for (;;) sleep_seconds(60);
    }
  }

  PyThreadState* state_;
};

// `timeout` is None, for `usual`, or a number of seconds.
double timeout_seconds(const char* operation, py::handle timeout, double usual);

// Runs `attempt` without the GIL until it is no longer Blocked, the time is up, or a signal handler raises.
template <class Attempt>
auto call_released(const char* operation, Arena& arena, double seconds, const Attempt& attempt) {
  WithoutGil released;
  Patience patience{seconds, [&] { released.check_signals(); }};
  try {
    arena.check_open();
    return arena.patiently(patience, attempt);
  } catch (const Error& error) {
    if (error.fault() != Fault::kDeadline && error.fault() != Fault::kClosed && !error.is_shortage()) throw;
    throw error.prefixed(operation, ": ");
  }
}

// The same, but work of few `bytes` is first tried with the GIL, which is dearer to give up than to keep.
// That attempt never sleeps: see base/sleeping.h.
template <class Attempt>
auto call(const char* operation, Arena& arena, double seconds, size_t bytes, const Attempt& attempt) {
  constexpr size_t kLargeCopy = size_t{16} << 10;
  if (bytes < kLargeCopy) {
    try {
      arena.check_open();
      return attempt();
    } catch (const Blocked&) {  // NOLINT(bugprone-empty-catch): waited for below
    }
  }
  return call_released(operation, arena, seconds, attempt);
}

}  // namespace replaycore
