// The native half of a TrajectoryWriter. It handles steps and items of a structure that it has seen, and asks
// Python to describe any other.
#include <cmath>

#include "arena/host_watch.h"
#include "bindings/column_object.h"
#include "bindings/nest.h"

namespace replaycore {
namespace {

constexpr size_t kMostKnownItems = 64;
constexpr size_t kAppendsPerHostCheck = 256;

bool is_container(PyObject* value) {
  return PyDict_Check(value) || PyTuple_Check(value) || PyList_Check(value);
}

double priority_from(py::handle priority) {
  const double value = PyFloat_AsDouble(priority.ptr());
  if (value != -1 || PyErr_Occurred() == nullptr) return value;
  if (PyErr_ExceptionMatches(PyExc_OverflowError) != 0) {
    PyErr_Clear();
    fail(Fault::kValue, "create_item: priority must be finite, got an integer too large for a float");
  }
  if (PyErr_ExceptionMatches(PyExc_TypeError) == 0) throw py::error_already_set();
  PyErr_Clear();
  throw py::type_error(
      concat("create_item: priority must be a number, got ", Py_TYPE(priority.ptr())->tp_name));
}

bool partial_step_from(py::handle flag) {
  if (PyBool_Check(flag.ptr()) || PyArray_IsScalar(flag.ptr(), Bool)) return PyObject_IsTrue(flag.ptr()) != 0;
  throw py::type_error(
      concat("append: partial_step must be True or False, got ", Py_TYPE(flag.ptr())->tp_name));
}

// With the GIL the lock is only spun for, and a holder that is merely busy should not hold an item back.
void send_if_possible(TrajectoryWriter& writer) {
  if (writer.send_if_possible()) return;
  const WithoutGil released;
  writer.send_if_possible();
}

class Writer {
 public:
  Writer(std::shared_ptr<Engine> engine, size_t keep_alive)
      : history_(std::make_shared<History>(std::move(engine), keep_alive)), step_(py::none()) {}

  // False if the step has parts that are not yet columns.
  bool append(py::handle step, py::handle partial_step, py::handle timeout) {
    const SoleUse sole(*history_, "writer");
    TrajectoryWriter& writer = history_->open_writer();
    const double seconds = timeout_seconds("append", timeout, HUGE_VAL);
    const bool partial = partial_step_from(partial_step);
    host_.count(arena(), 1);
    Inputs inputs;
    if (!read_step(step_, history_->leaves, step, inputs)) return false;
    size_t bytes = 0;
    for (const auto& value : values_) bytes += writer.field(value.column).bytes;
    call("append", arena(), seconds, bytes, [&] { writer.append(values_, partial); });
    send_if_possible(writer);
    return true;
  }

  // Adds columns, unless `step` would then be refused.
  void widen(py::handle numbered, const py::list& new_leaves, py::handle step) {
    const SoleUse sole(*history_, "writer");
    Nest wider(numbered);
    std::vector<LeafFormat> leaves = history_->leaves;
    std::vector<Field> fields;
    for (const py::handle leaf : new_leaves) fields.push_back(leaves.emplace_back(leaf).field());
    Inputs inputs;
    if (!read_step(wider, leaves, step, inputs))
      throw py::type_error("append: the step changed while it was being read");
    history_->open_writer().add_columns(fields);
    history_->leaves = std::move(leaves);
    step_ = std::move(wider);
  }

  // The key, or zero if items like this have not been described.
  uint64_t create_item(size_t table, py::handle given_priority, py::handle trajectory, py::handle timeout) {
    const SoleUse sole(*history_, "writer");
    TrajectoryWriter& writer = history_->open_writer();
    const double seconds = timeout_seconds("create_item", timeout, HUGE_VAL);
    const double priority = priority_from(given_priority);
    Inputs inputs;
    const KnownItem* known = find_item(table, trajectory, inputs);
    if (known == nullptr) return 0;
    const uint64_t key = call("create_item", arena(), seconds, 0, [&] {
      return writer.create_item(table, priority, known->schema, selections_);
    });
    send_if_possible(writer);
    return key;
  }

