// Gathers a view's rows. It finds each row's records and starts to fetch them some rows before it copies
// them.
//
// Invariant: a row's own item vouches for everything from its step on. For whatever else the row reads there
// is a guard, noted before the reading and checked after it.
#pragma once

#include "engine/engine.h"
#include "transitions/gather.h"
#include "views/draws.h"
#include "views/seeker.h"

namespace replaycore {

class ViewSink final : public RowSink {
 public:
  // `columns` has an array for each of the plan's outputs. A null one is left out.
  ViewSink(Engine& engine, const TransitionLayout& layout, const ViewPlan& plan, const Rule& rule,
           Draws& draws, Byte* const* columns);

  bool takes(const Candidate& candidate) const override;
  bool was_overtaken() const override { return was_overtaken_; }
  size_t stage(const Slots& slots, std::span<Candidate> candidates) override;

  // If it is not null, the spots of the candidates that stage() is given, which the rule has allowed.
  const Spot* judged_spots = nullptr;

 private:
  enum Mark : Byte { kInside = 1, kFirst = 2, kLast = 4 };
  struct MarkColumn {
    Byte* column;
    Mark mark;
  };
  struct Lane {  // A track, and what this call reads along it.
    const Track* track;
    uint32_t first_tap;
    uint32_t first_byte = UINT32_MAX, end_byte = 0;  // that are worth fetching, in a record
    std::vector<MarkColumn> marks;
    std::vector<Byte*> offsets;
  };
  struct Guard {
    EpisodeRef episode;
    int64_t position;
    size_t candidate;
  };

  void add_output(const Output& output, Byte* column);
  bool plan_row(const Spot& step, size_t row, RecordRef* taps);
  void list_lines();
  bool plan_inside(const Spot& step, const Cursor& cursor, size_t row, RecordRef* taps);
  [[gnu::noinline]] bool plan_near_edge(const Spot& step, const Seeker& at_step, size_t row, RecordRef* taps);
  void fetch(const Lane& lane, RecordRef tap) const;
  bool plan_draw(const Lane& lane, const Spot& step, Seeker seeker, size_t row, RecordRef* taps);
  bool plan_across(const Lane& lane, const Spot& step, Seeker seeker, RecordRef* taps);
  bool plan_position(const Track& track, const Spot& step, int64_t position, Seeker& seeker, RecordRef& tap,
                     Byte& marks);
  bool guard_across(const Spot& step);
  void put_marks(const Lane& lane, size_t row) const;
  void guard(const Episode& episode, int64_t position) {
    guards_.push_back({{episode.name(), episode.entry}, position, planning_});
  }
  bool plan(std::span<const Candidate> candidates, RecordRef* taps);
  size_t copy_while_planning(std::span<const Candidate> candidates);
  size_t copy_after_planning(std::span<const Candidate> candidates, bool reads_ahead);
  size_t check_guards(size_t staged);

  const ChunkStore& store_;
  const Episodes& episodes_;
  const TransitionLayout& layout_;
  const Rule& rule_;
  Draws& draws_;
  const bool crosses_;
  Gather gather_;
  std::vector<Lane> lanes_;
  std::vector<const Lane*> drawn_lanes_;
  // From a row's own record, where it and all that it reads at fixed offsets lie in one chunk:
  std::vector<int64_t> tap_distances_;
  std::vector<int64_t> line_distances_;  // of a byte in each cache line that is worth fetching
  int64_t lowest_ = 0, highest_ = 0;     // of those offsets
  std::vector<std::pair<MarkColumn, size_t>> fixed_marks_;  // with their lengths
  size_t row_taps_ = 0;
  size_t rows_ahead_ = 1;
  std::vector<RecordRef> taps_;  // a ring of that many rows
  std::vector<Byte> marks_;      // of one lane
  std::vector<Guard> guards_;    // in order of candidate
  size_t planning_ = 0;          // this candidate
  int64_t earliest_ = 0;         // position that it reads in its own episode
  bool was_overtaken_ = false;
};

}  // namespace replaycore
