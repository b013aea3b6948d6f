#include "table/items.h"

#include "selectors/heap.h"

namespace replaycore {
namespace {

constexpr size_t kLeastGrowth = 64;
constexpr size_t kUpdateBlock = 256;

}  // namespace

Items::Items(Arena& arena, ChunkStore& store, const TableOptions& options, TableState& state)
    : arena_(arena),
      store_(store),
      options_(options),
      state_(state),
      arrays_(arena, options.max_size + 1),
      slots_(arrays_, store, state.generations),
      live_(arena, arrays_),
      keys_(arena, arrays_, slots_, live_) {
  if (options.is_queue() || options.sampler.is_heap() || options.remover.is_heap()) {
    stamps_ = arrays_.carve<Cell<uint64_t>>();
  }
  if (options.is_queue()) queue_.emplace(arena, slots_, stamps_, options.max_size);
  if (options.has_episodes()) episodes_.emplace(arena, store, arrays_, slots_, live_);
  if (options.allows_negative) priority_range_.least = -DBL_MAX;
  sample_selector_ = make_selector(queue_ ? SelectorOptions{} : options.sampler, sample_tree_);
  victim_selector_ = make_selector(queue_ ? SelectorOptions{} : options.remover, victim_tree_);
}

std::unique_ptr<Selector> Items::make_selector(const SelectorOptions& options, SumTree*& tree) {
  if (options.is_heap()) {
    return std::make_unique<Heap>(arena_, arrays_, live_, options.kind == SelectorOptions::kMaxHeap);
  }
  if (options.is_ordered()) {
    auto list = std::make_unique<OrderList>(arena_, arrays_, live_, options.kind == SelectorOptions::kLifo);
    order_ = list.get();
    return list;
  }
  if (options.kind == SelectorOptions::kUniform) return std::make_unique<UniformSelector>(live_);
  auto created = std::make_unique<SumTree>(arena_, arrays_, live_, options.exponent);
  tree = created.get();
  priority_range_.least = 0;
  priority_range_.most = std::min(priority_range_.most, tree->largest_priority());
  return created;
}

double Items::probability(SlotId slot) const {
  const double weight = sample_tree_ != nullptr ? sample_tree_->weight_of(slot).load() : 0;
  return weight > 0 ? weight / std::max(weight, sample_tree_->total())
                    : 1 / static_cast<double>(std::max<size_t>(size(), 1));
}

size_t Items::committed_bytes() const {
  return arrays_.bytes(state_.committed.load()) + (queue_ ? queue_->committed_bytes() : 0) +
         (episodes_ ? episodes_->committed_bytes() : 0);
}

size_t Items::least_bytes(size_t items) const {
  const size_t slots = std::max(items, std::min<size_t>(kLeastGrowth, state_.committed.load()));
  return arrays_.bytes(std::min(slots, arrays_.capacity())) +
         (queue_ && items > 0 ? queue_->full_bytes() : 0) + (episodes_ ? episodes_->least_bytes() : 0);
}

bool Items::make_room(const Lock& lock, size_t slots, size_t episodes) {
  slots = std::min(slots, arrays_.capacity());
  // Making room may shrink this very index, and so leave more missing.
  for (;;) {
    const size_t committed = state_.committed.load();
    const size_t missing = (slots > committed ? arrays_.bytes(slots) - arrays_.bytes(committed) : 0) +
                           (queue_ ? queue_->full_bytes() - queue_->committed_bytes() : 0) +
                           (episodes_ ? episodes_->missing_bytes(episodes) : 0);
    // Slots are taken with some to spare, so the episodes get theirs first.
    if (arena_.within_budget(missing)) return !episodes_ || episodes_->grow(lock, episodes);
    if (!arena_.make_room(lock, missing)) return false;
  }
}

bool Items::grow(const Lock& lock, size_t slots) {
  const size_t committed = state_.committed.load();
  slots = std::min(slots, arrays_.capacity());
  if (slots <= committed) return true;
  const size_t ample =
      std::min(std::max(slots, committed + std::max(kLeastGrowth, committed / 32)), arrays_.capacity());
  for (const size_t target : {ample, slots}) {
    const size_t bytes = arrays_.bytes(target) - arrays_.bytes(committed);
    if (!store_.heap(lock).afford(lock, bytes) || !arrays_.grow(committed, target)) continue;
    state_.committed.store(target);
    keys_.resize(target);
    if (episodes_) episodes_->resize(lock, target);
    return true;
  }
  return false;
}

void Items::shrink(const Lock& lock, Effort effort) {
  reclaim(lock);
  if (queue_ && effort == Effort::kThorough) queue_->shrink(lock);
  if (episodes_) episodes_->shrink(lock, effort);
  const size_t committed = state_.committed.load();
  const size_t worthwhile = effort == Effort::kThorough ? committed : committed - committed / 8;
  if (std::max(live_.size(), kLeastGrowth) >= worthwhile) return;
  const size_t extent = live_.occupied_extent();
  if (extent >= worthwhile) return;
  const size_t target = std::max(extent, kLeastGrowth);
  live_.extend_to(extent);
  keys_.resize(target);
  if (episodes_) episodes_->resize(lock, target);
  state_.committed.store(target);
  arrays_.shrink(committed, target);
}

inline bool Items::grow_for(const Lock& lock, size_t items, size_t runs) {
  const size_t slots = std::min(live_.size() + items, arrays_.capacity());
  return (slots <= state_.committed.load() || grow(lock, slots)) &&
         (!episodes_ || episodes_->grow(lock, episodes_->size() + runs));
}

inline void Items::insert_one(const Lock& lock, NewItem item) {
  if (item.key == 0) item.key = state_.allocate_key();
  if (live_.size() == 0) keys_.align(item.key, 0);
  place(lock, live_.lowest_free(), item, queue_ ? queue_->tail() : next_stamp(lock), 0);
  state_.inserts.add(1);
  if (live_.size() > options_.max_size) erase_victim(lock);
}

void Items::insert(const Lock& lock, std::span<const NewItem> items, std::span<const RunPart> runs) {
  // Where max_bytes allows too few slots, victims go first, and what their steps free may pay for more.
  // Nothing may fail once the first item is live.
  while (!items.empty() && !grow_for(lock, items.size(), runs.size()) && live_.size() > 0) {
    const uint64_t spare = store_.heap().spare_bytes();
    do {
      remove_victim(lock);
    } while (live_.size() > 0 && live_.size() + items.size() > state_.committed.load() &&
             store_.heap().spare_bytes() == spare);
  }
  if (episodes_) {
    insert_steps(lock, items, runs);
  } else {
    for (const RunPart& run : runs) state_.unflagged_breaks.add(run.ending == Ending::kBroken ? 1 : 0);
    for (const NewItem& item : items) insert_one(lock, item);
  }
  settle();
  if (state_.was_ever_full.load() == 0 && live_.size() >= options_.max_size) {
    state_.was_ever_full.store(1);
    store_.heap(lock).trim_huge_pages(lock);
  }
}

uint64_t Items::next_stamp(const Lock& /*lock*/) {
  if (stamps_ == nullptr) return 0;
  state_.next_stamp.add(1);
  return state_.next_stamp.load();
}

void Items::place(const Lock& lock, SlotId slot, const NewItem& item, uint64_t stamp, int32_t times_sampled) {
  if (stamps_ != nullptr) stamps_[slot].store(stamp);
  store_.pin(lock, item.place.range);
  sample_selector_->insert(slot, {item.priority, stamp});
  victim_selector_->insert(slot, {item.priority, stamp});
  slots_.publish(lock, slot, item, times_sampled);
  live_.insert(slot);
  keys_.insert(item.key, slot);
  if (queue_) queue_->push(lock, slot);
}

void Items::erase(const Lock& lock, SlotId slot) {
  const int32_t times_sampled = slots_.kill(lock, slot);
  if (episodes_) episodes_->remove(lock, slot);
  if (times_sampled > 0) state_.departed_sampled.add(1);
  if (options_.max_times_sampled > 0) state_.spent.subtract(static_cast<uint64_t>(times_sampled));
  sample_selector_->erase(slot);
  victim_selector_->erase(slot);
  keys_.erase(slots_.key(slot), slot);
  live_.erase(slot);
  store_.unpin(lock, slots_.range(slot));
}

void Items::erase_victim(const Lock& lock) {
  Random random = options_.remover.is_random() ? state_.next_random(arena_) : Random(0, 0);
  erase(lock, victim_selector_->pick(random).slot);
}

void Items::settle() {
  if (sample_tree_ != nullptr) sample_tree_->settle();
  if (victim_tree_ != nullptr) victim_tree_->settle();
}

void Items::remove(const Lock& lock, SlotId slot) {
  erase(lock, slot);
  settle();
}

void Items::remove_victim(const Lock& lock) {
  erase_victim(lock);
  settle();
}

void Items::reclaim(const Lock& lock) {
  if (queue_) queue_->reclaim(lock, [&](SlotId slot) { erase(lock, slot); });
}

size_t Items::update(const Lock& lock, std::span<const uint64_t> keys, std::span<const double> priorities,
                     const float* weights) {
  SlotId found[kUpdateBlock];
  for (size_t i = 0; i < keys.size(); ++i) {
    found[i] = keys_.home(keys[i]);
    slots_.prefetch_slot(found[i]);
    if (sample_tree_ == nullptr) continue;
    sample_tree_->prefetch_for_setting(found[i]);
    if (episodes_) prefetch_for_writing(episodes_->reweighed() + found[i] / kSlotGroup);
  }
  size_t applied = 0;
  double highest = 0;
  for (size_t i = 0; i < keys.size(); ++i) {
    const SlotId slot = found[i] = keys_.find(keys[i], found[i]);
    if (slot == kNoSlot) continue;
    ++applied;
    highest = std::max(highest, priorities[i]);
    slots_.set_priority(lock, slot, priorities[i]);
    if (queue_) continue;
    const Ranking ranking{priorities[i], next_stamp(lock)};
    if (stamps_ != nullptr) stamps_[slot].store(ranking.stamp);
    if (sample_tree_ == nullptr) sample_selector_->update(slot, ranking);
    if (!options_.remover.is_ordered()) victim_selector_->update(slot, ranking);
  }
  if (sample_tree_ != nullptr && applied > 0) sample_tree_->set({found, keys.size()}, weights);
  if (episodes_ && sample_tree_ != nullptr) episodes_->note_reweighed(lock, {found, keys.size()});
  state_.raise_default_priority(lock, highest);
  return applied;
}

size_t Items::mutate(const Lock& lock, std::span<const uint64_t> keys, std::span<const double> priorities,
                     const float* weights, std::span<const uint64_t> deletes) {
  reclaim(lock);
  size_t applied = 0;
  for (size_t done = 0; done < keys.size(); done += kUpdateBlock) {
    const size_t count = std::min(kUpdateBlock, keys.size() - done);
    applied += update(lock, keys.subspan(done, count), priorities.subspan(done, count),
                      sample_tree_ != nullptr ? weights + done : nullptr);
  }
  for (const uint64_t key : deletes) {
    const SlotId slot = find(lock, key);
    if (slot == kNoSlot) continue;
    if (queue_) queue_->expect_tombstone(lock, stamps_[slot].load());
    erase(lock, slot);
  }
  settle();
  return applied;
}

void Items::clear(const Lock& lock) {
  if (queue_) queue_->skip_all(lock);
  reclaim(lock);
  while (episodes_ && live_.size() > 0) erase_victim(lock);  // They count on the order.
  for (auto slot = static_cast<SlotId>(live_.extent()); slot-- > 0;) {
    if (live_.contains(slot)) erase(lock, slot);
  }
  settle();
}

void Items::repair(const Lock& lock) {
  const size_t committed = state_.committed.load();
  size_t extent = 0;
  uint64_t spent = 0;
  for (SlotId slot = 0; slot < committed; ++slot) {
    if (!slots_.is_live(slot)) continue;
    const bool never_queued = queue_ && stamps_[slot].load() >= queue_->tail();
    const bool used_up =
        options_.max_times_sampled > 0 && slots_.times_sampled(slot) >= options_.max_times_sampled;
    if (never_queued || used_up) {
      slots_.kill(lock, slot);
      continue;
    }
    store_.pin(lock, slots_.range(slot));
    spent += static_cast<uint64_t>(slots_.times_sampled(slot));
    extent = size_t{slot} + 1;
  }
  state_.spent.store(spent);
  live_.extend_to(committed);  // The dead writer may have touched any slot.
  live_.rebuild([&](SlotId slot) { return slots_.is_live(slot); });
  keys_.rebuild(committed);
  const auto ranking_of = [&](SlotId slot) {
    return Ranking{slots_.priority(slot), stamps_ != nullptr ? stamps_[slot].load() : 0};
  };
  sample_selector_->rebuild(ranking_of);
  victim_selector_->rebuild(ranking_of);
  live_.extend_to(extent);
  settle();
  if (episodes_) episodes_->repair(lock, committed);
  arrays_.discard_from(committed);  // It may have died growing or shrinking them.
}

void Items::evict_surplus(const Lock& lock) {
  if (live_.size() > options_.max_size) remove_victim(lock);
}

}  // namespace replaycore
