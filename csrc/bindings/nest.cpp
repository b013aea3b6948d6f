#include "bindings/nest.h"

namespace replaycore {

Nest::Nest(py::handle numbered) : type_(py::type::of(numbered)) {
  if (numbered.is_none()) {
    kind_ = Kind::kNone;
  } else if (py::isinstance<py::dict>(numbered)) {
    kind_ = Kind::kDict;
    blank_ = py::dict();
    for (const auto& [label, child] : py::reinterpret_borrow<py::dict>(numbered)) {
      labels_.push_back(py::reinterpret_borrow<py::object>(label));
      blank_[label] = py::none();
      children_.emplace_back(child);
    }
  } else if (py::isinstance<py::tuple>(numbered) || py::isinstance<py::list>(numbered)) {
    kind_ = py::isinstance<py::list>(numbered) ? Kind::kList : Kind::kTuple;
    if (py::hasattr(numbered, "_fields")) field_names_ = numbered.attr("_fields");
    for (const py::handle child : numbered) children_.emplace_back(child);
  } else {
    number_ = numbered.cast<size_t>();
  }
}

bool Nest::is_like(PyObject* value) const {
  if (kind_ == Kind::kDict) return PyDict_Check(value);
  if (reinterpret_cast<PyObject*>(Py_TYPE(value)) == type_.ptr()) return true;
  if (PyTuple_CheckExact(value) || PyList_CheckExact(value)) return true;
  // Named tuples with other names would put values under the wrong ones.
  return PyTuple_Check(value) &&
         (!field_names_ || field_names_.equal(py::getattr(value, "_fields", field_names_)));
}

py::object Nest::child_of(PyObject* value, size_t position) const {
  const auto index = static_cast<Py_ssize_t>(position);
  if (PyTuple_Check(value)) {
    return py::reinterpret_borrow<py::object>(index < Py_SIZE(value) ? PyTuple_GET_ITEM(value, index)
                                                                     : nullptr);
  }
  if (kind_ != Kind::kDict)
    return index < Py_SIZE(value) ? own(PySequence_GetItem(value, index)) : py::object();
#if PY_VERSION_HEX >= 0x030d0000
  PyObject* found = nullptr;
  if (PyDict_GetItemRef(value, labels_[position].ptr(), &found) < 0) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(found);
#else
  PyObject* found = PyDict_GetItemWithError(value, labels_[position].ptr());
  if (found == nullptr && PyErr_Occurred() != nullptr) throw py::error_already_set();
  return py::reinterpret_borrow<py::object>(found);
#endif
}

py::object Nest::build(const py::object* leaves) const {
  if (kind_ == Kind::kLeaf) return leaves[number_];
  if (kind_ == Kind::kNone) return py::none();
  if (kind_ == Kind::kDict) {
    py::object dict = own(PyDict_Copy(blank_.ptr()));
    for (size_t i = 0; i < labels_.size(); ++i) {
      if (PyDict_SetItem(dict.ptr(), labels_[i].ptr(), children_[i].build(leaves).ptr()) < 0)
        throw py::error_already_set();
    }
    return dict;
  }
  py::tuple values(children_.size());
  for (size_t i = 0; i < children_.size(); ++i) {
    PyTuple_SET_ITEM(values.ptr(), static_cast<Py_ssize_t>(i), children_[i].build(leaves).release().ptr());
  }
  if (kind_ == Kind::kList) return own(PySequence_List(values.ptr()));
  return field_names_ ? make_named_tuple(type_, values) : std::move(values);
}

py::object make_named_tuple(py::handle type, py::handle values) {
  const py::object arguments = own(PyTuple_Pack(1, values.ptr()));
  return own(PyTuple_Type.tp_new(reinterpret_cast<PyTypeObject*>(type.ptr()), arguments.ptr(), nullptr));
}

}  // namespace replaycore
