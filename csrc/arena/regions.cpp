#include "arena/regions.h"

#include "base/narrow.h"

namespace replaycore {

Regions::~Regions() {
  for (size_t number = 1; number < kCount; ++number) {
    if (Byte* mapped = starts_[number].load())
      Pages::unmap(mapped, number <= own_bytes_.size() ? own_bytes_[number - 1] : bytes(number));
  }
}

bool Regions::create(size_t number, size_t bytes) {
  const Pages& pages = pages_of(number);
  Cell<uint64_t>& end = pages.is_on_disk() ? directory_.disk_end : directory_.file_end;
  bytes = round_up(bytes, pages.mapping_unit());
  const auto offset = round_up<uint64_t>(end.load(), bytes >= kHugePage ? kHugePage : kMappingUnit);
  const uint64_t span =
      uint64_t{narrow<uint32_t>(offset / kMappingUnit)} << 32 | narrow<uint32_t>(bytes / kMappingUnit);
  Byte* mapped = pages.create(offset, bytes);
  if (mapped == nullptr) return false;
  end.store(offset + bytes);
  if (pages.is_on_disk()) directory_.file_end.add(kMappingUnit);  // which is all that the lock looks at
  starts_[number].store(mapped);
  directory_.spans[number].store(span);
  return true;
}

size_t Regions::reserve_own(size_t bytes) {
  bytes = round_up(bytes, kMappingUnit);
  own_bytes_.reserve(own_bytes_.size() + 1);
  if (own_bytes_.size() == kLastOfSteps) fail(Fault::kMemory, "at most 4 TB of steps can be mapped");
  Byte* start = reserve_address_space(bytes);
  if (start == nullptr) fail(Fault::kMemory, "cannot map ", bytes, " more bytes of steps; raise ulimit -v");
  own_bytes_.push_back(bytes);
  starts_[own_bytes_.size()].store(start);
  return own_bytes_.size();
}

void Regions::map_all() {
  for (size_t number = 0; number < kCount; ++number) start(number);
  mapped_to_ = directory_.file_end.load();
}

Byte* Regions::map(size_t number) const {
  const size_t length = bytes(number);
  if (length == 0) return nullptr;
  Byte* mapped = pages_of(number).map(file_offset(number), length);
  if (mapped == nullptr)
    fail(Fault::kMemory, "cannot map ", length, " bytes of shared memory; raise ulimit -v");
  Byte* earlier = nullptr;
  if (starts_[number].compare_exchange(earlier, mapped)) return mapped;
  Pages::unmap(mapped, length);  // Another thread was faster.
  return earlier;
}

}  // namespace replaycore
