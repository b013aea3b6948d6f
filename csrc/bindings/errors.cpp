// Turns what the core throws into Python's exceptions.
#include "bindings/module.h"

namespace replaycore {
namespace {

py::object exception_for(Fault fault) {
  const auto builtin = [](PyObject* type) { return py::reinterpret_borrow<py::object>(type); };
  switch (fault) {
    case Fault::kValue:
    case Fault::kCorrupt:
      return builtin(PyExc_ValueError);
    case Fault::kIndex:
      return builtin(PyExc_IndexError);
    case Fault::kMemory:
      return builtin(PyExc_MemoryError);
    case Fault::kTooLarge:
      return py::module_::import("replaycore._base.too_large").attr("TooLargeError");
    case Fault::kDeadline:
      return py::module_::import("replaycore.errors").attr("DeadlineExceededError");
    case Fault::kClosed:
      return py::module_::import("replaycore.errors").attr("ReverbError");
    default:
      return builtin(PyExc_RuntimeError);
  }
}

void set_python_error(const Error& error) {
  if (error.fault() == Fault::kSystem)
    return py::set_error(PyExc_OSError, py::make_tuple(error.number(), error.what()));
  const py::object type = exception_for(error.fault());
  if (error.fault() != Fault::kDeadline) return py::set_error(type, error.what());
  const py::object exception = type(error.what());
  exception.attr("waiting_for") = error.waiting_for();
  py::set_error(type, exception);
}

void translate(std::exception_ptr thrown) {
  try {
    std::rethrow_exception(std::move(thrown));
  } catch (const Error& error) {
    set_python_error(error);
  } catch (const Blocked& blocked) {
    set_python_error(Error::deadline("gave up", blocked.waiting_for));
  }
}

}  // namespace

void bind_errors() { py::register_local_exception_translator(translate); }

}  // namespace replaycore
