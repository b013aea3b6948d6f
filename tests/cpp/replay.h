// An engine whose rows check themselves. Each step has a tag, its episode and time, from which every other
// byte of it follows, so a reader can tell a whole row from a torn or stale one without knowing its writer.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "check.h"
#include "engine/engine.h"
#include "table/passes.h"
#include "table/statistics.h"
#include "trajectories/writer.h"
#include "transitions/writer.h"

namespace replaycore::test {

// Rises with each step of one actor.
using Tag = uint64_t;
inline uint64_t actor_of(Tag tag) { return tag >> 40; }

// Only these two are ever given to an item, so a row's priority can be checked too.
double first_priority(Tag tag);
double updated_priority(uint64_t key);

TableOptions table_of(SelectorOptions::Kind sampler, SelectorOptions::Kind remover, uint64_t max_size,
                      int32_t max_times_sampled = 0);
TableOptions queue_of(uint64_t max_size);

struct Setup {
  enum Items : uint8_t { kOneStep, kThreeStep, kSequences, kTrajectories };
  enum Images : uint8_t { kInRecord, kStacked, kCompressed, kCompressedStackedLast, kMutable, kSmall };

  const char* name;
  TableOptions table;
  Items items = kOneStep;
  Images images = kInRecord;
  uint64_t max_bytes = 0;
  std::optional<TableOptions> second_table = std::nullopt;  // for trajectories, which then go to both
};

struct Row {
  Tag tag;
  uint64_t key;
  double probability;
  Byte version = 0;  // of its image
};

class Replay {
 public:
  explicit Replay(const Setup& setup, bool shared = false);

  const Setup& setup() const { return setup_; }
  Engine& engine() { return engine_; }
  Table& table() { return engine_.table(0); }
  const TransitionLayout& layout() const { return layout_; }
  TransitionWriter& writer() { return *writer_; }
  // Ends this process's streams, which lets go of their chunks.
  void close_streams() { writer_.emplace(engine_, layout_); }

  // Lets `draw` add up to `most` rows to a sink, and checks every byte of them unless told not to.
  std::vector<Row> gather(size_t most, const std::function<void(RowSink&)>& draw, bool checked = true);
  std::vector<Row> sample(size_t least, size_t most);
  std::vector<Row> sample(size_t count) { return sample(count, count); }
  std::vector<Row> read_all(size_t table = 0);
  size_t update(const std::vector<Row>& rows, size_t table = 0);
  // Gives the rows' mutable images a version, by which all of their bytes differ from the first.
  size_t edit(const std::vector<Row>& rows, Byte version);
  void erase(uint64_t key) { table().mutate({}, {}, {&key, 1}); }

 private:
  Setup setup_;
  Engine engine_;
  TransitionLayout layout_;
  std::optional<TransitionWriter> writer_;
};

// Plays episodes of 1 to 13 steps. Actors of one Replay need different numbers.
class Actor {
 public:
  Actor(Replay& replay, uint64_t number);

  // A step that throws can be tried again. Returns its tag.
  Tag step();
  void play(size_t steps) {
    for (size_t i = 0; i < steps; ++i) step();
  }
  void finish_episode();

 private:
  void add_transition();
  void add_trajectory();

  Replay& replay_;
  Tag tag_;
  std::optional<TrajectoryWriter> trajectories_;
  bool appended_ = false;
  size_t created_ = 0;
};

}  // namespace replaycore::test