  // Checks an item as create_item would, for a writer elsewhere to make. Returns its priority, its schema,
  // and for each column its number and its index in history; or None if items like this have not been
  // described.
  py::object plan_item(size_t table, py::handle given_priority, py::handle trajectory) {
    const SoleUse sole(*history_, "writer");
    const int64_t first_step = history_->open_writer().first_step();
    const double priority = priority_from(given_priority);
    history_->engine->table(table).check_priorities("create_item", {&priority, 1});
    Inputs inputs;
    const KnownItem* known = find_item(table, trajectory, inputs);
    if (known == nullptr) return py::none();
    py::list columns;
    for (size_t i = 0; i < selections_.size(); ++i) {
      const Selection& selection = selections_[i];
      py::list steps;
      for (size_t at = 0; at < selection.count; ++at) steps.append(selection.step(at) - first_step);
      columns.append(
          py::make_tuple(selection.column, known->columns[i].squeezed ? py::object(steps[0]) : steps));
    }
    return py::make_tuple(priority, known->schema, columns);
  }

  // Copies of what the last call stored, by column. That call must have been an append that succeeded.
  py::dict appended_values() {
    const SoleUse sole(*history_, "writer");
    TrajectoryWriter& writer = history_->open_writer();
    py::dict values;
    for (const auto& value : values_) {
      if (value.column >= history_->leaves.size() || !writer.has_newest_value(value.column)) {
        fail(Fault::kState, "the last call was not a successful append");
      }
      const py::object array = history_->leaves[value.column].new_array({});
      writer.read({value.column, 1, writer.end_step() - 1}, data_of(array));
      values[py::int_(value.column)] = array;
    }
    return values;
  }

  // `lengths` has the number of steps that each column must have, or zero for any.
  void describe_item(size_t table, uint32_t schema, py::handle numbered, const py::list& columns,
                     const std::vector<size_t>& lengths) {
    const SoleUse sole(*history_, "writer");
    KnownItem item{table, schema, Nest(numbered), {}};
    for (const py::handle object : columns) {
      const TrajectoryColumn* column = as_trajectory_column(object.ptr());
      if (column == nullptr || column->history != history_) {
        fail(Fault::kValue, "create_item: a column comes from another writer's history");
      }
      item.columns.push_back({column->range.column, lengths.at(item.columns.size()), column->squeezed});
    }
    if (known_.size() == kMostKnownItems) known_.pop_back();
    known_.insert(known_.begin(), std::move(item));
  }

  void flush(const std::string& operation, size_t most_pending, double seconds) {
    const SoleUse sole(*history_, "writer");
    TrajectoryWriter& writer = history_->open_writer();
    call(operation.c_str(), arena(), seconds, 0, [&] {
      arena().check_host();
      writer.flush(most_pending);
    });
  }

  template <class Use>
  auto with_writer(const Use& use) {
    const SoleUse sole(*history_, "writer");
    return use(history_->open_writer());
  }
  void close() {
    const SoleUse sole(*history_, "writer");
    const WithoutGil released;  // Giving back its chunks takes the lock.
    history_->close();
  }
  void let_go() { history_->let_go(); }
  uint64_t episode_steps() {
    const SoleUse sole(*history_, "writer");
    return history_->episode_steps();
  }
  py::object column(size_t number) {
    std::ignore = history_->leaves.at(number);
    return make_history_column(history_, number);
  }

 private:
  struct KnownColumn {
    size_t column;
    size_t length;
    bool squeezed;
  };
  struct KnownItem {
    size_t table;
    uint32_t schema;
    Nest nest;
    std::vector<KnownColumn> columns;
  };

  Arena& arena() { return history_->engine->arena(); }

