#include "table/table.h"

#include "base/small_list.h"
#include "table/locked_sampler.h"
#include "table/queue_sampler.h"

namespace replaycore {

Table::Table(Arena& arena, ChunkStore& store, const TableOptions& options)
    : arena_(arena),
      store_(store),
      options_(options),
      state_(*arena.carve_committed<TableState>()),
      items_(arena, store, options_, state_),
      gate_(options_, state_, items_),
      sampler_(make_sampler()) {}

std::unique_ptr<Sampler> Table::make_sampler() {
  if (options_.is_queue())
    return std::make_unique<QueueSampler>(state_, *items_.queue(), items_.slots(), gate_);
  if (options_.sampler.is_random() && options_.max_times_sampled <= 0) {
    return std::make_unique<LockFreeSampler>(arena_, state_, items_, gate_);
  }
  return std::make_unique<LockedSampler>(arena_, options_, state_, items_, gate_);
}

void Table::initialize(const Lock& lock, uint64_t first_key) {
  state_.turn.initialize(arena_.shared());
  state_.next_key.store(first_key);
  state_.seed.store(options_.seed);
  state_.set_default_priority(lock, 1);
  if (!items_.grow(lock, 1))
    fail(Fault::kMemory, "max_bytes=", arena_.max_bytes(), " is too small for an empty table");
}

void Table::insert(const Lock& lock, std::span<const NewItem> items, std::span<const RunPart> runs) {
  if (items.empty()) return items_.insert(lock, items, runs);
  const bool admitted = gate_.admits(items.size());
  items_.reclaim(lock);
  if (!admitted) throw gate_.insert_obstacle(items.size());
  // Other tables make way by evicting, and so need only enough slots to keep what they are given.
  const size_t slots = items.size() + (options_.is_bounded_by_size() ? items_.live().size() : 0);
  if (arena_.max_bytes() != 0 && !items_.make_room(lock, slots, runs.size())) {
    if (slots > items.size()) throw gate_.memory_obstacle();
    fail(Fault::kMemory, "max_bytes=", arena_.max_bytes(), " is too small for ",
         options_.is_queue() ? "a queue of this size and " : "", items.size(), " item(s) at once");
  }
  if (QueueRing* queue = items_.queue()) queue->reserve(lock, items.size());
  items_.insert(lock, items, runs);
}

bool Table::evict(const Lock& lock) {
  const size_t held = items_.live().size();
  items_.reclaim(lock);
  if (items_.live().size() < held) return true;
  if (held == 0 || options_.is_bounded_by_size()) return false;
  items_.remove_victim(lock);
  return true;
}

void Table::give_back(const Lock& lock) {
  items_.shrink(lock, Effort::kThorough);
  store_.trim(lock);
}

size_t Table::mutate(std::span<const uint64_t> keys, std::span<const double> priorities,
                     std::span<const uint64_t> deletes) {
  const SumTree* tree = items_.sample_tree();
  SmallList<float, 1024> weights(tree != nullptr ? priorities.size() : 0);
  if (tree != nullptr) tree->weigh(priorities, weights.data());
  size_t applied = 0;
  {
    const Lock lock(arena_);
    const size_t held = items_.live().size();
    applied = items_.mutate(lock, keys, priorities, weights.data(), deletes);
    if (!deletes.empty() && held > 0 && items_.live().size() == 0) give_back(lock);
  }
  if (!deletes.empty()) state_.announce();
  return applied;
}

void Table::clear() {
  {
    const Lock lock(arena_);
    state_.clears.add(1);
    items_.clear(lock);
    state_.inserts.store(0);
    state_.samples.store(0);
    state_.departed_sampled.store(0);
    state_.unflagged_breaks.store(0);
    state_.set_default_priority(lock, 1);
    give_back(lock);
  }
  state_.announce();
}

void Table::sample(RowSink& sink, size_t least, size_t most) {
  sampler_->sample(sink, least, most);
  state_.items_went.wake();
}

SavedTable Table::save(const Lock& lock) {
  std::vector<SavedItem> items = items_.save(lock);  // First, since reclaiming changes the counters.
  const Episodes* episodes = items_.episodes();
  std::vector<EpisodeEntry> saved_episodes;
  for (size_t i = 0; episodes != nullptr && i < items.size(); ++i)
    episodes->save(lock, items[i].slot, saved_episodes);
  return {{.inserts = state_.inserts.load(),
           .samples = state_.samples.load(),
           .departed_sampled = state_.departed_sampled.load(),
           .extent = items_.live().extent(),
           .seed = state_.seed.load(),
           .series_used = state_.series_used.load(),
           .default_priority = state_.default_priority.load(),
           .unflagged_breaks = state_.unflagged_breaks.load(),
           .episodes_begun = episodes != nullptr ? episodes->begun() : 0},
          std::move(items),
          std::move(saved_episodes)};
}

void Table::restore(const Lock& lock, const TableCounters& counters, const SavedItems& items,
                    uint64_t next_key) {
  items_.reserve(lock, counters.extent, items.count);
  require_sound(items_.priority_range().contains(counters.default_priority),
                "an impossible default priority");
  state_.next_key.store(items_.restore(lock, counters.extent, items, next_key));
  state_.inserts.store(counters.inserts);
  state_.samples.store(counters.samples);
  state_.departed_sampled.store(counters.departed_sampled);
  require_sound(counters.episodes_begun < Episodes::kMostIds / 2, "an impossible number of episodes");
  if (Episodes* episodes = items_.episodes(lock)) episodes->set_begun(lock, counters.episodes_begun);
  state_.unflagged_breaks.store(counters.unflagged_breaks);
  state_.seed.store(counters.seed);
  state_.series_used.store(counters.series_used);
  state_.set_default_priority(lock, counters.default_priority);
}

}  // namespace replaycore
