#include "bindings/step_format.h"

namespace replaycore {
namespace {

TransitionLayout layout_from(py::handle schema, const OutputFormat& output, bool is_mapped) {
  std::vector<Field> fields(schema.attr("field_count").cast<size_t>());
  for (size_t i = 0; i < fields.size(); ++i) fields[i] = output.leaves().at(i).field();
  const py::object windows = schema.attr("windows");
  const Field reward = output.leaves().at(schema.attr("numbered")["reward"].cast<size_t>()).field();
  return {std::move(fields), schema.attr("obs_count").cast<size_t>(),
          Windows{windows.attr("length").cast<uint32_t>(), windows.attr("period").cast<uint32_t>(),
                  windows.attr("sequences").cast<bool>(), windows.attr("gamma").cast<double>()},
          reward, is_mapped};
}

}  // namespace

StepFormat::StepFormat(py::handle schema, bool is_mapped)
    : schema_(py::reinterpret_borrow<py::object>(schema)),
      output_(schema.attr("output").cast<std::shared_ptr<OutputFormat>>()),
      obs_(schema.attr("numbered")["obs"]),
      action_(schema.attr("numbered")["action"]),
      extras_(schema.attr("numbered").attr("get")("extras")),
      next_obs_(schema.attr("numbered")["next_obs"]),
      priority_(schema.attr("priority")),
      mask_(schema.attr("mask")),
      layout_(layout_from(schema, *output_, is_mapped)) {}

npy_intp StepFormat::count_rows(const char* operation, PyObject* reward) const {
  if (PyArray_CheckExact(reward) && PyArray_NDIM(as_array(reward)) == 1 && !layout_.has_vector_reward())
    return PyArray_DIM(as_array(reward), 0);
  return schema_.attr("count_rows")(operation, py::handle(reward)).cast<npy_intp>();
}

void StepFormat::read_nest(const char* operation, StepArgument which, const Nest& nest, PyObject* value,
                           npy_intp rows, const Byte** values, Inputs& inputs) const {
  const auto take = [&](size_t number, PyObject* leaf) {
    values[number] = output_->leaves()[number].take(operation, leaf, rows, inputs);
    return true;
  };
  if (nest.visit<Nest::Match::kLoose>(value, take)) return;
  // Python raises, or gives the same values in plain containers.
  const char* names[] = {"obs", "action", "", "next_obs", "", "", "", "extras"};
  const py::object plain = schema_.attr("conform")(operation, names[which], py::handle(value));
  if (!nest.visit<Nest::Match::kLoose>(plain.ptr(), take)) {
    throw py::type_error(concat(operation, ": ", names[which], " changed while it was being read"));
  }
}

[[gnu::flatten]] Steps StepFormat::read(const char* operation, PyObject* const* arguments, npy_intp rows,
                                        const Byte** values, Inputs& inputs) const {
  const LeafFormat* const leaves = output_->leaves().data();
  const auto read = [&](StepArgument which, const Nest& nest) {
    if (nest.is_leaf()) {
      values[nest.number()] = leaves[nest.number()].take(operation, arguments[which], rows, inputs);
    } else if (!nest.is_none() || arguments[which] != Py_None) {
      read_nest(operation, which, nest, arguments[which], rows, values, inputs);
    }
  };
  read(kObs, obs_);
  read(kAction, action_);
  read(kNextObs, next_obs_);
  read(kExtras, extras_);
  const LeafFormat* const outcomes = leaves + layout_.column(TransitionLayout::kReward);
  const auto take = [&](TransitionLayout::Column column, StepArgument argument) {
    return outcomes[column].take(operation, arguments[argument], rows, inputs);
  };
  Steps steps{rows == LeafFormat::kOneValue ? 1 : static_cast<size_t>(rows), values,
              take(TransitionLayout::kReward, kReward), take(TransitionLayout::kTerminated, kTerminated),
              take(TransitionLayout::kTruncated, kTruncated)};
  if (arguments[kPriority] == Py_None) return steps;
  // A copy, so that what is checked is what is used. One number serves for every row.
  const bool is_one = PyFloat_Check(arguments[kPriority]) || PyLong_Check(arguments[kPriority]) ||
                      PyArray_CheckScalar(arguments[kPriority]);
  const Byte* given =
      priority_.take(operation, arguments[kPriority], is_one ? LeafFormat::kOneValue : rows, inputs);
  auto* priorities = reinterpret_cast<double*>(inputs.scratch(steps.count * sizeof(double)));
  for (size_t i = 0; i < steps.count; ++i)
    std::memcpy(priorities + i, given + (is_one ? 0 : i * sizeof(double)), sizeof(double));
  steps.priority = priorities;
  return steps;
}

const Byte* StepFormat::read_mask(PyObject* mask, npy_intp rows, Inputs& inputs) const {
  if (mask == Py_None) return nullptr;
  const Byte* given = mask_.take("add_batch", mask, rows, inputs);
  Byte* kept = inputs.scratch(static_cast<size_t>(rows));  // It is read twice, so it must not change.
  std::copy_n(given, rows, kept);
  return kept;
}

}  // namespace replaycore
