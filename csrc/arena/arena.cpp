#include "arena/arena.h"

#include <algorithm>

#include "base/error.h"
#include "port/headroom.h"

namespace replaycore {
namespace {

constexpr uint64_t kMagic = 0x616e657261637221;
constexpr uint32_t kHostMark = 0;

// Headroom is read after this much growth, and must then exceed the margin.
constexpr size_t kHeadroomInterval = size_t{4} << 20;
constexpr size_t kHeadroomMargin = size_t{48} << 20;

// Memory comes in pages, and less than this would leave none for steps. Version 0.1.0 could work in two, so
// such a max_bytes is raised rather than refused.
constexpr uint64_t kLeastBudget = 8 * kPage;

constexpr double kSleepSeconds = 0.02;
// Even a timeout of zero outwaits a lock holder that is merely busy.
constexpr double kLockGraceSeconds = 0.1;
constexpr double kGuestGraceSeconds = 10;  // One may be saving, or stopped.

std::unique_ptr<const Pages> open_on_disk(int descriptor) {
  return descriptor < 0 ? nullptr : std::make_unique<const Pages>(descriptor, Pages::kDisk);
}

}  // namespace

Arena::Mapping Arena::create_index(const Pages& pages, size_t bytes) {
  bytes = round_up(sizeof(Header) + bytes, kMappingUnit);
  Mapping header(reinterpret_cast<Header*>(pages.create(0, bytes)), {bytes});
  if (!header)
    fail(Fault::kMemory, "cannot reserve ", bytes, " bytes of address space; lower max_size or raise ulimit");
  return header;
}

Arena::Mapping Arena::attach_index(const Pages& pages, uint64_t layout) {
  std::array<uint64_t, 3> start{};
  const bool is_whole = pages.read_start({reinterpret_cast<Byte*>(start.data()), sizeof start});
  const auto [magic, found_layout, bytes] = start;
  if (!is_whole || magic != kMagic) fail(Fault::kClosed, "the shared memory is not ready");
  if (found_layout != layout) {
    fail(Fault::kState, "the shared memory was made by a replaycore build with memory layout ", std::hex,
         found_layout, ", but this build has layout ", layout, "; install the same version in every process");
  }
  Mapping header(reinterpret_cast<Header*>(pages.map(0, bytes)), {bytes});
  if (!header) fail(Fault::kMemory, "cannot map ", bytes, " bytes of shared memory; raise ulimit -v");
  return header;
}

Arena::Arena(const ArenaOptions& options, size_t index_bytes, uint64_t layout)
    : pages_(options.shared_name),
      header_(create_index(pages_, index_bytes)),
      steps_file_(open_on_disk(options.steps_file)),
      regions_(pages_, step_pages(), header_->regions),
      created_(true),
      presence_(pages_.descriptor()) {
  pages_.commit(index().part(0, sizeof(Header)));
  header_->layout = layout ^ sizeof(Header);
  header_->index_bytes = index().bytes;
  header_->max_bytes =
      options.max_bytes < kPage ? options.max_bytes : std::max(options.max_bytes, kLeastBudget);
  header_->committed.store(kCountedHeader);
  if (has_steps_file()) header_->steps_file = steps_file_->identity();
  header_->is_lent = static_cast<uint16_t>(options.is_lent);
  header_->regions.file_end.store(index().bytes);
  header_->mutex.initialize(shared());
  header_->hosted = static_cast<uint16_t>(options.hosted && shared() && presence_.mark(kHostMark));
}

Arena::Arena(int descriptor, uint64_t layout, const OpenFile& open_steps)
    : pages_(descriptor, Pages::kMemory),
      header_(attach_index(pages_, layout ^ sizeof(Header))),
      steps_file_(header_->steps_file == FileIdentity{} ? nullptr
                                                        : open_on_disk(open_steps(header_->steps_file))),
      regions_(pages_, step_pages(), header_->regions),
      created_(false),
      presence_(pages_.descriptor()) {
  if ((has_steps_file() ? steps_file_->identity() : FileIdentity{}) != header_->steps_file)
    fail(Fault::kClosed, "the file that holds the steps has gone");
  check_host();
}

void Arena::open_to_others() { header_->magic.store(kMagic); }

PageRange Arena::carve(size_t bytes) {
  const size_t start = round_up(carved_, bytes >= kHugePage ? kHugePage : kCacheLine);
  if (start + bytes > index().bytes) fail(Fault::kMemory, "the reserved address space is too small");
  carved_ = start + bytes;
  const PageRange range = index().part(start, bytes);
  // The first stretch stays on small pages until it is full, so that a few items take little.
  if (affords_huge_pages() && bytes > kHugePage)
    prefer_huge_pages(range.start + kHugePage, bytes - kHugePage);
  return range;
}

void Arena::complete_huge_pages(PageRange range, size_t from, size_t to) const {
  const size_t first = from / kHugePage * kHugePage;
  if (!affords_huge_pages() || to - first < kHugePage) return;
  prefer_huge_pages(range.start + first, to - first);
  if (shared() || first == 0) collapse_to_huge_pages(range.start + first, shared() ? to - first : kHugePage);
}

void Arena::check_headroom(size_t bytes) {
  if (unchecked_bytes_ + bytes <= kHeadroomInterval) return;
  const uint64_t machine = machine_bytes();
  const uint64_t in_memory = has_steps_file() ? 0 : committed_bytes();
  const uint64_t headroom = std::min(headroom_bytes(), machine - std::min(machine, in_memory));
  if (headroom < bytes + kHeadroomMargin) {
    fail(Fault::kMemory, "no room to grow beyond ", committed_bytes(),
         " bytes: the machine or its cgroup has ", headroom,
         " left. Lower max_size, set max_bytes or directory, or store images with rc.UInt8");
  }
  unchecked_bytes_ = 0;
}

void Arena::commit(PageRange range) {
  check_headroom(range.bytes);
  unchecked_bytes_ += range.bytes;
  pages_.commit(range);
  count(range.bytes);
}

void Arena::commit_steps(PageRange range) {
  if (!has_steps_file()) return commit(range);
  steps_file_->commit(range);
  count(range.bytes);
}

void Arena::commit_or_fail(PageRange range) {
  if (!within_budget(range.bytes)) {
    fail(Fault::kMemory, "max_bytes=", max_bytes(), " is too small: ", committed_bytes(),
         " bytes are in use and ", range.bytes, " more are needed");
  }
  commit(range);
}

Owner Arena::owner(const Lock& /*lock*/) {
  for (Owner candidate = 1; owner_ == 0; ++candidate) {
    if (candidate == kMaxOwners) fail(Fault::kState, "more than ", kMaxOwners - 1, " processes are writing");
    if (header_->joined[candidate].load() != 0 || (shared() && !presence_.mark(candidate))) continue;
    header_->highest_owner.store(std::max(header_->highest_owner.load(), candidate));
    header_->joined[candidate].store(1);
    owner_ = candidate;
  }
  return owner_;
}

bool Arena::is_alive(const Lock& /*lock*/, Owner owner) const {
  return owner == owner_ || (shared() && presence_.is_marked(owner));
}

std::vector<Owner> Arena::departed(const Lock& lock) const {
  std::vector<Owner> owners;
  for (Owner owner = 1; owner <= header_->highest_owner.load(); ++owner) {
    if (header_->joined[owner].load() != 0 && !is_alive(lock, owner)) owners.push_back(owner);
  }
  return owners;
}

void Arena::catch_up(const Lock& lock) {
  try {
    regions_.map_all();
    if (header_->unfinished.load() != 0 && repair_) repair_(lock);
  } catch (...) {
    header_->mutex.unlock();  // If it is marked unfinished, the next holder tries again.
    throw;
  }
}

void Arena::after_fork() {
  owner_ = 0;
  if (shared()) return;
  header_->mutex.initialize(false);  // Its holder, if any, stayed in the parent.
  if (has_steps_file()) close();
}

void Arena::check_host() const {
  if (header_->hosted != 0 && !presence_.is_marked(kHostMark)) header_->stopped.store(1);
  check_open();
}

void Arena::wait(const Blocked& obstacle, Patience& patience) const {
  double allowed = patience.seconds;
  // Unless other processes write, a call that was given no time still outwaits the calls of the others.
  const double longest = is_open_to_writers() ? kLockGraceSeconds : shared() ? kGuestGraceSeconds : 1e300;
  if (obstacle.wake == nullptr && obstacle.passes_by_itself)
    allowed = allowed > 0 ? std::max(allowed, kLockGraceSeconds) : longest;
  if (patience.started == 0) patience.started = patience.polled = now_seconds();
  for (;;) {
    check_open();
    const double now = now_seconds();
    const double left = patience.started + allowed - now;
    if (left <= 0 || now - patience.polled >= kSleepSeconds) {
      patience.polled = now;
      check_host();
      if (patience.poll) patience.poll();
    }
    if (left <= 0)
      throw Error::deadline(concat("gave up after ", patience.seconds, " s"), obstacle.waiting_for);
    if (obstacle.wake == nullptr) {
      if (obstacle.ready()) return;
      sleep_seconds(1e-4);
    } else {
      const uint32_t armed = obstacle.wake->arm();
      if (obstacle.ready()) return;
      obstacle.wake->sleep(armed, std::min(left, kSleepSeconds));
    }
  }
}

void Arena::throw_lock_busy() {
  throw Blocked{"the writers' lock, which a stopped or very busy process holds", [this] {
                  const bool free = header_->mutex.try_lock_briefly();
                  if (free) header_->mutex.unlock();
                  return free;
                }};
}

void Arena::throw_closed() const {
  if (has_steps_file() && !shared() && is_guest())
    fail(Fault::kClosed, "a buffer with a directory can be used in a forked process only on Linux");
  fail(Fault::kClosed, header_->stopped.load() != 0 ? "the server has stopped" : "the buffer is closed");
}

}  // namespace replaycore
