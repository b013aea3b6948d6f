// A ReplayBuffer's fields, and the reading of one call's arguments into Steps. Immutable.
#pragma once

#include "bindings/output_format.h"
#include "transitions/layout.h"

namespace replaycore {

// In the order that add() takes them.
enum StepArgument : uint8_t {
  kObs,
  kAction,
  kReward,
  kNextObs,
  kTerminated,
  kTruncated,
  kPriority,
  kExtras,
  kStepArguments
};

class StepFormat {
 public:
  // Built from Python's StepSchema.
  StepFormat(py::handle schema, bool is_mapped);

  const TransitionLayout& layout() const { return layout_; }
  const OutputFormat& output() const { return *output_; }
  size_t value_count() const { return layout_.fields.size() + layout_.obs_count; }

  // The length of the arrays given to extend() or add_batch().
  npy_intp count_rows(const char* operation, PyObject* reward) const;
  // `values` needs room for value_count() pointers. The result lives as long as it and `inputs`.
  Steps read(const char* operation, PyObject* const* arguments, npy_intp rows, const Byte** values,
             Inputs& inputs) const;
  const Byte* read_mask(PyObject* mask, npy_intp rows, Inputs& inputs) const;

 private:
  [[gnu::noinline]] void read_nest(const char* operation, StepArgument which, const Nest& nest,
                                   PyObject* value, npy_intp rows, const Byte** values, Inputs& inputs) const;

  py::object schema_;
  std::shared_ptr<OutputFormat> output_;  // Its leaves serve for input too.
  Nest obs_, action_, extras_, next_obs_;
  LeafFormat priority_, mask_;
  TransitionLayout layout_;
};

}  // namespace replaycore
