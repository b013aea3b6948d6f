#include "port/pages.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __linux__
#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/vfs.h>
#endif

#include <algorithm>
#include <cerrno>
#include <tuple>

#include "base/narrow.h"

namespace replaycore {
namespace {

constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
constexpr int kAccess = PROT_READ | PROT_WRITE;

std::string last_error() { return std::generic_category().message(errno); }

int create_shared_file([[maybe_unused]] const std::string& name) {
#ifdef __linux__
  const int descriptor = memfd_create(name.c_str(), MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (descriptor < 0) fail(Fault::kMemory, "cannot create shared memory: ", last_error());
  fchmod(descriptor, S_IRUSR | S_IWUSR);
  fcntl(descriptor, F_ADD_SEALS, F_SEAL_SHRINK);
  return descriptor;
#else
  fail(Fault::kUnsupported, "shared buffers need Linux; use an unshared buffer, which threads can share");
#endif
}

bool lengthen(int descriptor, uint64_t bytes) {
  struct stat status{};
  if (fstat(descriptor, &status) == 0 && std::cmp_greater_equal(status.st_size, bytes)) return true;
  rlimit limit{};
  errno = EFBIG;
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) return false;  // It would be a signal.
  return ftruncate(descriptor, narrow<off_t>(bytes)) == 0;
}

// False, with errno set, if there is no room. The range must hold nothing that matters.
bool write_zeros(int descriptor, uint64_t offset, size_t bytes) {
  static const std::array<Byte, kMappingUnit> zeros{};
  for (const uint64_t end = offset + bytes; offset < end;) {
    const ssize_t written = pwrite(descriptor, zeros.data(), std::min<uint64_t>(zeros.size(), end - offset),
                                   narrow<off_t>(offset));
    if (written < 0 && errno != EINTR) return false;
    offset += static_cast<uint64_t>(std::max<ssize_t>(written, 0));
  }
  return fsync(descriptor) == 0;  // A network file system finds out only now.
}

// False, with errno set, if there is no room or the file system cannot promise any.
bool allocate([[maybe_unused]] int descriptor, [[maybe_unused]] uint64_t offset,
              [[maybe_unused]] size_t bytes) {
#ifdef __linux__
  while (fallocate(descriptor, 0, narrow<off_t>(offset), narrow<off_t>(bytes)) != 0) {
    if (errno != EINTR) return false;
  }
  return true;
#else
  errno = EOPNOTSUPP;
  return false;
#endif
}

// Returns whether it is a tmpfs.
bool prepare_file_system([[maybe_unused]] int descriptor) {
#ifdef __linux__
  struct statfs system{};
  if (fstatfs(descriptor, &system) != 0) return false;
  int flags = FS_NOCOW_FL;  // Otherwise each overwrite would need new room.
  if (static_cast<uint32_t>(system.f_type) == BTRFS_SUPER_MAGIC) ioctl(descriptor, FS_IOC_SETFLAGS, &flags);
  return system.f_type == TMPFS_MAGIC;
#else
  return false;
#endif
}

// Huge pages need an aligned start, so it reserves one more and trims both ends.
Byte* map_aligned(size_t bytes, int access) {
  const size_t slack = bytes >= kHugePage ? kHugePage : 0;
  void* area = mmap(nullptr, bytes + slack, access, kAnonymous, -1, 0);
  if (area == MAP_FAILED) return nullptr;
  const auto address = reinterpret_cast<uintptr_t>(area);
  const size_t lead = slack == 0 ? 0 : round_up<uintptr_t>(address, kHugePage) - address;
  Byte* start = static_cast<Byte*>(area) + lead;
  if (lead != 0) munmap(area, lead);
  if (slack != 0) munmap(start + bytes, slack - lead);
  return start;
}

// A core dump would walk, and for a memfd fill, the whole range.
void leave_out_of_dumps([[maybe_unused]] Byte* start, [[maybe_unused]] size_t bytes) {
#ifdef __linux__
  madvise(start, bytes, MADV_DONTDUMP);
#endif
}

// The whole pages of this size inside the range.
PageRange aligned_inside(PageRange range, size_t page) {
  const auto address = reinterpret_cast<uintptr_t>(range.start);
  const size_t lead = std::min<size_t>(round_up<uintptr_t>(address, page) - address, range.bytes);
  return range.part(lead, (range.bytes - lead) / page * page);
}

}  // namespace

Pages::Pages(const std::string& shared_name) {
  if (!shared_name.empty()) descriptor_ = create_shared_file(shared_name);
}

Pages::Pages(int descriptor, Medium medium)
    : descriptor_(fcntl(descriptor, F_DUPFD_CLOEXEC, 0)), medium_(medium) {
  if (descriptor_ < 0) fail(Fault::kValue, "cannot open the shared memory: ", last_error());
  struct stat status{};
  // Some disks give every file to one user.
  if (fstat(descriptor_, &status) != 0 || (!is_on_disk() && status.st_uid != geteuid())) {
    close(descriptor_);
    fail(Fault::kClosed, "the shared memory belongs to another user");
  }
  identity_ = {static_cast<uint64_t>(status.st_dev), status.st_ino};
  if (!is_on_disk()) return;
  const bool is_in_memory = prepare_file_system(descriptor_);
  is_allocated_whole_ = is_in_memory || (!allocate(descriptor_, 0, 1) && errno == EOPNOTSUPP);
}

Pages::~Pages() {
  if (shared()) close(descriptor_);
}

bool Pages::read_start(std::span<Byte> out) const {
  return std::cmp_equal(pread(descriptor_, out.data(), out.size(), 0), out.size());
}

Byte* Pages::create(uint64_t file_offset, size_t bytes) const {
  if (shared() && !lengthen(descriptor_, file_offset + bytes)) return nullptr;
  if (is_allocated_whole_ && !allocate(descriptor_, file_offset, bytes) &&
      (errno != EOPNOTSUPP || !write_zeros(descriptor_, file_offset, bytes))) {
    const int cause = errno;
    std::ignore = ftruncate(descriptor_, narrow<off_t>(file_offset));
    errno = cause;
    return nullptr;
  }
  return map(file_offset, bytes);
}

Byte* Pages::map(uint64_t file_offset, size_t bytes) const {
  Byte* start = map_aligned(bytes, shared() ? PROT_NONE : kAccess);
  if (start == nullptr) return nullptr;
  if (shared() && mmap(start, bytes, kAccess, MAP_SHARED | MAP_FIXED, descriptor_,
                       narrow<off_t>(file_offset)) == MAP_FAILED) {
    munmap(start, bytes);
    return nullptr;
  }
  leave_out_of_dumps(start, bytes);
#ifdef __linux__
  if (!is_on_disk())
    madvise(start, bytes, MADV_NOHUGEPAGE);  // Some systems would spend one on a single item.
#endif
  return start;
}

void Pages::unmap(Byte* start, size_t bytes) { munmap(start, bytes); }

// The page cache holds a disk's pages in groups of up to a huge page, and a write to one page needs room for
// its whole group. So a disk's room is taken and given back in such units.
void Pages::commit(PageRange range) const {
  if (!shared() || range.bytes == 0 || is_allocated_whole_) return;
  const uint64_t unit = is_on_disk() ? kHugePage : 1;
  const uint64_t first = range.file_offset / unit * unit;
  if (allocate(descriptor_, first, round_up(range.file_offset + range.bytes, unit) - first)) return;
  if (is_on_disk()) throw no_room_on_disk(errno);
  fail(Fault::kMemory, "cannot grow shared memory by ", range.bytes, " bytes: ", last_error());
}

Error Pages::no_room_on_disk(int cause) {
  return Error::system(cause, "no room for more steps in the buffer's directory");
}

void Pages::discard(PageRange range) const {
  range = aligned_inside(range, is_on_disk() ? kHugePage : narrow<size_t>(sysconf(_SC_PAGESIZE)));
  if (range.bytes == 0 || is_allocated_whole_) return;
#ifdef __linux__
  if (shared()) {
    fallocate(descriptor_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, narrow<off_t>(range.file_offset),
              narrow<off_t>(range.bytes));
  } else {
    madvise(range.start, range.bytes, MADV_DONTNEED);
  }
#else
  mmap(range.start, range.bytes, kAccess, kAnonymous | MAP_FIXED, -1, 0);  // madvise() would keep them.
#endif
}

Byte* reserve_address_space(size_t bytes) { return map_aligned(bytes, PROT_READ); }

void map_file_at(Byte* start, size_t bytes, int descriptor) {
  if (mmap(start, bytes, PROT_READ, MAP_SHARED | MAP_FIXED, descriptor, 0) == MAP_FAILED)
    throw Error::system(errno, "cannot map a checkpoint's file");
  leave_out_of_dumps(start, bytes);
}

void prefer_huge_pages([[maybe_unused]] void* start, [[maybe_unused]] size_t bytes) {
#ifdef __linux__
  const PageRange range = aligned_inside({static_cast<Byte*>(start), 0, bytes}, kHugePage);
  if (range.bytes != 0) madvise(range.start, range.bytes, MADV_HUGEPAGE);
#endif
}

void collapse_to_huge_pages([[maybe_unused]] void* start, [[maybe_unused]] size_t bytes) {
#ifdef __linux__
  constexpr int kCollapse = 25;  // MADV_COLLAPSE, since Linux 6.1, which older headers lack
  const PageRange range = aligned_inside({static_cast<Byte*>(start), 0, bytes}, kHugePage);
  if (range.bytes != 0) madvise(range.start, range.bytes, kCollapse);
#endif
}

}  // namespace replaycore
