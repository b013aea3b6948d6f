// Keeps one call's inputs, and any converted copies of them, alive while the GIL is released.
#pragma once

#include <forward_list>

#include "bindings/python.h"
#include "port/block.h"

namespace replaycore {

class Inputs {
 public:
  Inputs() = default;  // NOLINT(cppcoreguidelines-pro-type-member-init): the buffers are scratch
  ~Inputs() {
    for (size_t i = 0; i < held_count_; ++i) Py_DECREF(held_[i]);
  }
  Inputs(const Inputs&) = delete;
  Inputs& operator=(const Inputs&) = delete;

  void hold(PyObject* object) {
    if (held_count_ == std::size(held_)) return hold_more(object);
    held_[held_count_++] = Py_NewRef(object);
  }
  Byte* scratch(size_t bytes) {
    bytes = round_up<size_t>(bytes, 16);
    if (bytes > sizeof scratch_ - used_) return scratch_apart(bytes);
    return scratch_ + std::exchange(used_, used_ + bytes);
  }

 private:
  [[gnu::noinline]] void hold_more(PyObject* object) {
    more_held_.push_front(py::reinterpret_borrow<py::object>(object));
  }
  [[gnu::noinline]] Byte* scratch_apart(size_t bytes) { return more_scratch_.emplace_front(bytes).data(); }

  PyObject* held_[16];
  size_t held_count_ = 0;
  alignas(16) Byte scratch_[1024];
  size_t used_ = 0;
  std::forward_list<py::object> more_held_;
  std::forward_list<Block> more_scratch_;
};

}  // namespace replaycore
