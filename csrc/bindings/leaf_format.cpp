#include "bindings/leaf_format.h"

#include <cmath>

#include "base/narrow.h"
#include "storage/codecs/quantize.h"

namespace replaycore {
namespace {

constexpr size_t kMostDimensions = 32;
constexpr size_t kLargestArray = size_t{1} << 46;
constexpr double kFloatOverflow = 0x1.ffffffp127;  // the least value that rounds to infinity

template <class T>
const Byte* keep(T value, Inputs& inputs) {
  Byte* kept = inputs.scratch(sizeof value);
  std::memcpy(kept, &value, sizeof value);
  return kept;
}

template <class T>
const Byte* keep_if_fits(long long value, Inputs& inputs) {
  return std::in_range<T>(value) ? keep(static_cast<T>(value), inputs) : nullptr;
}

// Null if a finite value would overflow.
const Byte* to_floats(std::span<const double> values, Inputs& inputs) {
  auto* narrowed = reinterpret_cast<float*>(inputs.scratch(values.size() * sizeof(float)));
  for (size_t i = 0; i < values.size(); ++i) {
    if (std::abs(values[i]) >= kFloatOverflow && std::isfinite(values[i])) return nullptr;
    narrowed[i] = static_cast<float>(values[i]);
  }
  return reinterpret_cast<const Byte*>(narrowed);
}

}  // namespace

LeafFormat::LeafFormat(py::handle description)
    : description_(py::reinterpret_borrow<py::object>(description)),
      name_(description.attr("name").cast<std::string>()),
      dtype_(description.attr("dtype")),
      shape_(description.attr("shape").cast<std::vector<npy_intp>>()),
      casts_(description.attr("casts").cast<bool>()) {
  if (!PyArray_DescrCheck(dtype_.ptr()) || PyDataType_REFCHK(descr()) ||
      shape_.size() + 2 > kMostDimensions) {
    fail(Fault::kValue, name_, ": expected a fixed-size dtype and at most ", kMostDimensions - 2,
         " dimensions");
  }
  type_ = PyArray_ISNBO(descr()->byteorder) ? descr()->type_num : NPY_NOTYPE;
  std::tie(field_.frames, field_.options, field_.low, field_.high) =
      description.attr("coding").cast<std::tuple<uint32_t, uint32_t, double, double>>();
  is_flag_ = type_ == NPY_BOOL && shape_.empty();
  stored_as_ = field_.has(Field::kQuantized) ? nullptr : descr();
  auto bytes = static_cast<double>(field_.has(Field::kQuantized) ? 1 : PyDataType_ELSIZE(descr()));
  for (const npy_intp length : shape_) bytes *= static_cast<double>(length);
  field_.bytes = bytes >= 0 && bytes <= kLargestStep ? static_cast<uint32_t>(bytes) : UINT32_MAX;
  if (!field_.is_valid() || (field_.has(Field::kQuantized) && type_ != NPY_FLOAT)) {
    fail(Fault::kValue, name_, ": a step may have at most 1 GiB, and a stack at most ", kLargestStack,
         " frames");
  }
}

[[gnu::flatten]] const Byte* LeafFormat::take_otherwise(const char* operation, PyObject* value, npy_intp rows,
                                                        Inputs& inputs) const {
  const Byte* taken = nullptr;
  if (PyArray_CheckExact(value)) {
    taken = take_array(operation, value, rows, inputs);
  } else if (rows == kOneValue && shape_.empty() && !field_.has(Field::kQuantized)) {
    taken = take_scalar(value, inputs);
  }
  return taken != nullptr ? taken : take_converted(operation, value, rows, inputs);
}

const Byte* LeafFormat::take_converted(const char* operation, PyObject* value, npy_intp rows,
                                       Inputs& inputs) const {
  const py::object converted = description_.attr("convert")(operation, py::handle(value),
                                                            rows == kOneValue ? py::none() : py::cast(rows));
  const Byte* taken =
      PyArray_CheckExact(converted.ptr()) ? take_array(operation, converted.ptr(), rows, inputs) : nullptr;
  if (taken == nullptr)
    throw py::type_error(concat(operation, ": ", name_, " changed while it was being read"));
  return taken;
}

const Byte* LeafFormat::take_array(const char* operation, PyObject* value, npy_intp rows,
                                   Inputs& inputs) const {
  PyArrayObject* array = as_array(value);
  if (!is_whole(array, rows)) return nullptr;
  if (!field_.has(Field::kQuantized) &&
      (PyArray_DESCR(array) == descr() || PyArray_EquivTypes(PyArray_DESCR(array), descr()) != 0)) {
    inputs.hold(value);
    return data_of(value);
  }
  return take_cast(operation, value, inputs);
}

const Byte* LeafFormat::take_cast(const char* operation, PyObject* value, Inputs& inputs) const {
  PyArrayObject* array = as_array(value);
  if (type_ != NPY_FLOAT || !casts_ || !PyArray_ISBEHAVED_RO(array)) return nullptr;
  const auto count = static_cast<size_t>(PyArray_SIZE(array));
  const bool is_double = PyArray_TYPE(array) == NPY_DOUBLE;
  if (!field_.has(Field::kQuantized))
    return is_double ? to_floats({data_of<double>(value), count}, inputs) : nullptr;
  if (!is_double && PyArray_TYPE(array) != NPY_FLOAT) return nullptr;
  Byte* levels = inputs.scratch(count);
  const bool inside = is_double
                          ? quantize(field_, std::span<const double>(data_of<double>(value), count), levels)
                          : quantize(field_, std::span<const float>(data_of<float>(value), count), levels);
  if (!inside) {
    const py::handle values(value);
    fail(Fault::kValue, operation, ": ", name_, " must lie between ", field_.low, " and ", field_.high,
         " to be stored as uint8, got values from ", py::str(values.attr("min")()).cast<std::string>(),
         " to ", py::str(values.attr("max")()).cast<std::string>());
  }
  return levels;
}

const Byte* LeafFormat::take_scalar(PyObject* value, Inputs& inputs) const {
  if (PyFloat_Check(value)) {
    const double number = PyFloat_AS_DOUBLE(value);
    if (type_ == NPY_DOUBLE) return keep(number, inputs);
    return type_ == NPY_FLOAT && casts_ ? to_floats({&number, 1}, inputs) : nullptr;
  }
  if (Py_TYPE(value) == descr()->typeobj && PyTypeNum_ISNUMBER(type_)) {
    Byte* kept = inputs.scratch(field_.bytes);
    PyArray_ScalarAsCtype(value, kept);
    return kept;
  }
  long long number = 0;
  if (PyLong_CheckExact(value)) {
    int overflow = 0;
    number = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (overflow != 0) return nullptr;
  } else if (PyArray_IsScalar(value, Long)) {
    number = PyArrayScalar_VAL(value, Long);
  } else {
    return nullptr;
  }
  if (type_ == NPY_INT64) return keep<int64_t>(number, inputs);
  if (!casts_) return nullptr;
  if (type_ == NPY_FLOAT) return keep(static_cast<float>(number), inputs);
  if (type_ == NPY_INT32) return keep_if_fits<int32_t>(number, inputs);
  return type_ == NPY_UINT8 ? keep_if_fits<uint8_t>(number, inputs) : nullptr;
}

py::object LeafFormat::create(std::span<const npy_intp> outer, Byte* data) const {
  npy_intp shape[kMostDimensions];
  std::ranges::copy(shape_, std::ranges::copy(outer, shape).out);
  Py_INCREF(dtype_.ptr());
  return own(PyArray_NewFromDescr(&PyArray_Type, descr(), narrow<int>(outer.size() + shape_.size()), shape,
                                  nullptr, data, data != nullptr ? NPY_ARRAY_CARRAY : 0, nullptr));
}

py::object LeafFormat::new_array(std::span<const npy_intp> outer) const {
  size_t bytes = field_.sampled_bytes();
  for (const npy_intp length : outer) {
    if (__builtin_mul_overflow(bytes, static_cast<size_t>(length), &bytes) || bytes > kLargestArray) {
      fail(Fault::kMemory, name_, ": the result would be too large");
    }
  }
  return bytes < Block::kLeastPooledBytes ? create(outer, nullptr) : wrap(Block(bytes), outer);
}

py::object LeafFormat::wrap(Block block, std::span<const npy_intp> outer) const {
  py::object array = create(outer, block.data());
  auto owned = std::make_unique<Block>(std::move(block));
  py::object owner = own(PyCapsule_New(owned.get(), nullptr, [](PyObject* capsule) {
    delete static_cast<Block*>(PyCapsule_GetPointer(capsule, nullptr));
  }));
  std::ignore = owned.release();
  if (PyArray_SetBaseObject(as_array(array), owner.release().ptr()) < 0) throw py::error_already_set();
  return array;
}

void LeafFormat::check_output(py::handle array, std::span<const npy_intp> outer) const {
  if (!PyArray_Check(array.ptr())) {
    throw py::type_error(
        concat("sample: out's ", name_, " must be a numpy array, got ", Py_TYPE(array.ptr())->tp_name));
  }
  const auto text = [](const py::handle& object) { return py::str(object).cast<std::string>(); };
  if (!has_shape(as_array(array), outer) ||
      PyArray_EquivTypes(PyArray_DESCR(as_array(array)), descr()) == 0) {
    std::vector<npy_intp> shape(outer.begin(), outer.end());
    shape.insert(shape.end(), shape_.begin(), shape_.end());
    fail(Fault::kValue, "sample: out's ", name_, " must be ", text(dtype_), " of shape ",
         text(py::tuple(py::cast(shape))), ", got ", text(array.attr("dtype")), " of shape ",
         text(array.attr("shape")));
  }
  if (!PyArray_IS_C_CONTIGUOUS(as_array(array)) || !PyArray_ISWRITEABLE(as_array(array))) {
    fail(Fault::kValue, "sample: out's ", name_, " must be C-contiguous and writable");
  }
}

}  // namespace replaycore