  bool read_step(const Nest& nest, const std::vector<LeafFormat>& leaves, py::handle step, Inputs& inputs) {
    const TrajectoryWriter& writer = history_->open_writer();
    values_.clear();
    return nest.visit<Nest::Match::kPartial>(step.ptr(), [&](size_t number, PyObject* value) {
      if (is_container(value)) return false;
      if (writer.step_is_open() && number < history_->leaves.size() && writer.has_newest_value(number)) {
        fail(Fault::kValue, "append: ", leaves[number].name(), " already has a value in this partial step");
      }
      values_.push_back({number, leaves.at(number).take("append", value, LeafFormat::kOneValue, inputs)});
      return true;
    });
  }

  // Fills `selections_`, unless it returns null.
  const KnownItem* find_item(size_t table, py::handle trajectory, Inputs& inputs) {
    const auto known = std::ranges::find_if(known_, [&](const KnownItem& item) {
      return item.table == table && read_item(item, trajectory, inputs);
    });
    return known == known_.end() ? nullptr : &*known;
  }

  bool read_item(const KnownItem& item, py::handle trajectory, Inputs& inputs) {
    selections_.resize(item.columns.size());
    return item.nest.visit<Nest::Match::kExact>(trajectory.ptr(), [&](size_t number, PyObject* object) {
      const TrajectoryColumn* given = as_trajectory_column(object);
      const KnownColumn& known = item.columns.at(number);
      if (given == nullptr || given->history != history_ || given->range.column != known.column ||
          given->squeezed != known.squeezed || given->range.count == 0 ||
          (known.length != 0 && given->range.count != known.length)) {
        return false;
      }
      given->check_present("create_item", Fault::kValue);
      if (!given->listed.empty()) inputs.hold(object);
      selections_[number] = given->selection();
      return true;
    });
  }

  std::shared_ptr<History> history_;
  Nest step_;
  HostWatch host_{kAppendsPerHostCheck};
  std::vector<KnownItem> known_;
  std::vector<TrajectoryWriter::Value> values_;
  std::vector<Selection> selections_;
};

// Plain methods, since pybind11's dispatch shows in a step.
PyObject* append_directly(PyObject* self, PyObject* const* arguments, Py_ssize_t count) {
  return null_on_error([&] {
    if (count != 3) throw py::type_error("append: wrong number of arguments");
    const bool was_known = py::handle(self).cast<Writer&>().append(arguments[0], arguments[1], arguments[2]);
    return Py_NewRef(was_known ? Py_True : Py_False);
  });
}

PyObject* create_item_directly(PyObject* self, PyObject* const* arguments, Py_ssize_t count) {
  return null_on_error([&] {
    if (count != 4) throw py::type_error("create_item: wrong number of arguments");
    const auto table = py::handle(arguments[0]).cast<size_t>();
    return PyLong_FromUnsignedLongLong(
        py::handle(self).cast<Writer&>().create_item(table, arguments[1], arguments[2], arguments[3]));
  });
}

}  // namespace

void bind_writer(py::module_& module) {
  static PyMethodDef methods[] = {fast_method("append", append_directly),
                                  fast_method("create_item", create_item_directly)};
  py::class_<Writer> writer_class(module, "Writer");
  for (PyMethodDef& method : methods) add_method(writer_class, method);
  writer_class.def(py::init<std::shared_ptr<Engine>, size_t>())
      .def("widen", &Writer::widen)
      .def("plan_item", &Writer::plan_item)
      .def("appended_values", &Writer::appended_values)
      .def("pending",
           [](Writer& self) { return self.with_writer([](auto& writer) { return writer.pending(); }); })
      .def("describe_item", &Writer::describe_item)
      .def("flush", &Writer::flush)
      .def("close", &Writer::close)
      .def("column", &Writer::column)
      .def("let_go", &Writer::let_go)
      .def("episode_steps", &Writer::episode_steps)
      .def("end_episode",
           [](Writer& self, bool clear) {
             self.with_writer([&](auto& writer) { writer.end_episode(clear); });
           })
      .def("set_keep_alive", [](Writer& self, size_t column, size_t steps) {
        self.with_writer([&](auto& writer) { writer.set_keep_alive(column, steps); });
      });
}

}  // namespace replaycore
