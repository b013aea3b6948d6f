// The functions behind replaycore.h. Only open, close and raise_error need Python.
#include "bindings/buffer.h"
#include "replaycore.h"
#include "storage/codecs/quantize.h"

namespace replaycore {
namespace {

struct OpenWriter : rc_writer {
  std::shared_ptr<Buffer> buffer;
  // These count leaves, and spare each step a walk through the format.
  size_t obs_count;
  size_t action_count;
  size_t extras_count;
  bool has_quantized;
};

const rc_api& api();

OpenWriter& writer_of(rc_writer* handle) { return *static_cast<OpenWriter*>(handle); }

// Of a fixed size, so that reporting a failed allocation needs none.
thread_local char last_error[1024];
thread_local size_t last_obstacle_length = 0;
thread_local bool last_was_too_large = false;
thread_local int last_system_error = 0;

int report(int status, const char* operation, const char* message, size_t obstacle_length = 0) {
  last_obstacle_length = obstacle_length;
  last_was_too_large = false;
  last_system_error = 0;
  const bool is_named = std::string_view(message).starts_with(operation);
  std::snprintf(last_error, sizeof last_error, "%s%s%s", is_named ? "" : operation, is_named ? "" : ": ",
                message);
  return status;
}

int status_for(Fault fault) {
  switch (fault) {
    case Fault::kValue:
      return RC_INVALID;
    case Fault::kDeadline:
      return RC_TIMEOUT;
    case Fault::kClosed:
      return RC_CLOSED;
    case Fault::kMemory:
    case Fault::kTooLarge:
      return RC_NO_MEMORY;
    default:
      return RC_FAILED;
  }
}

// Runs `attempt` until it is no longer Blocked, and lets no exception reach C.
template <class Attempt>
int write(const char* operation, Buffer& buffer, uint64_t stream, double timeout, const Attempt& attempt) {
  try {
    if (!(timeout >= 0)) fail(Fault::kValue, "timeout must be zero or more seconds, got ", timeout);
    if (stream >= INT64_MAX) fail(Fault::kValue, "stream must be from 0 to 2**63 - 2, got ", stream);
    buffer.engine().check_editable(operation);
    try {
      attempt();
      return RC_OK;
    } catch (const Blocked&) {  // NOLINT(bugprone-empty-catch): waited for below
    }
    std::optional<WithoutGil> released;
    if (holds_gil()) released.emplace();
    Patience patience{timeout};
    buffer.engine().arena().patiently(patience, attempt);
    return RC_OK;
  } catch (const Error& error) {
    const int status = report(status_for(error.fault()), operation, error.what(), error.waiting_for().size());
    last_was_too_large = error.fault() == Fault::kTooLarge;
    last_system_error = error.number();
    return status;
  } catch (const std::bad_alloc&) {
    return report(RC_NO_MEMORY, operation, "out of memory");
  } catch (const std::exception& error) {
    return report(RC_FAILED, operation, error.what());
  }
}

const Byte* stored_form(const LeafFormat& leaf, const Byte* value, Inputs& inputs) {
  const Field& field = leaf.field();
  if (!field.has(Field::kQuantized)) return value;
  Byte* levels = inputs.scratch(field.bytes);
  if (!quantize(field, std::span(reinterpret_cast<const float*>(value), field.bytes), levels)) {
    fail(Fault::kValue, leaf.name(), " must lie between ", field.low, " and ", field.high,
         " to be stored as uint8");
  }
  return levels;
}

[[gnu::always_inline]] inline void add_stored(Buffer& buffer, const rc_step& step, const Byte* const* values,
                                              uint64_t stream) {
  const Byte terminated = step.terminated != 0 ? 1 : 0;
  const Byte truncated = step.truncated != 0 ? 1 : 0;
  Steps steps{1, values, reinterpret_cast<const Byte*>(&step.reward), &terminated, &truncated};
  const double priority = step.priority != nullptr ? *step.priority : 0;
  if (step.priority != nullptr) {
    buffer.table().check_priorities("rc_add", {&priority, 1});
    steps.priority = &priority;
  }
  size_t done = 0;
  buffer.writer().extend(steps, stream, done);
}

[[gnu::noinline]] void add_quantized(Buffer& buffer, const rc_step& step, std::span<const Byte*> values,
                                     uint64_t stream) {
  Inputs inputs;  // It holds no Python object here.
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = stored_form(buffer.format().output().leaves()[i], values[i], inputs);
  add_stored(buffer, step, values.data(), stream);
}

[[gnu::always_inline]] inline void add_once(const OpenWriter& writer, const rc_step& step, uint64_t stream) {
  Buffer& buffer = *writer.buffer;
  if (writer.extras_count == 0 && step.extras != nullptr)
    fail(Fault::kValue, "extras were given, but the buffer's signature has none");

  SmallList<const Byte*> values(2 * writer.obs_count + writer.action_count + writer.extras_count);
  size_t number = 0;
  const auto take = [&](const void* const* arrays, size_t count) {
    for (size_t i = 0; i < count; ++i, ++number) {
      if (arrays == nullptr || arrays[i] == nullptr)
        fail(Fault::kValue, "the pointer for ", buffer.format().output().leaves()[number].name(), " is NULL");
      values[number] = static_cast<const Byte*>(arrays[i]);
    }
  };
  take(step.obs, writer.obs_count);
  take(step.action, writer.action_count);
  take(step.extras, writer.extras_count);
  take(step.next_obs, writer.obs_count);
  if (writer.has_quantized) return add_quantized(buffer, step, values.span(), stream);
  add_stored(buffer, step, values.data(), stream);
}

int add(rc_writer* handle, const rc_step* step, uint64_t stream, double timeout) {
  if (step == nullptr) return report(RC_INVALID, "rc_add", "step is NULL");
  const OpenWriter& writer = writer_of(handle);
  return write("rc_add", *writer.buffer, stream, timeout, [&] { add_once(writer, *step, stream); });
}

int end_episode(rc_writer* handle, uint64_t stream, double timeout) {
  Buffer& buffer = *writer_of(handle).buffer;
  return write("rc_end_episode", buffer, stream, timeout, [&] { buffer.writer().end_episode(stream); });
}

// The caller's arrays are bare pointers, so this is the only check of their types and sizes.
void check_fields(const StepFormat& format, std::span<const rc_field> fields) {
  const std::vector<LeafFormat>& leaves = format.output().leaves();
  const size_t expected = format.layout().fields.size();
  if (fields.size() != expected) {
    std::string names;
    for (size_t i = 0; i < expected; ++i) names += (i == 0 ? "" : ", ") + leaves[i].name();
    fail(Fault::kValue, "rc_open: the buffer has ", expected, " fields (", names, "), got ", fields.size());
  }
  for (size_t i = 0; i < expected; ++i) {
    const py::object dtype = leaves[i].description().attr("dtype");
    const auto name = py::str(dtype).cast<std::string>();
    const size_t size = leaves[i].field().sampled_bytes() / dtype.attr("itemsize").cast<size_t>();
    const char* given = fields[i].dtype == nullptr ? "NULL" : fields[i].dtype;
    if (name != given || size != fields[i].size) {
      fail(Fault::kValue, "rc_open: field ", i, ", ", leaves[i].name(), ", has ", size, " of ", name,
           " in the buffer, got ", fields[i].size, " of ", given);
    }
  }
}

rc_writer* open_or_throw(int version, py::handle buffer, std::span<const rc_field> fields) {
  if (version > RC_API_VERSION) {
    throw py::import_error(concat("rc_open: this module was built for version ", version,
                                  " of the C API, but the installed replaycore has version ", RC_API_VERSION,
                                  "; upgrade replaycore"));
  }
  if (!buffer || !py::isinstance(buffer, py::module_::import("replaycore").attr("ReplayBuffer"))) {
    throw py::type_error(
        concat("rc_open: expected a ReplayBuffer, got ", buffer ? Py_TYPE(buffer.ptr())->tp_name : "NULL"));
  }
  const py::object contents = py::module_::import("replaycore._buffer").attr("contents_of")(buffer);
  const py::object known = contents.attr("known_fields")();
  if (known.is_none())
    fail(Fault::kValue, "rc_open: the buffer has no fields yet; create it with signature=");
  const auto opened = known.attr("native").cast<std::shared_ptr<Buffer>>();
  opened->engine().check_editable("rc_open");
  if (opened->format().layout().has_vector_reward())
    fail(Fault::kValue, "rc_open: the buffer's reward has several elements, and an rc_step has one");
  check_fields(opened->format(), fields);

  const auto& leaves = opened->format().output().leaves();
  const auto actions = static_cast<size_t>(std::ranges::count_if(
      leaves, [](const LeafFormat& leaf) { return leaf.name().starts_with("action"); }));
  const bool has_quantized =
      std::ranges::any_of(leaves, [](const LeafFormat& leaf) { return leaf.field().has(Field::kQuantized); });
  const TransitionLayout& layout = opened->format().layout();
  const size_t extras = layout.fields.size() - layout.obs_count - actions;
  return new OpenWriter{{&api()}, opened, layout.obs_count, actions, extras, has_quantized};
}

rc_writer* open(int version, PyObject* buffer, const rc_field* fields, size_t count) {
  return null_on_error(
      [&] { return open_or_throw(version, buffer, {fields, fields == nullptr ? 0 : count}); });
}

void raise_error(int status) {
  const py::gil_scoped_acquire gil;
  try {
    if (status == RC_NO_MEMORY && last_was_too_large) fail(Fault::kTooLarge, last_error);
    if (status == RC_FAILED && last_system_error != 0) throw Error::numbered(last_system_error, last_error);
    for (const Fault fault : {Fault::kValue, Fault::kDeadline, Fault::kClosed, Fault::kMemory}) {
      if (status_for(fault) == status) throw Error(fault, last_error, last_obstacle_length);
    }
    fail(Fault::kState, last_error);
  } catch (...) {
    py::detail::try_translate_exceptions();
  }
}

const rc_api& api() {
  static constexpr rc_api kApi{
      .version = RC_API_VERSION,
      .open = open,
      .close = [](rc_writer* handle) { delete &writer_of(handle); },
      .add = add,
      .end_episode = end_episode,
      .error = []() -> const char* { return last_error; },
      .raise_error = raise_error,
  };
  return kApi;
}

}  // namespace

void bind_c_api(py::module_& module) {
  module.attr("_C_API") = py::capsule(&api(), "replaycore._core._C_API");
}

}  // namespace replaycore
