// One arena with its chunks and tables: a ReplayBuffer, or a Server. Thread-safe once constructed.
#pragma once

#include "storage/catalog.h"
#include "storage/edits.h"
#include "storage/step_log.h"
#include "table/table.h"

namespace replaycore {

inline constexpr size_t kMostTables = 1024;

// A log's part in one write.
struct WriteDemand {
  StepLog* log;
  size_t records;
};

class Engine final : public ChunkSupplier {
 public:
  // `description` becomes the catalog's first text. Call arena().open_to_others() when all is ready.
  Engine(const ArenaOptions& options, const std::vector<TableOptions>& tables, std::string_view description);
  // Attaches to another process's shared engine.
  explicit Engine(int descriptor, const Arena::OpenFile& open_steps = {});

  Arena& arena() override { return arena_; }
  ChunkStore& store() override { return store_; }
  Catalog& catalog() { return catalog_; }
  size_t table_count() const { return tables_.size(); }
  Table& table(size_t index) { return *tables_.at(index); }

  // Under max_bytes, gives the logs the chunks for a whole write as spares, having first made sure that they
  // and the first table's `new_items` and `new_runs` could fit. Takes the lock if it has anything to do. If
  // it throws, release the spares under a new lock, since the heap may need a repair first.
  void reserve(std::span<const WriteDemand> demands, size_t new_items, size_t new_runs);
  // Under max_bytes, evicts items until there is room. If that could not succeed it throws before evicting.
  ChunkId acquire_chunk(const Lock& lock, size_t least, size_t wanted);
  ChunkId acquire_chunk(size_t least, size_t wanted) override {
    return acquire_chunk(Lock(arena_), least, wanted);
  }
  // Whether so many bytes, in about so many chunks, would fit if every item went and `new_items` came.
  bool could_fit(const Lock& lock, uint64_t bytes, size_t chunks = 1, size_t new_items = 0) const;
  // Derives all else from the live items and the chunks' owners. The lock does this after a death.
  void repair(const Lock& lock);

  // Throws if the engine is closed, or if changes made here would be lost.
  void check_writable(const char* operation) const {
    arena_.check_open();
    if (read_only_ || arena_.is_guest()) fail_as_guest(operation);
  }
  // The same, or if its steps cannot change.
  void check_editable(const char* operation) const {
    if (store_.heap().is_mapped()) fail_as_mapped(operation);
    check_writable(operation);
  }
  // Ends the calls of every process, and wakes those that wait.
  void stop();
  // For a copy that another process was sent.
  void forbid_writes() { read_only_ = true; }

 private:
  struct Settings {
    size_t count;
  };

  void carve_tables(const std::vector<TableOptions>& fresh);
  uint64_t heap_limit(size_t new_items) const;
  [[noreturn]] void fail_as_guest(const char* operation) const;
  [[noreturn]] void fail_as_mapped(const char* operation) const;
  [[noreturn]] void fail_for_room(uint64_t bytes, size_t new_items) const;
  bool evict_from_each(const Lock& lock);
  template <class Attempt>
  bool evict_until(const Lock& lock, size_t bytes, const Attempt& attempt);
  bool make_room(const Lock& lock, size_t bytes);

  Arena arena_;
  Catalog catalog_;
  ChunkStore store_;
  std::vector<std::unique_ptr<Table>> tables_;
  bool read_only_ = false;
};

// Of a buffer.
inline const Episodes& episodes_of(Engine& engine) {
  const Episodes* episodes = engine.table(0).items().episodes();
  if (episodes == nullptr) fail(Fault::kValue, "a buffer with these options keeps no episodes");
  return *episodes;
}

}  // namespace replaycore
