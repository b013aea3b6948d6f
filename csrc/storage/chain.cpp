#include "storage/chain.h"

#include "port/paging.h"

namespace replaycore {

Chain::~Chain() {
  if (held_.empty() || created_in_ != fork_identity) return;  // An inherited chain is still the parent's.
  try {
    const Lock lock(supplier_.arena());
    for (; !held_.empty(); held_.pop_front()) store_.release(lock, held_.front());
  } catch (...) {
    for (const ChunkId id : held_) store_.abandon(id);
  }
}

void Chain::advance(uint32_t stride, size_t least, size_t wanted, uint64_t oldest_needed) {
  const size_t position = number() + 1 - first_held_;
  if (position == held_.size() || store_[held_[position]].bytes() < least) {
    const ChunkId fresh = supplier_.acquire_chunk(least, wanted);
    held_.insert(held_.begin() + narrow<ptrdiff_t>(position), fresh);
    held_bytes_ += store_[fresh].bytes();
  }
  Chunk& chunk = store_[held_[position]];
  // A write to a page must first read it, if the chunk's last life has left the page cache.
  if (store_.heap().is_on_disk()) request_pages(store_.body(chunk).start, chunk.bytes());
  chunk.stride.store(stride);
  chunk.previous.store(current_);
  chunk.records_before.store(current_ == 0 ? 0 : chunk_->records_before.load() + mark_.records);
  chunk.oldest_needed.store(held_[oldest_needed - first_held_]);
  if (current_ != 0) chunk_->next.store(held_[position]);
  enter({number() + 1, 0, 0});
}

bool Chain::adopt(const Lock& lock, ChunkId oldest) {
  std::deque<ChunkId> chunks;
  for (ChunkId id = store_[oldest].oldest_needed.load(); id != 0; id = store_[id].next.load()) {
    if (store_[id].owner.load() != 0 || store_[id].pins.load() == 0) return false;
    chunks.push_back(id);
  }
  // release_before() counts on each later chunk needing no more than the one before it.
  auto needed = chunks.begin();
  for (auto chunk = std::ranges::find(chunks, oldest); chunk != chunks.end(); ++chunk) {
    needed = std::find(needed, chunks.end(), store_[*chunk].oldest_needed.load());
    if (needed > chunk) return false;
  }
  for (const ChunkId id : chunks) {
    store_.take_over(lock, id);
    held_bytes_ += store_[id].bytes();
  }
  held_.swap(chunks);
  const Chunk& last = store_[held_.back()];
  enter({held_.size(), last.records.load(), last.blob_bytes.load()});
  return true;
}

Record Chain::record_at(ChunkId chunk, uint32_t index) const {
  const auto position = narrow<uint64_t>(std::ranges::find(held_, chunk) - held_.begin());
  return {store_.body(chunk).start + size_t{index} * stride_, first_held_ + position, chunk, index};
}

size_t Chain::room_for(uint32_t stride, size_t step_bytes) const {
  size_t steps = current_ != 0 && has_stride(stride) ? room_ / step_bytes : 0;
  for (size_t position = number() + 1 - first_held_; position < held_.size(); ++position)
    steps += store_[held_[position]].bytes() / step_bytes;
  return steps;
}

void Chain::add_spare(ChunkId id) {
  held_.push_back(id);
  held_bytes_ += store_[id].bytes();
}

void Chain::rewind(Mark mark) {
  if (mark.chunk_number != 0) return enter(mark);
  mark_ = mark;
  current_ = 0;
}

void Chain::enter(Mark mark) {
  mark_ = mark;
  current_ = held_[number() - first_held_];
  chunk_ = &store_[current_];
  chunk_->records.store(mark.records);
  chunk_->blob_bytes.store(mark.blob_bytes);
  body_ = store_.body(current_);
  stride_ = chunk_->stride.load();
  room_ = body_.bytes - size_t{mark.records} * stride_ - mark.blob_bytes;
}

void Chain::release_spares(const Lock& lock) {
  for (; has_spares(); held_.pop_back()) {
    held_bytes_ -= store_[held_.back()].bytes();
    store_.release(lock, held_.back());
  }
}

void Chain::release_before(const Lock& lock, ChunkId oldest) {
  release_spares(lock);
  for (; holds_before(oldest); ++first_held_) {
    held_bytes_ -= store_[held_.front()].bytes();
    released_bytes_ += store_[held_.front()].bytes();
    store_.release(lock, held_.front());
    held_.pop_front();
  }
}

}  // namespace replaycore
