// The memory that one set of tables lives in, with its writers' lock and its budget. The index is carved from
// one mapping of a fixed size, and steps go in Regions that are added as they are needed, in memory or on
// disk.
//
// Threading: a method that takes a Lock needs it held; the others may be called from any thread or process.
//
// Invariants:
// 1. The arena holds no pointers. Each process carves the same pieces in the same order, and so finds them
//    at the same offsets.
// 2. Zero bytes are the valid empty state of everything in it, so a racing reader may meet returned pages.
// 3. Nothing is unmapped while the Arena lives, so a stale offset is never an invalid address.
// 4. `unfinished` is set for as long as the lock is held. Whoever finds it set on acquiring the lock has
//    followed a holder that died, and repairs the arena before anything else.
// 5. committed_bytes() is derived from what the arena holds, and a repair counts it anew.
#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "arena/regions.h"
#include "arena/wait.h"
#include "base/random.h"
#include "port/mutex.h"
#include "port/pages.h"
#include "port/process.h"

namespace replaycore {

// A process that holds chunks. Zero is nobody.
using Owner = uint32_t;
inline constexpr Owner kMaxOwners = 4096;

struct ArenaOptions {
  std::string shared_name;  // empty for private memory
  uint64_t max_bytes = 0;   // zero for no limit
  bool hosted = false;      // whether it stops when the creating process ends
  int steps_file = -1;      // the descriptor of an empty file for the steps, which stays the caller's
  // Shared, but other processes are only guests. A file cannot be copied at a fork as memory is, so a child
  // needs the very index that says what the file holds.
  bool is_lent = false;
};

class Arena {
 public:
  // Throws Blocked if the holder does not let go within a few milliseconds.
  class Lock {
   public:
    [[gnu::always_inline]] explicit Lock(Arena& arena) : arena_(arena) {
      if (!arena.header_->mutex.try_lock_briefly()) arena.throw_lock_busy();
      if (arena.header_->unfinished.load() != 0 || !arena.regions_.are_all_mapped()) arena.catch_up(*this);
      arena.header_->unfinished.store(1);
      std::atomic_signal_fence(std::memory_order_seq_cst);  // No plain store may be moved above that one.
    }
    [[gnu::always_inline]] ~Lock() {
      arena_.header_->unfinished.store(std::exchange(arena_.needs_repair_, 0));
      arena_.header_->mutex.unlock();
    }
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;

   private:
    Arena& arena_;
  };

  // `index_bytes` is an upper bound on all that will be carved.
  Arena(const ArenaOptions& options, size_t index_bytes, uint64_t layout);
  // Attaches to a shared arena. Refuses one whose `layout` fingerprint differs. If its steps are on disk,
  // `open_steps` must give that file's descriptor, which stays the caller's.
  using OpenFile = std::function<int(const FileIdentity&)>;
  Arena(int descriptor, uint64_t layout, const OpenFile& open_steps);

  // Set-up, by one thread. Other processes cannot attach until the creator calls open_to_others().
  PageRange carve(size_t bytes);
  template <class T>
  T* carve_committed(size_t count = 1) {
    const PageRange range = carve(sizeof(T) * count);
    if (created_) commit_or_fail(range);
    fixed_bytes_ += range.bytes;
    return reinterpret_cast<T*>(range.start);
  }
  void on_repair(std::function<void(const Lock&)> repair) { repair_ = std::move(repair); }
  void on_shortage(std::function<bool(const Lock&, size_t)> make_room) { make_room_ = std::move(make_room); }
  void open_to_others();
  // For a change that failed halfway: the lock's next holder repairs the arena, as after a death.
  void leave_unfinished(const Lock& /*lock*/) { needs_repair_ = 1; }

  const Regions& regions() const { return regions_; }
  Regions& regions(const Lock& /*lock*/) { return regions_; }
  size_t reserve_own_region(size_t bytes) { return regions_.reserve_own(bytes); }
  bool has_steps_file() const { return steps_file_ != nullptr; }

  uint64_t committed_bytes() const { return header_->committed.load(); }
  // What the header and carve_committed() took.
  uint64_t fixed_bytes() const { return fixed_bytes_; }
  uint64_t max_bytes() const { return header_->max_bytes; }
  // How many more bytes max_bytes allows.
  uint64_t budget_left() const { return limit() - std::min(limit(), committed_bytes()); }
  bool within_budget(size_t bytes) const { return bytes <= budget_left(); }
  // By how much the budget falls short of this many more.
  uint64_t shortfall(size_t bytes) const {
    return committed_bytes() + bytes - std::min(limit(), committed_bytes() + bytes);
  }
  // Evicts until the budget allows this many more. False, before evicting, if it never would. May throw
  // Blocked.
  bool make_room(const Lock& lock, size_t bytes) { return within_budget(bytes) || make_room_(lock, bytes); }
  // Lets this process exceed max_bytes by so much.
  void allow_overdraft(const Lock& /*lock*/, uint64_t bytes) { overdraft_ = bytes; }

