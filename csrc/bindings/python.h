// What every binding needs: Python, numpy and the engine.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#define NPY_TARGET_VERSION NPY_1_23_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL replaycore_numpy_api
#ifndef REPLAYCORE_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>
#include <numpy/arrayscalars.h>

#include "engine/engine.h"

namespace replaycore {

namespace py = pybind11;

inline py::object own(PyObject* created) {
  if (created == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(created);
}

// For functions that Python calls without pybind11: returns body(), or null with what it threw as the error.
template <class Body>
auto null_on_error(const Body& body) -> decltype(body()) {
  try {
    return body();
  } catch (py::error_already_set& error) {
    error.restore();
#ifdef __GLIBCXX__
  } catch (abi::__forced_unwind&) {
    throw;  // Python is ending a daemon thread.
#endif
  } catch (...) {
    py::detail::try_translate_exceptions();
  }
  return nullptr;
}

// Describes such a function of positional arguments. The result must outlive what Python makes of it.
inline PyMethodDef fast_method(const char* name,
                               PyObject* (*function)(PyObject*, PyObject* const*, Py_ssize_t)) {
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function)), METH_FASTCALL,
          nullptr};
}

inline void add_method(py::handle to_class, PyMethodDef& method) {
  to_class.attr(method.ml_name) =
      own(PyDescr_NewMethod(reinterpret_cast<PyTypeObject*>(to_class.ptr()), &method));
}

}  // namespace replaycore
