#include "port/workers.h"

#include <pthread.h>

#include <array>
#include <condition_variable>
#include <csignal>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "base/cpu.h"
#include "port/clock.h"
#include "port/process.h"

namespace replaycore {
namespace {

// Long enough for the next block of a batch, which would otherwise have to wake the thread again.
constexpr double kSpinSeconds = 100e-6;

template <class IsDone>
bool spin_until(const IsDone& is_done) {
  for (const double end = now_seconds() + kSpinSeconds; !is_done(); relax()) {
    if (now_seconds() > end) return false;
  }
  return true;
}

class Crew {
 public:
  // False if another caller has it.
  bool try_run(size_t parts, const std::function<void(size_t)>& run) {
    const std::unique_lock turn(turn_, std::try_to_lock);
    if (!turn.owns_lock()) return false;
    start_threads(parts - 1);
    run_ = &run;
    unfinished_.store(parts);
    parts_.store(parts);
    for (size_t part = 0; part < parts; ++part) is_waiting_[part].store(true);
    jobs_.fetch_add(1);
    for (size_t thread = 1; thread < parts; ++thread) sleepers_[thread].wake();
    take_parts(0);
    const auto is_over = [&] { return unfinished_.load() == 0; };
    if (!spin_until(is_over)) sleepers_[0].sleep_until(is_over);
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
    return true;
  }

 private:
  class Sleeper {
   public:
    template <class IsDone>
    void sleep_until(const IsDone& is_done) {
      std::unique_lock lock(mutex_);
      is_asleep_.store(true);
      woken_.wait(lock, is_done);
      is_asleep_.store(false);
    }
    // Call after making its condition true.
    void wake() {
      if (!is_asleep_.load()) return;
      std::unique_lock<std::mutex>{mutex_}.unlock();
      woken_.notify_one();
    }

   private:
    std::atomic<bool> is_asleep_ = false;
    std::mutex mutex_;
    std::condition_variable woken_;
  };

  // Signals are left to the program's own threads.
  void start_threads(size_t wanted) {
    if (started_ >= wanted) return;
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    for (const int fault : {SIGBUS, SIGSEGV}) sigdelset(&all, fault);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    try {
      for (; started_ < wanted; ++started_)
        std::thread([this, thread = started_ + 1] { work(thread); }).detach();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the others do its parts
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  [[noreturn]] void work(size_t thread) {
    for (uint64_t seen = 0;;) {
      const auto has_job = [&] { return jobs_.load() != seen && thread < parts_.load(); };
      if (!spin_until(has_job)) sleepers_[thread].sleep_until(has_job);
      seen = jobs_.load();
      take_parts(thread);
    }
  }

  // A part that it wins belongs to the present job, whichever job it woke for.
  void take_parts(size_t first) {
    for (size_t i = 0, parts = parts_.load(); i < parts; ++i) {
      const size_t part = (first + i) % parts;
      if (!is_waiting_[part].load() || !is_waiting_[part].exchange(false)) continue;
      try {
        (*run_)(part);
      } catch (...) {
        const std::lock_guard lock(error_mutex_);
        if (!error_) error_ = std::current_exception();
      }
      if (unfinished_.fetch_sub(1) == 1) sleepers_[0].wake();
    }
  }

  std::mutex turn_;
  size_t started_ = 0;
  const std::function<void(size_t)>* run_ = nullptr;
  std::atomic<uint64_t> jobs_ = 0;
  std::atomic<size_t> parts_ = 0, unfinished_ = 0;
  std::array<std::atomic<bool>, kMostThreads> is_waiting_{};
  std::array<Sleeper, kMostThreads> sleepers_;  // The first is the caller.
  std::mutex error_mutex_;
  std::exception_ptr error_;
};

// None is ever destroyed: its threads outlive static destructors, and in a forked child they are not there.
Crew& crew() {
  static std::atomic<Crew*> current = nullptr;
  static const auto* const on_fork = new ForkHandler([] { current.store(nullptr); });
  static_cast<void>(on_fork);
  Crew* known = current.load();
  if (known != nullptr) return *known;
  auto fresh = std::make_unique<Crew>();
  return current.compare_exchange_strong(known, fresh.get()) ? *fresh.release() : *known;
}

}  // namespace

void run_in_parallel(size_t parts, const std::function<void(size_t)>& run) {
  if (parts > 1 && parts <= kMostThreads && crew().try_run(parts, run)) return;
  for (size_t part = 0; part < parts; ++part) run(part);
}

void allow_threads(size_t count) {
  crew();  // Now, since a fork by another thread must not find it half set up.
  allowed_threads.store(count);
}

}  // namespace replaycore
