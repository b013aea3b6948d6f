// Editing in place, for a buffer and its views.
#include "bindings/buffer.h"
#include "bindings/module.h"
#include "views/editor.h"

namespace replaycore {
namespace {

// A leaf's number in the schema, its offsets, and its values, which Python has checked and converted.
using EditDescription = std::tuple<size_t, std::vector<int64_t>, py::object>;

size_t update(Buffer& buffer, py::handle keys, const std::vector<EditDescription>& described, uint8_t reach,
              py::handle timeout) {
  buffer.engine().check_editable("update");
  const double seconds = timeout_seconds("update", timeout, HUGE_VAL);
  if (!is_vector(keys, NPY_UINT64)) throw py::type_error("update: keys must be a vector of uint64");
  const std::span<const uint64_t> list = values_of<uint64_t>(keys);
  const TransitionLayout& layout = buffer.format().layout();
  std::vector<Edit> edits;
  for (const auto& [number, offsets, values] : described) {
    const Field& field = number < layout.fields.size() ? layout.fields[number] : layout.reward;
    if (!field.has(Field::kMutable) || !PyArray_Check(values.ptr()) ||
        !PyArray_IS_C_CONTIGUOUS(as_array(values)) ||
        std::cmp_not_equal(PyArray_NBYTES(as_array(values)), list.size() * offsets.size() * field.bytes))
      fail(Fault::kValue, "update: a value changed while it was being read");
    edits.push_back({&field, data_of(values), offsets});
  }
  Editor editor(buffer.engine(), layout, edits, static_cast<EditReach>(reach));
  return call_released("update", buffer.engine().arena(), seconds, [&] { return editor.apply(list); });
}

}  // namespace

void bind_editing(py::module_& module) { module.def("update", update); }

}  // namespace replaycore