  // The rest of this group needs the lock once the arena is open to others. The first four throw if the
  // machine has no room, but only commit_or_fail() minds max_bytes.
  void check_headroom(size_t bytes);
  void commit(PageRange range);
  void commit_or_fail(PageRange range);
  void commit_steps(PageRange range);
  // These three leave the counting to the caller.
  void back(PageRange range) const { pages_.commit(range); }
  void discard(PageRange range) const { pages_.discard(range); }
  void discard_steps(PageRange range) const { step_pages().discard(range); }
  void count(size_t bytes) { header_->committed.add(bytes); }
  void uncount(size_t bytes) { header_->committed.subtract(bytes); }
  void recount(uint64_t bytes) { header_->committed.store(bytes); }
  // Huge pages round usage up, which a small max_bytes cannot afford.
  bool affords_huge_pages() const { return max_bytes() == 0 || max_bytes() >= uint64_t{1} << 30; }
  // Call when a range that starts on a huge page has been committed from `from` up to `to`.
  void complete_huge_pages(PageRange range, size_t from, size_t to) const;

  bool has_joined(const Lock& /*lock*/) const { return owner_ != 0; }
  Owner owner(const Lock& lock);
  bool is_alive(const Lock& lock, Owner owner) const;
  Owner highest_owner() const { return header_->highest_owner.load(); }
  // Owners that have ended, at a system call for each that has joined. Their numbers are not given out again
  // until forget() is called.
  std::vector<Owner> departed(const Lock& lock) const;
  void forget(const Lock& /*lock*/, Owner owner) { header_->joined[owner].store(0); }

  bool shared() const { return pages_.shared(); }
  int descriptor() const { return pages_.descriptor(); }
  bool is_open_to_writers() const { return shared() && header_->is_lent == 0; }
  // True in any process but the creator, unless the arena is open to writers. A guest may only sample.
  bool is_guest() const { return (fork_identity != created_in_ || !created_) && !is_open_to_writers(); }
  // A guest draws from a series of its own, so that it neither repeats the creator's draws nor disturbs them.
  void seed_guest(uint64_t seed) { guest_seed_ = seed; }
  Random next_guest_random(uint64_t seed) const {
    return {seed + guest_seed_ + fork_identity, guest_series_++};
  }

  // close() ends this object's calls, and stop() those of every process. Waiters notice within milliseconds.
  void close() { closed_.store(true, std::memory_order_relaxed); }
  void stop() { header_->stopped.store(1); }
  void check_open() const {
    if (closed_.load(std::memory_order_relaxed) || header_->stopped.load() != 0) throw_closed();
  }
  // Also asks the kernel whether the host is still there.
  void check_host() const;

  // Runs `attempt` until it no longer throws Blocked.
  template <class Attempt>
  auto patiently(Patience& patience, const Attempt& attempt) const {
    for (Blocked obstacle;; wait(obstacle, patience)) {
      try {
        return attempt();
      } catch (Blocked& blocked) {
        obstacle = std::move(blocked);
      }
    }
  }

 private:
  struct Header {
    Cell<uint64_t> magic;  // These two keep their places in every version.
    uint64_t layout;
    uint64_t index_bytes;
    uint64_t max_bytes;
    FileIdentity steps_file;
    uint16_t hosted;
    uint16_t is_lent;
    Cell<uint32_t> stopped;
    alignas(kCacheLine) Mutex mutex;
    Cell<uint32_t> unfinished;
    Cell<uint64_t> committed;
    Cell<Owner> highest_owner;
    Cell<uint8_t> joined[kMaxOwners];
    Regions::Directory regions;
  };
  // Left out are the places of regions that only a terabyte of steps would use.
  static constexpr size_t kCountedHeader = sizeof(Header) - 768 * sizeof(uint64_t);
  struct Unmap {
    size_t bytes;
    void operator()(Header* header) const { Pages::unmap(reinterpret_cast<Byte*>(header), bytes); }
  };
  using Mapping = std::unique_ptr<Header, Unmap>;

  static Mapping create_index(const Pages& pages, size_t bytes);
  static Mapping attach_index(const Pages& pages, uint64_t layout);
  PageRange index() const { return {reinterpret_cast<Byte*>(header_.get()), 0, header_.get_deleter().bytes}; }
  const Pages& step_pages() const { return has_steps_file() ? *steps_file_ : pages_; }
  uint64_t limit() const { return max_bytes() == 0 ? UINT64_MAX : max_bytes() + overdraft_; }
  void catch_up(const Lock& lock);
  void after_fork();
  void wait(const Blocked& obstacle, Patience& patience) const;
  [[noreturn]] void throw_lock_busy();
  [[noreturn]] void throw_closed() const;

  Pages pages_;
  Mapping header_;
  std::unique_ptr<const Pages> steps_file_;
  Regions regions_;
  const bool created_;
  const uint64_t created_in_ = fork_identity;
  size_t carved_ = sizeof(Header);
  size_t fixed_bytes_ = kCountedHeader;
  std::atomic<bool> closed_ = false;
  uint64_t guest_seed_ = 0;
  mutable std::atomic<uint64_t> guest_series_ = 0;
  std::function<void(const Lock&)> repair_;
  std::function<bool(const Lock&, size_t)> make_room_;
  // Guarded by the lock:
  Presence presence_;
  Owner owner_ = 0;
  size_t unchecked_bytes_ = 0;
  uint64_t overdraft_ = 0;
  uint32_t needs_repair_ = 0;
  ForkHandler on_fork_{[this] { after_fork(); }};
};

using Lock = Arena::Lock;

}  // namespace replaycore
