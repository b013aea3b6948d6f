#include "bindings/buffer.h"

#include "bindings/sole_use.h"

namespace replaycore {
namespace {

constexpr size_t kWriteArguments = kStepArguments + 2;

constexpr const char* kOperations[] = {"add", "extend", "add_batch", "add_episode"};

// What Python passes as the stream of a `buffer.stream()`.
struct Handle final : UsedAlone, StreamHandle {
  void drop_engine() override {}
};

// A stream's number, and for a handle the use of it.
struct ChosenStream {
  [[gnu::noinline]] void choose(const char* operation, py::handle stream);

  uint64_t number = 0;
  Handle* handle = nullptr;
  std::optional<SoleUse> use;
};

void ChosenStream::choose(const char* operation, py::handle stream) {
  if (PyBool_Check(stream.ptr()) || PyIndex_Check(stream.ptr()) == 0) {
    if (py::isinstance<Handle>(stream)) {
      number = kHandleStream;
      handle = stream.cast<Handle*>();
      use.emplace(*handle, "stream");
      return;
    }
    throw py::type_error(
        concat(operation, ": stream must be an integer, got ", Py_TYPE(stream.ptr())->tp_name));
  }
  const Py_ssize_t given = PyNumber_AsSsize_t(stream.ptr(), nullptr);
  if (given == -1 && PyErr_Occurred() != nullptr) throw py::error_already_set();
  if (given < 0 || given == PY_SSIZE_T_MAX) {
    fail(Fault::kValue, operation, ": stream must be from 0 to 2**63 - 2, got ",
         py::str(stream).cast<std::string>());
  }
  number = static_cast<uint64_t>(given);
}

// Says on the Python error that is set how many of an extend's rows are in the buffer.
void note_rows_stored(size_t stored, size_t rows) {
  py::error_already_set raised;
  const py::object& error = raised.value();
  error.attr("rows_stored") = stored;
  const py::tuple arguments = error.attr("args");
  const std::string note = concat(stored, " of the ", rows, " rows were stored");
  if (stored > 0 && arguments.empty()) error.attr("args") = py::make_tuple(note);
  if (stored > 0 && arguments.size() == 1 && py::isinstance<py::str>(arguments[0]))
    error.attr("args") = py::make_tuple(py::str("{}; {}").format(arguments[0], note));
  raised.restore();
}

// add() is short enough for pybind11's dispatch to show, so it is a plain function whose self is a capsule
// that holds the Buffer.
PyObject* add_directly(PyObject* capsule, PyObject* const* arguments, Py_ssize_t count) {
  return null_on_error([&] {
    if (count != kWriteArguments) throw py::type_error("add: wrong number of arguments");
    const auto& buffer = *static_cast<std::shared_ptr<Buffer>*>(PyCapsule_GetPointer(capsule, nullptr));
    buffer->write(Buffer::Mode::kAdd, arguments);
    Py_RETURN_NONE;
  });
}

py::object make_adder(const std::shared_ptr<Buffer>& buffer) {
  static PyMethodDef method = fast_method("add", add_directly);
  const py::object capsule =
      own(PyCapsule_New(new std::shared_ptr<Buffer>(buffer), nullptr, [](PyObject* self) {
        delete static_cast<std::shared_ptr<Buffer>*>(PyCapsule_GetPointer(self, nullptr));
      }));
  return own(PyCFunction_New(&method, capsule.ptr()));
}

}  // namespace

Buffer::Buffer(std::shared_ptr<Engine> engine, py::handle schema)
    : engine_(std::move(engine)),
      table_(engine_->table(0)),
      format_(schema, engine_->store().heap().is_mapped()),
      writer_(*engine_, format_.layout()) {}

void Buffer::write(Mode mode, PyObject* const* arguments, bool dry_run) {
  const char* operation = kOperations[static_cast<size_t>(mode)];
  const bool is_run = mode == Mode::kExtend || mode == Mode::kAddEpisode;
  engine_->check_editable(operation);
  const double seconds = timeout_seconds(operation, arguments[kStepArguments + 1], usual_timeout());
  const npy_intp rows =
      mode == Mode::kAdd ? LeafFormat::kOneValue : format_.count_rows(operation, arguments[kReward]);
  Inputs inputs;
  SmallList<const Byte*> values(format_.value_count());
  Steps steps = format_.read(operation, arguments, rows, values.data(), inputs);
  ChosenStream stream;
  if (mode == Mode::kAddEpisode) {
    stream.number = kEpisodesStream;
    steps.is_episode = true;
    steps.lacks_final_obs = arguments[kStepArguments] == Py_False;
  } else if (mode != Mode::kAddBatch && arguments[kStepArguments] != first_stream_.ptr()) {
    stream.choose(operation, arguments[kStepArguments]);
  }
  const Byte* mask =
      mode == Mode::kAddBatch ? format_.read_mask(arguments[kStepArguments], rows, inputs) : nullptr;
  if (mode == Mode::kAddBatch) TransitionWriter::check_batch_rows(steps.count);
  if (steps.priority != nullptr) {
    auto* priorities = const_cast<double*>(steps.priority);  // our own copy
    for (size_t row = 0; mask != nullptr && row < steps.count; ++row) {
      if (mask[row] == 0) priorities[row] = 0;
    }
    table_.check_priorities(operation, {priorities, steps.count});
  }
  if (dry_run) return;

  size_t done = 0;
  const bool has_parts = is_run && steps.count > writer_.part_rows();
  const bool may_sleep = has_parts || engine_->arena().has_steps_file();
  const size_t bytes = may_sleep ? SIZE_MAX : steps.count * std::max(format_.layout().step_bytes, kCacheLine);
  const auto store = [&] {
    call(operation, engine_->arena(), seconds, bytes, [&] {
      if (mode == Mode::kAddBatch) return writer_.add_batch(steps, mask);
      writer_.extend(steps, stream.number, done, stream.handle);
    });
    const int depth = (mode == Mode::kAdd ? 2 : 3) + static_cast<int>(stream.handle != nullptr);
    if (writer_.take_warning()) warn_of_cuts(depth);
    rewards_.look_at(operation, steps, format_.layout().reward.bytes / sizeof(float), mask, depth);
  };
  if (!is_run) return store();
  const PyObject* result = null_on_error([&] {
    store();
    // Left to the interpreter, a signal that came during the copy would raise with no count.
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    return Py_None;
  });
  if (result != nullptr) return;
  note_rows_stored(done, steps.count);
  throw py::error_already_set();
}

void warn_of_cuts(int depth) {
  if (PyErr_WarnEx(
          PyExc_UserWarning,
          "most windows are cut short, because steps do not continue the one before: their obs is not "
          "its next_obs, bit for bit. If several environments share this buffer, give each its own "
          "stream=, or use add_batch. Each thread has its own streams, so where threads take turns at an "
          "environment give it a buffer.stream(). If a normaliser changes obs between steps, store raw "
          "observations and normalise the samples",
          depth) < 0) {
    throw py::error_already_set();
  }
}

void Buffer::end_episode(py::handle stream, py::handle timeout) {
  engine_->check_editable("end_episode");
  ChosenStream chosen;
  if (!stream.is_none()) chosen.choose("end_episode", stream);
  const auto only = stream.is_none() ? std::nullopt : std::optional(chosen.number);
  call("end_episode", engine_->arena(), timeout_seconds("end_episode", timeout, usual_timeout()), 0,
       [&] { writer_.end_episode(only, chosen.handle); });
}

void bind_buffer(py::module_& module) {
  py::class_<Handle>(module, "StreamHandle").def(py::init());
  py::class_<Buffer, std::shared_ptr<Buffer>>(module, "Buffer")
      .def(py::init<std::shared_ptr<Engine>, py::handle>())
      .def("adder", make_adder)
      .def("write",
           [](Buffer& buffer, uint8_t mode, const py::tuple& arguments, bool dry_run) {
             if (arguments.size() != kWriteArguments || mode >= std::size(kOperations))
               throw py::type_error("write: wrong number of arguments");
             buffer.write(static_cast<Buffer::Mode>(mode), PySequence_Fast_ITEMS(arguments.ptr()), dry_run);
           })
      .def("end_episode", &Buffer::end_episode);
}

}  // namespace replaycore
