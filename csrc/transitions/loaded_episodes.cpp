#include "transitions/loaded_episodes.h"

namespace replaycore {
namespace {

// Stands for a position or a count of steps that version 1 did not keep. No read reaches back so far.
constexpr uint64_t kUnknown = uint64_t{1} << 40;
constexpr uint64_t kMostSteps = uint64_t{1} << 61;
constexpr size_t kNone = SIZE_MAX;

void require(bool holds) { require_sound(holds, "episodes that do not fit its items"); }

uint64_t id_of(EpisodeRef episode) {
  return episode.name == 0 ? kNoEpisode : (episode.name >> Episode::kLifeBits) - 1;
}

class Loader {
 public:
  Loader(Engine& engine, const TransitionLayout& layout, const std::optional<SavedEpisodes>& saved)
      : lock_(engine.arena()),
        store_(engine.store()),
        table_(engine.table(0)),
        episodes_(*table_.episodes(lock_)),
        layout_(layout),
        saved_(saved) {}

  void enter_items();
  void restore_lineages(std::span<const StreamEntry> rows, std::vector<SavedStream>& streams);
  void infer_lineages(std::vector<SavedStream>& runs, bool had_other_writers);
  void blank_newly_mutable(std::span<const Field> fields) const;
  void close_episodes();

 private:
  struct Loaded {
    Lineage lineage;
    Ending ending = Ending::kOpen;
    bool has_next = false;
  };

  static uint64_t place_of(const Cursor& cursor) {
    return uint64_t{cursor.record().chunk} << 32 | cursor.index();
  }
  size_t take_expected(uint64_t place);
  void begin_as_saved(const EpisodeEntry& row);
  void begin_as_inferred(Cursor cursor);
  void link(size_t previous);
  Cursor end_of(const Episode& episode) const;
  std::string observation_at(RecordRef record) const;
  void blank(RecordRef record, size_t offset, size_t bytes) const;

