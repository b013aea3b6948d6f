// One stream of steps, and the windows that it has begun. Used by one thread at a time.
//
// Changes come in transactions: begin(), then any adds and closes, then commit() once their items are in the
// table, or rollback(). One steady step may stand for both the begin() and the add.
#pragma once

#include <string>

#include "engine/engine.h"
#include "transitions/saved_run.h"

namespace replaycore {

// What one write has for the table.
struct Completed {
  // That of a row at which a window starts.
  double take_priority(const Steps& steps, size_t row, double usual) {
    if (steps.priority == nullptr) return usual;
    highest_priority = std::max(highest_priority, steps.priority[row]);
    return steps.priority[row];
  }

  std::vector<NewItem> items;
  std::vector<RunPart> runs;
  double highest_priority = 0;  // of those that were given, and that a window took
};

struct NumberedStream;
struct Share;

// What is the same for all the streams of one write.
struct Call {
  const Steps& steps;
  const ChunkPlan& plan;
  uint64_t clears;
  double usual_priority;
};

class Stream {
 public:
  struct Forecast {
    size_t items = 0;
    size_t records = 0;
    size_t runs = 0;
  };

  Stream(Engine& engine, const TransitionLayout& layout);

  // What adding these rows would make, or closing the run if there are none. Call it outside a transaction.
  Forecast forecast(const Steps& steps, Rows rows, uint64_t clears);
  bool has_run() const { return run_.open || !restored_.empty(); }
  uint64_t clears() const { return clears_; }
  bool was_cleared(uint64_t clears) const { return clears != clears_; }

  void begin(const ChunkPlan& plan, uint64_t clears) {
    log_.set_plan(plan);
    if (clears != clears_ || !run_.open || has_own_copy()) return begin_in_full(clears);
    remember();
  }
  // These two append the items that they complete.
  void add(const Steps& steps, Rows rows, double usual_priority, Completed& completed);
  void close(Completed& completed, Ending ending = Ending::kClosed);
  // These two need a layout that has steady steps, and no begin(). The first adds the row if it is one. The
  // second gives each stream the row of its number, up to the first whose row is not, and returns how many.
  static bool add_if_steady(NumberedStream* const* stream, const Call& call, size_t row, Share& share);
  static size_t add_while_steady(std::span<NumberedStream* const> streams, const Call& call, Share& share);
  // Whether commit() has any chunk to let go. If not, it may be left out.
  bool has_surplus() const { return log_.holds_before(oldest_needed()); }
  void commit(const Lock& lock);
  void rollback();
  // For reserving chunks, and for giving back those that a rollback left unused.
  StepLog& log() { return log_; }

  // Call before the first of these takes its step, so that the later ones' cache misses overlap.
  static void prefetch_ahead(std::span<NumberedStream* const> streams, size_t stride);

  // Whether this row's `obs` is the `next_obs` of the last step.
  bool continues(const Steps& steps, size_t row);
  // Whether, of late, most windows were cut short by an observation that did not continue the run.
  bool is_mostly_cut() const { return run_.cuts.were_most; }
  // For a stream with no run, which is to serve another number.
  void start_afresh(const Lineage& lineage, uint64_t clears) {
    lineage_ = lineage;
    clears_ = clears;
  }
  const Lineage& lineage() const { return lineage_; }

  // The open run, in the form that docs/checkpoint-format.md describes; empty if there is none.
  std::string save(uint64_t clears) const;
  // On a new stream. The run takes no room in the arena until the next begin(), so that a buffer saved at
  // max_bytes loads without evicting anything.
  void restore(std::string_view saved, const std::function<void(double)>& check_priority);

 private:
  struct Window {
    ChunkId chunk;  // These two are its first record.
    uint32_t index;
    uint64_t step;
    double priority;
  };
  struct Cuts {
    uint64_t windows = 0;
    uint32_t cut_windows = 0;
    uint8_t breaks = 0;
    bool were_most = false;
  };
  struct Run {
    bool open = false;
    bool is_between_items = false;  // Then the last observation is not in the newest record.
    uint64_t steps = 0;
    uint64_t covered = 0;     // steps up to the end of the last complete window
    size_t first_window = 0;  // Those before it in `windows_` are complete.
    Cuts cuts;
  };

  void add_step(const Steps& steps, size_t row, double usual_priority, Completed& completed);
  // Returns how many of the rows it took, from the first on.
  size_t add_steady(const Steps& steps, Rows rows, double usual_priority, Completed& completed);
  bool is_steady(const TransitionLayout& layout, const Call& call, size_t row) const;
  static bool try_steady(const TransitionLayout& layout, NumberedStream* const* stream, const Call& call,
                         size_t row, Share& share);
  bool take_one_steady(const TransitionLayout& layout, const Call& call, size_t row, Completed& completed);
  void remember_before_steady_step();
  size_t count_steady(const Steps& steps, size_t first, size_t most) const;
  void copy_steady(const Steps& steps, size_t first, size_t count) const;
  size_t take_steady(const Steps& steps, size_t first, size_t most, double usual_priority,
                     Completed& completed);
  ChunkId oldest_needed() const {
    return has_windows() ? windows_[run_.first_window].chunk : log_.newest().chunk;
  }
  void begin_in_full(uint64_t clears);
  void compact_windows() {
    if (2 * run_.first_window < windows_.size()) return;
    windows_.erase(windows_.begin(),
                   windows_.begin() + static_cast<ptrdiff_t>(std::exchange(run_.first_window, 0)));
  }
  void remember() {
    compact_windows();
    took_steady_step_ = false;
    run_before_ = run_;
    windows_before_ = windows_.size();
    mark_ = log_.mark();
  }
  void resume();
  bool resume_in_place(const SavedRun& run);
  // A run's last record gets nothing more, and goes into checkpoints as it is.
  void blank_after_observation(const Record& record) const {
    racy_zero(record.bytes + layout_.obs_end, layout_.stride - layout_.obs_end);
  }
  void write_observation(const Byte* const* leaves, size_t row);
  void pass_over(const Steps& steps, size_t row);
  void drop_complete_windows();
  void complete_window(Completed& completed);
  RunPart& part_in(Completed& completed) {
    std::vector<RunPart>& runs = completed.runs;
    if (runs.empty() || runs.back().lineage != &lineage_) runs.emplace_back().lineage = &lineage_;
    return runs.back();
  }
  void break_off(Completed& completed);
  void copy_next_obs(const Steps& steps, size_t row);
  // A stored observation that may be edited cannot tell whether the next step continues it.
  bool has_own_copy() const { return run_.is_between_items || layout_.has_mutable_obs; }
  bool has_windows() const { return run_.first_window < windows_.size(); }

  // What a steady step uses comes first, and ends within the log.
  Lineage lineage_;
  std::vector<Window> windows_;
  Run run_;
  uint64_t clears_ = 0;
  bool took_steady_step_ = false;  // and so remembered nothing
  StepLog log_;

  const TransitionLayout& layout_;
  Run run_before_;  // These three are as of begin().
  size_t windows_before_ = 0;
  StepLog::Mark mark_;
  Engine& engine_;
  const Byte* loaded_record_ = nullptr;  // the one that it resumed from in place
  std::string restored_;                 // a run from a checkpoint, until it is resumed
  std::vector<Byte> unstored_;           // the last observation, if has_own_copy()
  std::vector<Byte> unstored_before_;    // and that as of begin()
};

}  // namespace replaycore
