#include "port/paging.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

namespace replaycore {

void request_pages(const Byte* start, size_t bytes) {
  // Linux drops whatever exceeds the device's limit on a request, which may be as low as this.
  constexpr size_t kLargestRequest = size_t{128} << 10;
  static const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t lead = reinterpret_cast<uintptr_t>(start) % page;
  for (size_t done = 0; done < lead + bytes; done += kLargestRequest)
    madvise(const_cast<Byte*>(start) - lead + done, std::min(kLargestRequest, lead + bytes - done),
            MADV_WILLNEED);
}

uint64_t disk_reads() {
  rusage usage{};
#ifdef __linux__
  getrusage(RUSAGE_THREAD, &usage);
#else
  getrusage(RUSAGE_SELF, &usage);
#endif
  return static_cast<uint64_t>(usage.ru_majflt + usage.ru_inblock);
}

}  // namespace replaycore
