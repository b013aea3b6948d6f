// When a table lets items in and samples out: its rate limiter, applied to its counts.
//
// Threading: every method may be called without the lock, and its answer may then be stale at once. An
// obstacle refers to the gate, and so must not outlive it.
#pragma once

#include "table/items.h"

namespace replaycore {

class Gate {
 public:
  // The limiter's admission of one write, for writers that evict before they insert. It stays good while it
  // lives, if every writer of the table takes one: sampling and evicting only make more room. It guards no
  // data, so a holder's death needs no repair. Take it before the arena's lock.
  class Turn {
   public:
    // Throws unless the limiter admits this many items now.
    Turn(const Gate& gate, size_t count);
    ~Turn();
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;

   private:
    Mutex* held_ = nullptr;
  };

  Gate(const TableOptions& options, TableState& state, const Items& items)
      : options_(options), state_(state), items_(items) {}

  bool can_insert(size_t count) const;
  // As can_insert(), for a write that is all or nothing.
  bool admits(size_t count) const { return !options_.limiter.limits_inserts() || limiter_admits(count); }
  // Throws if no amount of sampling would make room for this many at once.
  void check_could_insert(size_t count) const;
  Blocked insert_obstacle(size_t count) const;
  Blocked memory_obstacle() const;

  // How many samples may be drawn, up to `most`.
  size_t available(size_t most) const { return available_after(state_.samples.load(), most); }
  // The same, had exactly `samples` been drawn so far.
  size_t available_after(uint64_t samples, size_t most) const;
  // Throws if no amount of writing would supply this many at once.
  Blocked sample_obstacle(size_t count) const;

 private:
  size_t size() const { return items_.size(); }
  bool limiter_admits(size_t count) const;

  const TableOptions& options_;
  TableState& state_;
  const Items& items_;
};

}  // namespace replaycore
