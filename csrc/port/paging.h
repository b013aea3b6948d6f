// Reading files through mappings, without waiting for one page after another. Thread-safe.
#pragma once

#include "base/atomics.h"

namespace replaycore {

// Starts to read the pages of a mapped range, and does not wait for them. Any address is safe.
void request_pages(const Byte* start, size_t bytes);
// It changes whenever the calling thread has caused a read from a disk, or has waited for one.
uint64_t disk_reads();

}  // namespace replaycore
