// One array of a step or a sample: taking its values in, and making arrays to return them in.
#pragma once

#include "bindings/arrays.h"
#include "bindings/inputs.h"
#include "storage/field.h"

namespace replaycore {

// Immutable. Built from Python's Leaf, whose convert() handles every value that the quick paths here do not.
class LeafFormat {
 public:
  static constexpr npy_intp kOneValue = -1;

  explicit LeafFormat(py::handle description);

  // The value in stored form. It has `rows` rows, unless that is kOneValue.
  [[gnu::always_inline]] const Byte* take(const char* operation, PyObject* value, npy_intp rows,
                                          Inputs& inputs) const {
    static constexpr Byte kFlags[] = {0, 1};
    if (is_flag_ && rows == kOneValue && PyBool_Check(value)) return kFlags + (value == Py_True ? 1 : 0);
    if (!PyArray_CheckExact(value) || PyArray_DESCR(as_array(value)) != stored_as_ ||
        !is_whole(as_array(value), rows))
      return take_otherwise(operation, value, rows, inputs);
    inputs.hold(value);
    return data_of(value);
  }

  // Arrays of this leaf as a sample has it, with `outer` dimensions in front.
  py::object new_array(std::span<const npy_intp> outer) const;
  py::object wrap(Block block, std::span<const npy_intp> outer) const;
  // Throws unless `array` could have come from new_array().
  void check_output(py::handle array, std::span<const npy_intp> outer) const;

  const Field& field() const { return field_; }
  const std::string& name() const { return name_; }
  const py::object& description() const { return description_; }

 private:
  [[gnu::always_inline]] bool has_shape(PyArrayObject* array, std::span<const npy_intp> outer) const {
    if (static_cast<size_t>(PyArray_NDIM(array)) != outer.size() + shape_.size()) return false;
    const npy_intp* length = PyArray_DIMS(array);
    const auto is_next = [&](npy_intp expected) { return *length++ == expected; };
    return std::ranges::all_of(outer, is_next) && std::ranges::all_of(shape_, is_next);
  }
  [[gnu::always_inline]] bool is_whole(PyArrayObject* array, npy_intp rows) const {
    return PyArray_IS_C_CONTIGUOUS(array) &&
           (rows == kOneValue ? has_shape(array, {}) : has_shape(array, {&rows, 1}));
  }
  [[gnu::noinline]] const Byte* take_otherwise(const char* operation, PyObject* value, npy_intp rows,
                                               Inputs& inputs) const;
  [[gnu::noinline]] const Byte* take_array(const char* operation, PyObject* value, npy_intp rows,
                                           Inputs& inputs) const;
  // These two are apart, so that scalars take a short path.
  [[gnu::noinline]] const Byte* take_cast(const char* operation, PyObject* value, Inputs& inputs) const;
  [[gnu::noinline]] const Byte* take_converted(const char* operation, PyObject* value, npy_intp rows,
                                               Inputs& inputs) const;
  const Byte* take_scalar(PyObject* value, Inputs& inputs) const;
  py::object create(std::span<const npy_intp> outer, Byte* data) const;
  PyArray_Descr* descr() const { return reinterpret_cast<PyArray_Descr*>(dtype_.ptr()); }

  py::object description_;
  std::string name_;
  py::object dtype_;
  std::vector<npy_intp> shape_;
  Field field_;
  bool casts_;
  bool is_flag_;
  const PyArray_Descr* stored_as_;  // the dtype, unless it is quantised
  int type_;  // numpy's number for the dtype, or NPY_NOTYPE if its byte order is not the machine's
};

}  // namespace replaycore
