#include "engine/snapshot.h"

#include "port/paging.h"

namespace replaycore {

Snapshot::Snapshot(Engine& engine, RecordSplit split) : store_(engine.store()), split_(std::move(split)) {
  const Lock lock(engine.arena());
  if (store_.being_saved(lock)) throw Blocked::for_a_while("another save to finish");
  for (size_t i = 0; i < engine.table_count(); ++i) tables_.push_back(engine.table(i).save(lock));
  pinned_.reserve(store_.heap().table().committed_bytes() / sizeof(Chunk));
  const auto apart = narrow<uint32_t>(store_.heap().is_mapped() ? split_.mutable_bytes() : 0);
  store_.for_each([&](ChunkId id, const Chunk& chunk) {
    if (chunk.pins.load() == 0) return;
    const ChunkEntry entry{.serial = chunk.owner.load() == 0 ? chunk.serial.load() : 0,
                           .stride = chunk.stride.load() + apart,
                           .records = chunk.records.load(),
                           .blob_bytes = chunk.blob_bytes.load(),
                           .capacity = narrow<uint32_t>(chunk.bytes() + sizeof(Chunk)),
                           .continues = 0,
                           .reach = 0};
    pinned_.push_back({id, chunk.previous.load(), chunk.next.load(), chunk.oldest_needed.load(), entry, 0,
                       split_.fields.empty() ? 0 : Edits(store_).serial(lock, chunk, entry.serial)});
  });
  store_.begin_save(lock);
}

Snapshot::~Snapshot() {
  if (created_in_ == fork_identity) store_.end_save();
}

// The chunk's place in `pinned_`, or that list's size.
size_t Snapshot::find(ChunkId id) const {
  const auto found = std::ranges::lower_bound(pinned_, id, {}, &Pinned::id);
  return found != pinned_.end() && found->id == id ? static_cast<size_t>(found - pinned_.begin())
                                                   : pinned_.size();
}

void Snapshot::arrange() {
  const size_t none = pinned_.size();
  ids_.reserve(none);
  entries_.reserve(none);
  // A link may be left over from a chunk's earlier life, unless both ends agree on it.
  const auto are_linked = [&](size_t a, size_t b) {
    return a != none && b != none && pinned_[a].next == pinned_[b].id && pinned_[b].previous == pinned_[a].id;
  };
  for (size_t head = 0; head < none; ++head) {
    if (are_linked(find(pinned_[head].previous), head)) continue;
    const auto start = narrow<uint32_t>(entries_.size());
    for (size_t at = head;; at = find(pinned_[at].next)) {
      Pinned& chunk = pinned_[at];
      chunk.number = narrow<uint32_t>(entries_.size());
      ids_.push_back(chunk.id);
      const size_t oldest = find(chunk.oldest_needed);
      const uint32_t number = oldest != none ? pinned_[oldest].number : 0;
      const bool in_chain = number >= start && ids_[number] == chunk.oldest_needed;
      chunk.entry.continues = static_cast<uint32_t>(at != head);
      chunk.entry.reach = chunk.number - (in_chain ? number : start);
      entries_.push_back(chunk.entry);
      if (!split_.fields.empty()) edit_serials_.push_back(chunk.edit_serial);
      if (!are_linked(at, find(chunk.next))) break;
    }
  }
}

void Snapshot::copy_items(size_t table, size_t first, std::span<ItemEntry> out) const {
  ChunkId last_id = 0;
  uint32_t last_number = 0;
  const auto number_of = [&](ChunkId id) {
    if (std::exchange(last_id, id) != id) last_number = pinned_.at(find(id)).number;
    return last_number;
  };
  for (ItemEntry& entry : out) {
    const auto& [item, stamp, slot, times_sampled] = tables_.at(table).items.at(first++);
    const auto& [range, kind, extent] = item.place;
    entry = {item.key,    item.priority,         stamp, slot, times_sampled, number_of(range.first),
             range.index, number_of(range.last), extent};
  }
}

size_t Snapshot::piece_bytes(std::span<const size_t> numbers) const {
  size_t bytes = 0;
  for (const size_t number : numbers) {
    const bool is_mutable = number >= entries_.size();
    bytes += split_.piece_bytes(entries_.at(is_mutable ? number - entries_.size() : number), is_mutable);
  }
  return bytes;
}

const Chunk& Snapshot::chunk_of(size_t piece) const {
  const Chunk& chunk = store_[ids_.at(piece % ids_.size())];
  return piece >= ids_.size() && store_.heap().is_mapped() ? store_[chunk.values.load()] : chunk;
}

void Snapshot::copy_pieces(std::span<const size_t> numbers, Byte* out) const {
  for (size_t i = 0; i < numbers.size() && store_.heap().is_on_disk(); ++i) {
    const Body body = store_.body(chunk_of(numbers[i]));
    request_pages(body.start, body.bytes);
  }
  for (const size_t piece : numbers) {
    const bool is_mutable = piece >= entries_.size();
    const size_t number = is_mutable ? piece - entries_.size() : piece;
    const ChunkEntry& entry = entries_.at(number);
    const Body body = store_.body(chunk_of(piece));
    if (store_.heap().is_mapped()) {
      out = std::copy_n(body.start, body.bytes, out);
      continue;
    }
    if (!is_mutable) {
      const auto copy = [&](const Byte* from, size_t bytes) {
        racy_copy(std::exchange(out, out + bytes), from, bytes);
      };
      split_.for_each_gap(entry.records, entry.stride,
                          [&](size_t offset, size_t bytes) { copy(body.start + offset, bytes); });
      copy(body.end() - entry.blob_bytes, entry.blob_bytes);
      continue;
    }
    for (size_t record = 0; record < entry.records; ++record) {
      for (const Field& field : split_.fields)
        Edits(store_).read(field, {body.start + record * entry.stride, ids_[number]},
                           std::exchange(out, out + field.bytes));
    }
  }
}

}  // namespace replaycore
