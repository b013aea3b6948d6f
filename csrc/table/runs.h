// What a buffer's stream tells its table beside the items: where its runs begin and end.
#pragma once

#include <cstddef>
#include <cstdint>

namespace replaycore {

inline constexpr uint64_t kNoEpisode = UINT64_MAX;

// Checkpoints hold these numbers.
enum class Ending : uint8_t {
  kOpen,
  kClosed,  // by a flag, or by end_episode()
  kBroken,  // by an observation that did not continue it
};

// Where an episode was last seen in the table. It may have been evicted since, and its entry reused.
struct EpisodeRef {
  uint64_t name = 0;  // Zero is none.
  uint32_t entry = 0;
};

// One stream's place among the episodes. The stream keeps it, and only the lock's holder changes it.
struct Lineage {
  uint64_t id = kNoEpisode;  // of its present or last episode
  uint64_t items = 0;        // that this episode has made
  uint64_t steps_before = 0;
  EpisodeRef current, previous;
  bool lacks_final_obs = false;
};

// Some consecutive items of one write, all of one run. There may be none.
struct RunPart {
  Lineage* lineage = nullptr;
  size_t items = 0;
  bool begins = false;
  bool lacks_final_obs = false;  // if it begins
  Ending ending = Ending::kOpen;
};

}  // namespace replaycore
