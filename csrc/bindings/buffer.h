// The native half of a ReplayBuffer whose fields are known. Thread-safe.
#pragma once

#include "base/small_list.h"
#include "bindings/calls.h"
#include "bindings/reward_watch.h"
#include "bindings/samples.h"
#include "bindings/step_format.h"
#include "transitions/writer.h"

namespace replaycore {

// That most windows are cut short. `depth` leads to the user's line.
void warn_of_cuts(int depth);

class Buffer {
 public:
  enum class Mode : uint8_t { kAdd, kExtend, kAddBatch, kAddEpisode };

  Buffer(std::shared_ptr<Engine> engine, py::handle schema);

  // `arguments` has the StepArguments, then the stream, then the timeout. In place of the stream kAddBatch
  // has the mask, and kAddEpisode whether the last `next_obs` is real. A dry run only checks them.
  void write(Mode mode, PyObject* const* arguments, bool dry_run = false);
  void end_episode(py::handle stream, py::handle timeout);

  Engine& engine() { return *engine_; }
  Table& table() { return table_; }
  const StepFormat& format() const { return format_; }
  TransitionWriter& writer() { return writer_; }
  // How long a call waits for the rate limiter when it is given no timeout.
  double usual_timeout() const { return engine_->arena().is_open_to_writers() ? HUGE_VAL : 0; }

 private:
  std::shared_ptr<Engine> engine_;
  Table& table_;
  StepFormat format_;
  TransitionWriter writer_;
  RewardWatch rewards_;
  const py::int_ first_stream_{0};  // the very object that is add()'s default
};

}  // namespace replaycore