  const Lock lock_;
  const ChunkStore& store_;
  Table& table_;
  Episodes& episodes_;
  const TransitionLayout& layout_;
  const std::optional<SavedEpisodes>& saved_;
  std::vector<Loaded> loaded_;
  std::unordered_map<uint64_t, size_t> by_id_;
  std::unordered_map<uint64_t, size_t> expected_;  // the episode that an item at a place would continue
};

size_t Loader::take_expected(uint64_t place) {
  const auto found = expected_.extract(place);
  return found ? found.mapped() : kNone;
}

void Loader::link(size_t previous) {
  require(!std::exchange(loaded_[previous].has_next, true) && loaded_[previous].ending != Ending::kOpen);
  loaded_.back().lineage.previous = loaded_[previous].lineage.current;
}

void Loader::begin_as_saved(const EpisodeEntry& row) {
  require(row.id < episodes_.begun() && row.first < kMostSteps && row.steps_before < kMostSteps &&
          row.ending <= static_cast<uint32_t>(Ending::kBroken));
  loaded_.push_back({{row.id, row.first, row.steps_before, {}, {}, row.lacks_final_obs != 0},
                     static_cast<Ending>(row.ending)});
  if (row.previous_id != kNoEpisode) {
    require(by_id_.contains(row.previous_id) && row.first == 0);
    link(by_id_[row.previous_id]);
  }
  require(by_id_.emplace(row.id, loaded_.size() - 1).second);
}

void Loader::begin_as_inferred(Cursor cursor) {
  const bool is_first = layout_.outcome_of(cursor.record().bytes).is_first != 0;
  // A chain was one stream's, so the record before is the last of its previous episode.
  const size_t previous = is_first && cursor.move(-1) ? take_expected(place_of(cursor)) : kNone;
  Lineage lineage = previous != kNone ? loaded_[previous].lineage : Lineage{};
  episodes_.begin(lock_, lineage, false);
  if (!is_first) lineage.items = kUnknown;
  if (previous == kNone && (!is_first || table_.state().inserts.load() != table_.size()))
    lineage.steps_before = kUnknown;
  loaded_.push_back({lineage});
  if (previous == kNone) return;
  loaded_[previous].ending = Ending::kClosed;
  link(previous);
}

void Loader::enter_items() {
  // Items mostly continue the one before, which then needs no look-up.
  size_t number = kNone;
  uint64_t next_place = 0;
  const Slots& slots = table_.items().slots();
  table_.items().for_each_oldest_first(lock_, [&](SlotId slot) {
    const ChunkRange range = slots.range(slot);
    Candidate item{};
    Cursor cursor(store_);
    require(slots.read(slot, item) && cursor.open(range.first, range.index));
    if (place_of(cursor) != next_place) {
      if (number != kNone) expected_[next_place] = number;
      number = take_expected(place_of(cursor));
    }
    if (number == kNone) {
      number = loaded_.size();
      require(!saved_ || number < saved_->episodes.size());
      if (saved_) begin_as_saved(saved_->episodes[number]);
      if (!saved_) begin_as_inferred(cursor);
      if (!episodes_.grow(lock_, loaded_.size()))
        fail(Fault::kMemory, "max_bytes is too small for the episodes");
    }
    require(!loaded_[number].has_next && cursor.advance(1));
    slots.episode(slot).store(episodes_.enter(lock_, loaded_[number].lineage, range));
    episodes_.add(lock_, loaded_[number].lineage, slot, item.summary.steps());
    next_place = place_of(cursor);
  });
  require(!saved_ || loaded_.size() == saved_->episodes.size());
}

void Loader::restore_lineages(std::span<const StreamEntry> rows, std::vector<SavedStream>& streams) {
  require(rows.size() >= streams.size());
  streams.resize(rows.size());
  for (size_t i = 0; i < rows.size(); ++i) {
    const StreamEntry& row = rows[i];
    require(row.episode < episodes_.begun() && row.items < kMostSteps && row.steps_before < kMostSteps);
    const auto claim = [&](uint64_t id) -> Loaded* {
      const auto found = by_id_.extract(id);
      require(!found || !loaded_[found.mapped()].has_next);
      return found ? &loaded_[found.mapped()] : nullptr;
    };
    streams[i].number = row.number;
    streams[i].lineage = {row.episode, row.items, row.steps_before, {}, {}};
    if (const Loaded* current = claim(row.episode)) {
      const bool is_open = current->ending == Ending::kOpen;
      require(is_open || streams[i].run.empty());
      // A clear() that was under way drops runs before episodes. Nothing may follow one that it left open.
      if (!is_open || !streams[i].run.empty()) streams[i].lineage = current->lineage;
    } else if (const Loaded* previous = claim(row.previous_episode)) {
      require(previous->ending != Ending::kOpen);
      streams[i].lineage.previous = previous->lineage.current;
    }
  }
}

Cursor Loader::end_of(const Episode& episode) const {
  const Spot last = episodes_.spot_near(episode, episode.end);
  Cursor cursor(store_);
  require(cursor.open(last.chunk, last.index) && cursor.move(episode.end - last.position));
  return cursor;
}

std::string Loader::observation_at(RecordRef record) const {
  std::string leaves;
  ValueReader reader(store_);
  for (const Field& field : std::span(layout_.fields).first(layout_.obs_count)) {
    leaves.resize(leaves.size() + field.bytes);
    reader.start();
    if (!reader.read_stored(field, record,
                            reinterpret_cast<Byte*>(leaves.data()) + leaves.size() - field.bytes))
      return {};
  }
  return leaves;
}

// Version 1 left a chunk's old bytes in an episode's last record, which views of mutable fields read.
void Loader::blank(RecordRef record, size_t offset, size_t bytes) const {
  if (store_.heap().is_mapped()) return;
  const std::span<Byte> rest(const_cast<Byte*>(record.bytes) + offset, bytes);
  if (std::ranges::all_of(rest, [](Byte byte) { return byte == 0; })) return;
  std::ranges::fill(rest, 0);
  store_[record.chunk].serial.store(0);
}

// A mapped checkpoint keeps those bytes, and so does a copy that was saved from it.
void Loader::blank_newly_mutable(std::span<const Field> fields) const {
  for (const Field& field : fields) {
    for (size_t i = 0; i < loaded_.size() && field.offset >= layout_.obs_end; ++i)
      blank(end_of(episodes_.read(loaded_[i].lineage.current.entry)).record(), field.offset, field.bytes);
  }
}

// An open run carries on an episode only if neither could belong to another.
void Loader::infer_lineages(std::vector<SavedStream>& runs, bool had_other_writers) {
  std::unordered_multimap<std::string, size_t> tails;  // by their last observations
  for (size_t number = 0; number < loaded_.size(); ++number) {
    Loaded& loaded = loaded_[number];
    const Cursor end = end_of(episodes_.read(loaded.lineage.current.entry));
    blank(end.record(), layout_.obs_end, layout_.stride - layout_.obs_end);
    Cursor last = end;
    require(last.move(-1));
    const Outcome outcome = layout_.outcome_of(last.record().bytes);
    const bool may_be_open = !loaded.has_next && outcome.terminated == 0 && outcome.truncated == 0;
    if (!may_be_open || !had_other_writers) loaded.ending = Ending::kClosed;
    if (may_be_open && !Cursor(end).advance(1)) tails.emplace(observation_at(end.record()), number);
  }
  std::vector<size_t> suitors(loaded_.size());
  std::vector<size_t> matches(runs.size(), kNone);
  for (size_t i = 0; i < runs.size(); ++i) {
    const SavedRun run(runs[i].run, layout_);
    size_t fitting = 0;
    for (auto [tail, end] = tails.equal_range(std::string(run.last_observation)); tail != end; ++tail) {
      const Lineage& lineage = loaded_[tail->second].lineage;
      const Episode episode = episodes_.read(lineage.current.entry);
      if (std::cmp_not_equal(episode.end - episode.last - 1, run.count) ||
          (lineage.items < kUnknown && lineage.items != run.first))
        continue;
      loaded_[tail->second].ending = Ending::kOpen;
      ++suitors[tail->second];
      matches[i] = ++fitting == 1 ? tail->second : kNone;
    }
  }
  for (size_t i = 0; i < runs.size(); ++i) {
    Lineage& lineage = runs[i].lineage;
    if (matches[i] != kNone && suitors[matches[i]] == 1) {
      lineage = loaded_[matches[i]].lineage;
      continue;
    }
    episodes_.begin(lock_, lineage, false);
    lineage.items = SavedRun(runs[i].run, layout_).first;
    lineage.steps_before = kUnknown;
    require(lineage.items < kMostSteps);
  }
}

void Loader::close_episodes() {
  for (const Loaded& loaded : loaded_) episodes_.close(lock_, loaded.lineage, loaded.ending);
}

}  // namespace

StreamEntry entry_of(const SavedStream& stream) {
  const Lineage& lineage = stream.lineage;
  return {stream.number, lineage.id, id_of(lineage.previous), lineage.items, lineage.steps_before};
}

void restore_streams(Engine& engine, const TransitionLayout& layout, TransitionWriter& writer,
                     std::vector<SavedStream> runs, const std::optional<SavedEpisodes>& saved,
                     bool had_other_writers) {
  if (engine.table(0).options().has_episodes()) {
    Loader loader(engine, layout, saved);
    loader.enter_items();
    if (saved) loader.restore_lineages(saved->streams, runs);
    if (saved) loader.blank_newly_mutable(saved->newly_mutable);
    if (!saved) loader.infer_lineages(runs, had_other_writers);
    loader.close_episodes();
  }
  for (const SavedStream& stream : runs) writer.restore_stream(stream);
}

}  // namespace replaycore
