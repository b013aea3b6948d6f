// Asks for all the pages that some rows need before any is read, so that the disk works on many at once.
// Asking costs about as much as copying a page that is there, so a thread asks only while it has of late had
// to go to the disk. Used by one thread.
#pragma once

#include <vector>

#include "storage/chunks.h"

namespace replaycore {

class ReadAhead {
 public:
  // `probe` is the address of any record that is about to be read, or zero.
  static bool is_needed(const ChunkStore& store, HeapAddress probe) {
    return store.heap().is_on_disk() && went_to_disk(store, probe);
  }

  void add(const Byte* start, size_t bytes);
  // Asks for what was added, and forgets it.
  void request();

 private:
  static bool went_to_disk(const ChunkStore& store, HeapAddress probe);

  std::vector<std::pair<const Byte*, const Byte*>> ranges_;
};

}  // namespace replaycore
