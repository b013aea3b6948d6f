// The part of Items that checkpoints use.
#include "table/eras.h"
#include "table/items.h"

namespace replaycore {

std::vector<SavedItem> Items::save(const Lock& lock) {
  reclaim(lock);
  std::vector<SavedItem> items;
  items.reserve(live_.size());
  const auto save_slot = [&](SlotId slot) {
    Candidate read{};
    if (!slots_.read(slot, read)) return;
    const uint64_t stamp = stamps_ != nullptr ? stamps_[slot].load() : 0;
    items.push_back({{slots_.place(read), read.priority, read.key}, stamp, slot, read.times_sampled()});
  };
  if (order_ != nullptr) {
    for_each_oldest_first(lock, save_slot);
    return items;
  }
  for (SlotId slot = 0; slot < live_.extent(); ++slot) save_slot(slot);
  const auto key_of = [](const SavedItem& saved) { return saved.item.key; };
  if (queue_) {
    std::ranges::sort(items, {}, &SavedItem::stamp);
  } else if (const auto [lowest, highest] = std::ranges::minmax_element(items, {}, key_of);
             !items.empty() && key_of(*highest) - key_of(*lowest) >= kEraGap) {
    sort_oldest_first(items, slots_.newest_generation(), key_of,
                      [&](const SavedItem& saved) { return slots_.generation(saved.slot); });
  }
  return items;
}

void Items::reserve(const Lock& lock, size_t extent, size_t items) {
  require_sound(items <= options_.max_size && extent <= arrays_.capacity(), "more items than its table");
  if (extent > state_.committed.load()) {
    if (!arrays_.grow(state_.committed.load(), extent))
      fail(Fault::kMemory, "max_bytes=", arena_.max_bytes(), " is too small for the items");
    state_.committed.store(extent);
    keys_.resize(extent);
    if (episodes_) episodes_->resize(lock, extent);
  }
  if (queue_ && items > 0) queue_->reserve(lock, items);
}

uint64_t Items::restore(const Lock& lock, size_t extent, const SavedItems& items, uint64_t next_key) {
  if (items.count > 0) {  // New keys carry on round the same circle of home slots.
    const SavedItem newest = items.at(items.highest);
    require_sound(newest.slot < extent, "an item in an impossible slot");
    keys_.align(newest.item.key, newest.slot);
    next_key += (newest.slot + 1 + arrays_.capacity() - keys_.home(next_key)) % arrays_.capacity();
  }
  const int32_t most_samples = options_.max_times_sampled > 0 ? options_.max_times_sampled - 1 : INT32_MAX;
  for (size_t i = 0; i < items.count; ++i) {
    const auto [item, stamp, slot, times_sampled] = items.at(i);
    require_sound(slot < extent && !live_.contains(slot), "an item in an impossible slot");
    require_sound(item.key != 0 && item.key >> kKeyBits == 0, "an impossible key");
    require_sound(keys_.find(item.key, keys_.home(item.key)) == kNoSlot, "a repeated key");
    require_sound(priority_range_.contains(item.priority), "an impossible priority");
    require_sound(times_sampled >= 0 && times_sampled <= most_samples, "an impossible sample count");
    place(lock, slot, item, queue_ ? queue_->tail() : stamp, times_sampled);
    state_.next_stamp.store(std::max(state_.next_stamp.load(), stamp));
    if (options_.max_times_sampled > 0) state_.spent.add(static_cast<uint64_t>(times_sampled));
  }
  settle();
  live_.extend_to(extent);
  return next_key;
}

}  // namespace replaycore
