// Packing a sample's pictures for another process, and unpacking them there.
#include "bindings/arrays.h"
#include "bindings/calls.h"
#include "bindings/module.h"
#include "storage/codecs/patch.h"
#include "storage/codecs/rows.h"

namespace replaycore {
namespace {

// Every array must have `rows` rows of whole pictures.
std::vector<PictureColumn> picture_columns(const std::vector<py::object>& arrays, size_t rows,
                                           size_t picture_bytes) {
  std::vector<PictureColumn> columns;
  for (const py::object& array : arrays) {
    const size_t bytes =
        PyArray_Check(array.ptr()) && PyArray_ISCARRAY(as_array(array)) ? PyArray_NBYTES(as_array(array)) : 0;
    if (bytes == 0 || rows == 0 || picture_bytes < kLeastPatchedFrame || bytes % rows != 0 ||
        bytes / rows % picture_bytes != 0)
      fail(Fault::kValue, "expected contiguous arrays with ", rows, " rows of pictures of ", picture_bytes,
           " bytes");
    columns.push_back({data_of(array), bytes / rows / picture_bytes});
  }
  return columns;
}

size_t pack(const std::vector<py::object>& arrays, size_t rows, size_t picture_bytes, py::handle out) {
  const std::vector<PictureColumn> columns = picture_columns(arrays, rows, picture_bytes);
  if (!is_vector(out, NPY_UINT8) || !PyArray_ISWRITEABLE(as_array(out)))
    throw py::type_error("expected writable bytes");
  const std::span<Byte> room(data_of(out), values_of<Byte>(out).size());
  const WithoutGil released;
  return pack_rows({columns, picture_bytes}, rows, room);
}

void unpack(const std::vector<py::object>& arrays, size_t rows, size_t picture_bytes, py::handle packed,
            py::handle places) {
  const std::vector<PictureColumn> columns = picture_columns(arrays, rows, picture_bytes);
  if (!is_vector(packed, NPY_UINT8) || !is_vector(places, NPY_INT64))
    throw py::type_error("expected bytes and places");
  const std::span<const Byte> bytes = values_of<Byte>(packed);
  const std::span<const int64_t> list = values_of<int64_t>(places);
  const WithoutGil released;
  if (std::ranges::any_of(list, [&](int64_t place) { return static_cast<size_t>(place) >= rows; }) ||
      !unpack_rows(bytes, {columns, picture_bytes}, list))
    fail(Fault::kCorrupt, "sample: a shard's rows arrived damaged");
}

}  // namespace

void bind_packing(py::module_& module) {
  module.def("pack_rows", pack);
  module.def("unpack_rows", unpack);
}

}  // namespace replaycore
