// The numbered mappings by which an arena grows. Each process maps a region when it first meets it, so
// address space is taken as memory is, and a sampler needs no lock to follow a heap that is growing.
//
// Threading: create() and map_all() need the arena's lock. The rest may be called from any thread.
//
// Invariants:
// 1. A region is published with one store, before anything refers to it, and never moves, shrinks or ends.
// 2. The lock's holder has every region mapped, so no change fails halfway for want of address space.
#pragma once

#include <array>
#include <vector>

#include "port/pages.h"

namespace replaycore {

class Regions {
 public:
  // Those from 1 to this hold steps, and are created in order.
  static constexpr size_t kLastOfSteps = 1023;
  static constexpr size_t kCount = kLastOfSteps + 33;

  // The part that lies in the arena.
  struct Directory {
    Cell<uint64_t> file_end;       // rises before each region is published
    Cell<uint64_t> disk_end;       // the same, for the file of steps
    Cell<uint64_t> spans[kCount];  // file offset and length, each in 32 bits of mapping units
  };

  // Steps lie in `step_pages`, which may be `pages`.
  Regions(const Pages& pages, const Pages& step_pages, Directory& directory)
      : pages_(pages), step_pages_(step_pages), directory_(directory) {}
  ~Regions();
  Regions(const Regions&) = delete;
  Regions& operator=(const Regions&) = delete;

  // Null if there is no such region. Throws if there is no address space for it.
  Byte* start(size_t number) const {
    Byte* known = starts_[number].load();
    if (known == nullptr) [[unlikely]]
      return map(number);
    return known;
  }
  // For a region that this process is sure to have mapped.
  Byte* mapped_start(size_t number) const { return starts_[number].load(); }
  size_t bytes(size_t number) const { return (directory_.spans[number].load() & UINT32_MAX) * kMappingUnit; }
  PageRange range(size_t number) const { return {start(number), file_offset(number), bytes(number)}; }

  // Of at least this many bytes. False, with errno set, where limits forbid it.
  bool create(size_t number, size_t bytes);
  // Set-up, by one thread: the next region of steps, as address space of this process alone. The arena does
  // not know of it, and must create none for steps. Returns its number.
  size_t reserve_own(size_t bytes);
  bool are_all_mapped() const { return mapped_to_ == directory_.file_end.load(); }
  void map_all();

 private:
  uint64_t file_offset(size_t number) const { return (directory_.spans[number].load() >> 32) * kMappingUnit; }
  const Pages& pages_of(size_t number) const { return number <= kLastOfSteps ? step_pages_ : pages_; }
  [[gnu::cold]] Byte* map(size_t number) const;

  const Pages& pages_;
  const Pages& step_pages_;
  Directory& directory_;
  uint64_t mapped_to_ = 0;
  std::vector<size_t> own_bytes_;
  mutable std::array<Cell<Byte*>, kCount> starts_{};
};

}  // namespace replaycore
