// Where an arena's pages come from: anonymous memory, a memfd that other processes of this user can map, or a
// nameless file on a disk.
// Pages start as zeros and cost nothing until used. All methods are thread-safe.
#pragma once

#include <array>
#include <span>
#include <string>

#include "base/atomics.h"
#include "base/error.h"

namespace replaycore {

// The unit in which memory is counted. Where the system's pages are larger, less goes back than is counted.
inline constexpr size_t kPage = 4096;
inline constexpr size_t kHugePage = size_t{2} << 20;
// No system's pages are larger, so mappings start and end at multiples of this.
inline constexpr size_t kMappingUnit = size_t{64} << 10;

// Part of a mapping.
struct PageRange {
  Byte* start = nullptr;
  uint64_t file_offset = 0;
  size_t bytes = 0;

  PageRange part(size_t offset, size_t length) const {
    return {start + offset, file_offset + offset, length};
  }
};

// A file's device and inode. Zeros are none.
using FileIdentity = std::array<uint64_t, 2>;

class Pages {
 public:
  enum Medium : uint8_t { kMemory, kDisk };

  // Private without a name.
  explicit Pages(const std::string& shared_name);
  // The shared pages behind a descriptor, which stays the caller's.
  Pages(int descriptor, Medium medium);
  ~Pages();
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;

  bool shared() const { return descriptor_ >= 0; }
  bool is_on_disk() const { return medium_ == kDisk; }
  int descriptor() const { return descriptor_; }
  const FileIdentity& identity() const { return identity_; }
  // The offsets and sizes given to create() are multiples of this.
  size_t mapping_unit() const { return is_on_disk() ? kHugePage : kMappingUnit; }
  // Copies the first bytes of shared pages. False if there are fewer.
  bool read_start(std::span<Byte> out) const;

  // These two give null, and set errno, where limits forbid it. create() first lengthens the file, and so is
  // for one caller at a time.
  Byte* create(uint64_t file_offset, size_t bytes) const;
  Byte* map(uint64_t file_offset, size_t bytes) const;
  static void unmap(Byte* start, size_t bytes);

  // Backs a shared range with memory or disk now, so that a shortage is an Error here and not a SIGBUS later.
  void commit(PageRange range) const;
  static Error no_room_on_disk(int cause);
  // Gives back the pages that lie wholly inside the range. They stay readable, as zeros or as they were.
  void discard(PageRange range) const;

 private:
  int descriptor_ = -1;
  Medium medium_ = kMemory;
  FileIdentity identity_{};
  // Then create() takes all the room, and none goes back. That is for a file system that cannot promise room
  // without writing, and for a tmpfs, where a sampler's stale read of a hole would need some.
  bool is_allocated_whole_ = false;
};

// Address space that reads as zeros, aligned as Pages::map() gives it. Null if there is none.
Byte* reserve_address_space(size_t bytes);
// Puts the start of a file there, read-only. The descriptor stays the caller's.
void map_file_at(Byte* start, size_t bytes, int descriptor);

// These two are advice only, about the huge pages that fit wholly inside the range. The first is for pages
// yet to be touched. The second converts those in use, and is the only way that shared memory gets any.
void prefer_huge_pages(void* start, size_t bytes);
void collapse_to_huge_pages(void* start, size_t bytes);

}  // namespace replaycore
