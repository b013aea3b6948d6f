// The shape of a nest of dicts, tuples, lists and named tuples, for taking values apart and putting them
// together without Python code. Immutable. It never explains a mismatch: Python does that, off the hot path.
#pragma once

#include "bindings/python.h"

namespace replaycore {

class Nest {
 public:
  // `numbered` is a nest whose leaves are their own numbers. None stands for a part with no leaves.
  explicit Nest(py::handle numbered);

  enum class Match : uint8_t {
    kLoose,    // tuples and lists stand for each other
    kExact,    // every container is of the same type
    kPartial,  // as kLoose, but any part may be missing or None
  };

  // Calls visit(number, leaf) for each leaf, and stops with false at the first mismatch.
  template <Match kMatch, class Visit>
  bool visit(PyObject* value, const Visit& visit_leaf) const {
    if (kMatch == Match::kPartial && value == Py_None) return true;
    if (kind_ == Kind::kLeaf) return visit_leaf(number_, value);
    if (kind_ == Kind::kNone) return value == Py_None;
    if (kMatch == Match::kExact && reinterpret_cast<PyObject*>(Py_TYPE(value)) != type_.ptr()) return false;
    if (!is_like(value)) return false;
    const auto size = static_cast<size_t>(kind_ == Kind::kDict ? PyDict_GET_SIZE(value) : Py_SIZE(value));
    if (size > children_.size() || (kMatch != Match::kPartial && size != children_.size())) return false;
    size_t found = 0;
    for (size_t i = 0; i < children_.size() && found < size; ++i) {
      const py::object child = child_of(value, i);
      if (!child) continue;
      ++found;
      if (!children_[i].visit<kMatch>(child.ptr(), visit_leaf)) return false;
    }
    return found == size;
  }

  bool is_leaf() const { return kind_ == Kind::kLeaf; }
  bool is_none() const { return kind_ == Kind::kNone; }
  // For a leaf.
  size_t number() const { return number_; }

  py::object build(const py::object* leaves) const;

 private:
  enum class Kind : uint8_t { kLeaf, kNone, kDict, kList, kTuple };

  bool is_like(PyObject* value) const;
  // Null if there is none.
  py::object child_of(PyObject* value, size_t position) const;

  Kind kind_ = Kind::kLeaf;
  size_t number_ = 0;
  py::object type_;
  py::object field_names_;          // of a named tuple
  std::vector<py::object> labels_;  // of a dict's children
  py::object blank_;                // a dict of those: a copy is quicker to fill than a new one, which grows
  std::vector<Nest> children_;
};

// An instance of a named tuple class.
py::object make_named_tuple(py::handle type, py::handle values);

}  // namespace replaycore
