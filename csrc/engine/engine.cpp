#include "engine/engine.h"

namespace replaycore {
namespace {

// CMake derives this from the core's source, so any change to it counts as a new layout.
constexpr uint64_t kLayout = REPLAYCORE_LAYOUT;

size_t checked_index_bytes(const std::vector<TableOptions>& tables) {
  if (tables.empty() || tables.size() > kMostTables) {
    fail(Fault::kValue, "expected 1 to ", kMostTables, " tables, got ", tables.size());
  }
  size_t bytes = Catalog::kBytes + 2 * kPage;
  for (const TableOptions& table : tables) {
    if (table.max_size == 0 || table.max_size > kLargestTable) {
      fail(Fault::kValue, "max_size must be between 1 and ", kLargestTable, ", got ", table.max_size);
    }
    bytes += table.index_bytes();
  }
  return bytes;
}

}  // namespace

Engine::Engine(const ArenaOptions& options, const std::vector<TableOptions>& tables,
               std::string_view description)
    : arena_(options, checked_index_bytes(tables), kLayout), catalog_(arena_), store_(arena_) {
  carve_tables(tables);
  const Lock lock(arena_);
  catalog_.intern(lock, description, 1);
  // Keys stay below 2^48 until a checkpoint is loaded, and rarely match between tables.
  for (size_t i = 0; i < tables_.size(); ++i) tables_[i]->initialize(lock, ((i % 128) << 40) + 1);
}

Engine::Engine(int descriptor, const Arena::OpenFile& open_steps)
    : arena_(descriptor, kLayout, open_steps), catalog_(arena_), store_(arena_) {
  carve_tables({});
}

void Engine::carve_tables(const std::vector<TableOptions>& fresh) {
  auto* settings = arena_.carve_committed<Settings>();
  if (!fresh.empty()) settings->count = fresh.size();
  auto* options = arena_.carve_committed<TableOptions>(settings->count);
  std::ranges::copy(fresh, options);
  for (size_t i = 0; i < settings->count; ++i)
    tables_.push_back(std::make_unique<Table>(arena_, store_, options[i]));
  arena_.on_repair([this](const Lock& lock) { repair(lock); });
  arena_.on_shortage([this](const Lock& lock, size_t bytes) { return make_room(lock, bytes); });
}

void Engine::repair(const Lock& lock) {
  Edits(store_).repair(lock);
  store_.forget_pins(lock);
  uint64_t index_bytes = arena_.fixed_bytes() + catalog_.committed_bytes();
  for (const auto& table : tables_) {
    table->repair(lock);
    index_bytes += table->items().committed_bytes();
  }
  store_.rebuild(lock, index_bytes);
  for (const auto& table : tables_) table->evict_surplus(lock);
}

void Engine::fail_as_guest(const char* operation) const {
  fail(Fault::kState, operation,
       arena_.shared() ? ": this is another process's buffer, which may only be sampled here. "
                       : ": this is a copy of another process's buffer, which would never see the change. ",
       "Create the buffer with shared=True");
}

void Engine::fail_as_mapped(const char* operation) const {
  arena_.check_open();
  fail(Fault::kState, operation,
       ": the steps of a mapped checkpoint cannot change. "
       "Load it without mmap, and with directory= if it is too large for memory");
}

void Engine::stop() {
  arena_.stop();
  for (const auto& table : tables_) table->state().announce();
}

}  // namespace replaycore
