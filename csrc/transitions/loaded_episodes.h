// Gives a loaded buffer its episodes and streams. Its items alone say which steps make an episode. A
// checkpoint of version 2 has the rest, and for version 1 it is inferred, in a way that never joins what may
// not belong.
#pragma once

#include "transitions/writer.h"

namespace replaycore {

// A checkpoint's row for a stream, as docs/checkpoint-format.md describes it.
struct StreamEntry {
  uint64_t number;
  uint64_t episode;
  uint64_t previous_episode;
  uint64_t items;
  uint64_t steps_before;
};
static_assert(sizeof(StreamEntry) == 40);

StreamEntry entry_of(const SavedStream& stream);

struct SavedEpisodes {
  std::span<const EpisodeEntry> episodes;
  std::span<const StreamEntry> streams;  // those of the open runs first
  std::vector<Field> newly_mutable;
};

// Call it once the items are restored, and before Restorer::finish(). It believes nothing that it is given.
// `runs` need only their numbers and bytes. `had_other_writers` is for version 1, which has nothing `saved`.
void restore_streams(Engine& engine, const TransitionLayout& layout, TransitionWriter& writer,
                     std::vector<SavedStream> runs, const std::optional<SavedEpisodes>& saved,
                     bool had_other_writers);

}  // namespace replaycore
