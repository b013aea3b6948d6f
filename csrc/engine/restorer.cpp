#include "engine/restorer.h"

#include "port/entropy.h"

namespace replaycore {
namespace {

// Nobody knows how many keys were handed out after the save, so new ones start at a random point, far above
// those of a table that was never loaded and well clear of the saved ones.
uint64_t choose_first_key(std::span<const ItemEntry> items) {
  constexpr uint64_t kMargin = uint64_t{1} << 48;
  constexpr uint64_t kClearance = uint64_t{1} << 40;
  for (int attempt = 0; attempt < 1000; ++attempt) {
    const uint64_t key = kMargin + fresh_entropy() % ((uint64_t{1} << kKeyBits) - 2 * kMargin);
    const auto is_near = [&](const ItemEntry& item) { return item.key - key + kClearance < 2 * kClearance; };
    if (std::ranges::none_of(items, is_near)) return key;
  }
  fail(Fault::kCorrupt, "it has keys scattered over their whole range");
}

}  // namespace

Restorer::Restorer(Engine& engine, std::vector<ChunkEntry> chunks, std::optional<WindowShape> windows,
                   RecordSplit split)
    : engine_(engine),
      store_(engine.store()),
      entries_(std::move(chunks)),
      ids_(entries_.size()),
      windows_(windows),
      split_(std::move(split)),
      is_loaded_(entries_.size() * (split_.fields.empty() ? 1 : 2)),
      overdraft_(entries_.size() * 2 * kChunkUnit + 8 * kPage) {
  uint64_t end = 0;
  for (const Field& field : split_.fields) {
    require_sound(windows && field.offset >= end && field.bytes > 0, "mutable values in impossible places");
    end = uint64_t{field.offset} + field.bytes;
    require_sound(end <= windows->stride, "mutable values in impossible places");
  }
  chain_starts_.reserve(entries_.size());
  records_before_.reserve(entries_.size() + 1);
  // Earlier releases kept smaller headers and no episodes, so what filled max_bytes there may take slightly
  // more here.
  engine.arena().allow_overdraft(Lock(engine.arena()), overdraft_);
  for (uint32_t number = 0, count = narrow<uint32_t>(entries_.size()); number < count; ++number) {
    const ChunkEntry& entry = entries_[number];
    require_sound(entry.stride > 0 && (!windows || entry.stride == windows->stride),
                  "records of the wrong size");
    require_sound(entry.bytes() <= kLargestChunk, "a chunk that is too large");
    require_sound(entry.continues == 0 || number > 0, "a broken chain of chunks");
    chain_starts_.push_back(entry.continues != 0 ? chain_starts_.back() : number);
    require_sound(entry.reach <= number - chain_starts_.back(), "a broken chain of chunks");
    records_before_.push_back(records_before_.back() + entry.records);
  }
}

void Restorer::reserve_table(size_t table, size_t extent, size_t items, std::optional<size_t> episodes) {
  const Lock lock(engine_.arena());
  Episodes* kept = engine_.table(table).episodes(lock);
  if (kept != nullptr && !episodes) {
    overdraft_ += std::min<uint64_t>(extent, kLargestTable) * Episodes::kMostBytesPerSlot;
    engine_.arena().allow_overdraft(lock, overdraft_);
  }
  engine_.table(table).reserve(lock, extent, items);
  require_sound(episodes.value_or(0) <= items, "more episodes than items");
  if (kept != nullptr) kept->grow(lock, episodes.value_or(0));  // If it cannot, it fails when they come.
}

Body Restorer::body_for(size_t number) {
  if (ids_[number] != 0) return store_.body(ids_[number]);
  const ChunkEntry& entry = entries_[number];
  const Lock lock(engine_.arena());
  ids_[number] = store_.acquire(lock, entry.bytes(), entry.bytes());
  if (ids_[number] == 0)
    fail(Fault::kMemory, "max_bytes=", engine_.arena().max_bytes(), " is too small for the steps");
  Chunk& chunk = store_[ids_[number]];
  chunk.stride.store(entry.stride);
  chunk.records.store(entry.records);
  chunk.blob_bytes.store(entry.blob_bytes);
  chunk.serial.store(entry.serial);
  return store_.body(chunk);
}

size_t Restorer::claim(size_t piece, uint64_t file_bytes, uint64_t offset) {
  require_sound(piece < is_loaded_.size() && !is_loaded_[piece], "a chunk twice");
  is_loaded_[piece] = true;
  const bool is_mutable = piece >= ids_.size();
  const size_t number = is_mutable ? piece - ids_.size() : piece;
  require_sound(
      offset <= file_bytes && split_.piece_bytes(entries_.at(number), is_mutable) <= file_bytes - offset,
      "a chunk outside its file");
  return number;
}

void Restorer::map_piece(size_t piece, HeapAddress file, uint64_t file_bytes, uint64_t offset) {
  const size_t number = claim(piece, file_bytes, offset);
  const bool is_mutable = piece != number;
  const ChunkEntry& entry = entries_[number];
  const Lock lock(engine_.arena());
  const ChunkId id = store_.heap(lock).add_mapped(lock, file + offset, split_.piece_bytes(entry, is_mutable));
  Chunk& chunk = store_[id];
  const auto values = narrow<uint32_t>(split_.mutable_bytes());
  chunk.stride.store(is_mutable ? values : entry.stride - values);
  chunk.records.store(entry.records);
  if (is_mutable) {
    mapped_values_.resize(ids_.size());
    mapped_values_[number] = id;
    return;
  }
  store_.take_over(lock, id);
  chunk.blob_bytes.store(entry.blob_bytes);
  chunk.serial.store(entry.serial);
  ids_[number] = id;
}

void Restorer::load_piece(size_t piece, std::span<const Byte> segment, size_t offset) {
  const size_t number = claim(piece, segment.size(), offset);
  const bool is_mutable = piece != number;
  const ChunkEntry& entry = entries_[number];
  const Body body = body_for(number);
  const Byte* from = segment.data() + offset;
  const auto fill = [&](size_t at, size_t bytes) {
    std::copy_n(std::exchange(from, from + bytes), bytes, body.start + at);
  };
  if (!is_mutable) {
    split_.for_each_gap(entry.records, entry.stride, fill);
    return fill(body.bytes - entry.blob_bytes, entry.blob_bytes);
  }
  for (size_t record = 0; record < entry.records; ++record) {
    for (const Field& field : split_.fields) fill(record * entry.stride + field.offset, field.bytes);
  }
}

// The entries are then let go, since they may take as much memory as the items that are about to be read.
void Restorer::link_chunks() {
  require_sound(std::find(is_loaded_.begin(), is_loaded_.end(), false) == is_loaded_.end(),
                "a chunk missing");
  for (size_t number = 0; number < entries_.size(); ++number) {
    Chunk& chunk = store_[ids_[number]];
    if (!mapped_values_.empty()) chunk.values.store(mapped_values_[number]);
    chunk.oldest_needed.store(ids_[number - entries_[number].reach]);
    chunk.records_before.store(static_cast<uint32_t>(records_before_[number]));
    if (entries_[number].continues == 0) continue;
    chunk.previous.store(ids_[number - 1]);
    store_[ids_[number - 1]].next.store(ids_[number]);
  }
  std::vector<ChunkEntry>().swap(entries_);
}

SavedItem Restorer::convert(const ItemEntry& entry) const {
  require_sound(entry.last_chunk < ids_.size() && entry.first_chunk <= entry.last_chunk &&
                    chain_starts_[entry.last_chunk] <= entry.first_chunk &&
                    entry.first_record < store_[ids_[entry.first_chunk]].records.load(),
                "an item outside its chunks");
  require_sound(entry.extent > 0 &&
                    entry.extent <=
                        (windows_ ? windows_->most_steps : store_[ids_[entry.last_chunk]].blob_bytes.load()),
                "an item of impossible length");
  const uint64_t records = records_before_[size_t{entry.last_chunk} + 1] - records_before_[entry.first_chunk];
  require_sound(!windows_ || uint64_t{entry.first_record} + entry.extent < records,
                "an item outside its chunks");
  const ChunkRange range{ids_[entry.first_chunk], entry.first_record, ids_[entry.last_chunk]};
  const Place place{range, windows_ ? ItemKind::kWindow : ItemKind::kTrajectory, entry.extent};
  return {{place, entry.priority, entry.key}, entry.stamp, entry.position, entry.times_sampled};
}

void Restorer::load_table(size_t table, const TableCounters& counters, std::span<const ItemEntry> items) {
  link_chunks();
  const auto highest =
      static_cast<size_t>(std::ranges::max_element(items, {}, &ItemEntry::key) - items.begin());
  const SavedItems saved{items.size(), highest, [&](size_t i) { return convert(items[i]); }};
  const Lock lock(engine_.arena());
  engine_.table(table).restore(lock, counters, saved, choose_first_key(items));
}

void Restorer::finish() {
  link_chunks();
  const Lock lock(engine_.arena());
  for (const ChunkId id : ids_) store_.release(lock, id);
  ids_.clear();
  engine_.arena().allow_overdraft(lock, 0);
  if (engine_.arena().max_bytes() != 0) store_.trim(lock);
  if (engine_.arena().shortfall(0) > 0) store_.compact_headers(lock, Effort::kThorough);
}

}  // namespace replaycore
