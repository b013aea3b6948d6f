#include "bindings/row_reader.h"

#include "bindings/module.h"

namespace replaycore {
namespace {

// A plain method, since pybind11's dispatch shows in a small batch.
PyObject* sample_directly(PyObject* self, PyObject* const* arguments, Py_ssize_t count) {
  return null_on_error([&] {
    if (count != 3) throw py::type_error("sample: wrong number of arguments");
    auto& reader = py::handle(self).cast<RowReader&>();
    return reader.sample(arguments[0], arguments[1], arguments[2]).release().ptr();
  });
}

}  // namespace

py::tuple RowReader::read(const std::string& operation, py::handle tickets, size_t rows, Odds odds) {
  const py::object array = own(PyArray_FROMANY(tickets.ptr(), NPY_UINT64, 1, 1, NPY_ARRAY_IN_ARRAY));
  std::pair<size_t, size_t> progress;
  const py::object sample = gather(rows, py::none(), [&](const Destination& destination) {
    progress = call_released(operation.c_str(), buffer_->engine().arena(), 0,
                             [&] { return read_rows(destination, values_of<uint64_t>(array), rows, odds); });
  });
  return py::make_tuple(sample, progress.first, progress.second);
}

void bind_row_reader(py::module_& module) {
  static PyMethodDef sample = fast_method("sample", sample_directly);
  py::class_<RowReader, std::shared_ptr<RowReader>> reader_class(module, "RowReader");
  add_method(reader_class, sample);
  reader_class
      .def(
          "read",
          [](RowReader& reader, const std::string& operation, py::handle tickets, size_t rows, bool is_pass) {
            return reader.read(operation, tickets, rows, is_pass ? Odds::kEqual : Odds::kOfSampler);
          })
      .def("tickets", [](RowReader& reader) {
        return copied_vector<uint64_t>(NPY_UINT64, call_released("epochs", reader.buffer().engine().arena(),
                                                                 0, [&] { return reader.tickets(); }));
      });
}

}  // namespace replaycore
