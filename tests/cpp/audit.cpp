#include "audit.h"

#include <sys/stat.h>

#include <map>

#include "engine/restorer.h"
#include "transitions/loaded_episodes.h"

namespace replaycore::test {

namespace {

size_t audit_items(Table& table, const ChunkStore& store, const Lock& lock,
                   std::map<ChunkId, uint32_t>& pins) {
  const std::vector<SavedItem> items = table.save(lock).items;
  double weight = 0;  // exact, since priorities are small multiples of 1/256
  for (const SavedItem& saved : items) {
    const ChunkRange range = saved.item.place.range;
    for (ChunkId id = store[range.first].oldest_needed.load();; id = store[id].next.load()) {
      CHECK(id != 0 && store[id].stretch.load().use() == Stretch::kChunk);
      ++pins[id];
      if (id == range.last) break;
    }
    weight += table.options().sampler.kind == SelectorOptions::kPrioritized ? saved.item.priority : 1;
  }
  CHECK(table.size() == items.size());
  CHECK(sampling_mass(table) == weight);
  return items.size();
}

}  // namespace

void audit_table(Replay& replay) {
  Engine& engine = replay.engine();
  std::vector<size_t> item_counts;
  {
    const Lock lock(engine.arena());
    std::map<ChunkId, uint32_t> pins;
    for (size_t i = 0; i < engine.table_count(); ++i)
      item_counts.push_back(audit_items(engine.table(i), engine.store(), lock, pins));
    engine.store().for_each([&](ChunkId id, const Chunk& chunk) { CHECK(chunk.pins.load() == pins[id]); });
  }
  audit_heap(engine);
  for (size_t i = 0; i < engine.table_count(); ++i) {
    const std::vector<Row> rows = replay.read_all(i);
    CHECK(rows.size() == item_counts[i]);
    CHECK(replay.update(rows, i) == item_counts[i]);
  }
}

void audit_heap(Engine& engine) {
  const Lock lock(engine.arena());
  const ChunkStore& store = engine.store();
  const ChunkHeap& heap = store.heap();
  std::map<HeapAddress, ChunkId> by_address;
  heap.table().for_each([&](ChunkId id, const Chunk& chunk) {
    CHECK(by_address.emplace(chunk.stretch.load().address(), id).second);
  });
  std::map<Stretch::Use, uint64_t> bytes;
  uint64_t owned = kPage;
  auto next = by_address.begin();
  for (HeapAddress extent = 1; extent <= heap.extent_count(); ++extent) {
    const HeapAddress end = (extent << 32) + engine.arena().regions().bytes(extent);
    ChunkId left = 0;
    for (HeapAddress tiled = extent << 32; tiled != end; left = next++->second) {
      CHECK(next != by_address.end() && next->first == tiled);
      const Chunk& chunk = store[next->second];
      const Stretch stretch = chunk.stretch.load();
      CHECK(stretch.bytes() > 0 && chunk.left.load() == left);
      CHECK(left == 0 || store[left].right.load() == next->second);
      CHECK(left == 0 || stretch.use() == Stretch::kChunk ||
            stretch.use() != store[left].stretch.load().use());
      CHECK(stretch.use() == Stretch::kChunk || !chunk.in_use());
      CHECK(stretch.use() != Stretch::kVacant || (tiled % kPage == 0 && stretch.end() % kPage == 0));
      bytes[stretch.use()] += stretch.bytes();
      if (chunk.owner.load() != 0) owned += stretch.bytes() + sizeof(Chunk);
      tiled = stretch.end();
    }
    CHECK(store[left].right.load() == 0);
  }
  CHECK(next == by_address.end());
  CHECK(heap.spare_bytes() == bytes[Stretch::kSpare] && store.least_held_bytes() == owned);
  CHECK(heap.committed_bytes() ==
        bytes[Stretch::kChunk] + bytes[Stretch::kSpare] + heap.table().committed_bytes());
  uint64_t total = engine.arena().fixed_bytes() + engine.catalog().committed_bytes() + heap.committed_bytes();
  for (size_t i = 0; i < engine.table_count(); ++i) total += engine.table(i).items().committed_bytes();
  CHECK(engine.arena().committed_bytes() == total);
}

void audit_memory(Replay& replay) {
  replay.close_streams();
  Engine& engine = replay.engine();
  for (size_t i = 0; i < engine.table_count(); ++i) {
    Table& table = engine.table(i);
    if (table.options().is_queue()) table.clear();
    const Lock lock(engine.arena());
    // One by one, which shows that the remover knows each item once.
    for (size_t left = table.size(); left > 0; --left) {
      CHECK(table.evict(lock) && table.size() == left - 1);
    }
    CHECK(issue_tickets(table.items()).empty() && sampling_mass(table) == 0);
  }
  for (size_t i = 0; i < engine.table_count(); ++i) engine.table(i).clear();
  audit_heap(engine);
  const ChunkHeap& heap = engine.store().heap();
  const size_t journal = engine.store().edit_state().journal.load() != 0 ? 2 * kPage : 0;
  CHECK(heap.committed_bytes() <= heap.table().committed_bytes() + journal);
  engine.store().compact_headers(Lock(engine.arena()), Effort::kThorough);
  Replay fresh(replay.setup());
  const uint64_t committed = engine.arena().committed_bytes();
  CHECK(committed <= fresh.engine().arena().committed_bytes() + kPage + journal);
  // As the kernel counts it. Each array of the index may end in a page that is only partly counted.
  struct stat status{};
  if (!engine.arena().shared()) return;
  CHECK(fstat(engine.arena().descriptor(), &status) == 0);
  CHECK(std::cmp_less_equal(512 * status.st_blocks, committed + 20 * static_cast<size_t>(status.st_blksize)));
}

Saved::Saved(Snapshot& snapshot)
    : items(snapshot.item_count(0)), counters(snapshot.counters(0)), split(snapshot.split()) {
  snapshot.arrange();
  chunks = snapshot.chunks();
  episodes = snapshot.episodes(0);
  snapshot.copy_items(0, 0, items);
  for (size_t i = 0; i < chunks.size() + snapshot.edit_serials().size(); ++i) {
    snapshot.copy_pieces({&i, 1},
                         contents.emplace_back(snapshot.piece_bytes({&i, 1}) + 1).data());  // never null
  }
}

void Saved::load_into(Replay& fresh) const {
  std::optional<Restorer::WindowShape> windows;
  if (fresh.setup().items != Setup::kTrajectories)
    windows = {fresh.layout().stride, fresh.layout().windows.length};
  Restorer restorer(fresh.engine(), chunks, windows, split);
  restorer.reserve_table(0, counters.extent, items.size(), episodes.size());
  for (size_t i = 0; i < contents.size(); ++i) {
    restorer.load_piece(i, std::span(contents[i]).first(contents[i].size() - 1), 0);
  }
  restorer.load_table(0, counters, items);
  if (windows)
    restore_streams(fresh.engine(), fresh.layout(), fresh.writer(), {}, SavedEpisodes{episodes, {}, {}},
                    false);
  restorer.finish();
}

}  // namespace replaycore::test
