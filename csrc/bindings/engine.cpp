// An engine's tables, as both ReplayBuffer and Client use them.
#include <cmath>

#include "bindings/arrays.h"
#include "bindings/calls.h"
#include "port/entropy.h"
#include "table/statistics.h"

namespace replaycore {
namespace {

SelectorOptions selector_from(py::handle selector) {
  const auto [kind, exponent] = selector.attr("_native").cast<std::pair<uint32_t, double>>();
  return {static_cast<SelectorOptions::Kind>(kind), exponent};
}

// Python has checked the settings.
TableOptions options_from(py::handle settings) {
  TableOptions options;
  options.sampler = selector_from(settings.attr("sampler"));
  options.remover = selector_from(settings.attr("remover"));
  options.max_size = settings.attr("max_size").cast<uint64_t>();
  RateLimiter& limiter = options.limiter;
  std::tie(limiter.samples_per_insert, limiter.min_size, limiter.min_diff, limiter.max_diff) =
      settings.attr("rate_limiter").attr("_native").cast<std::tuple<double, uint64_t, double, double>>();
  options.max_times_sampled = settings.attr("max_times_sampled").cast<int32_t>();
  options.allows_negative = settings.attr("allows_negative").cast<bool>();
  const py::object seed = settings.attr("seed");
  options.seed = seed.is_none() ? fresh_entropy() : seed.cast<uint64_t>();
  return options;
}

// None unless the arguments are plain vectors, which Python then makes them.
std::optional<size_t> mutate(Engine& engine, size_t index, py::handle keys, py::handle priorities,
                             py::handle deletes, py::handle timeout) {
  const std::optional<std::vector<double>> values = priorities_for(keys, priorities);
  if (!values || (!deletes.is_none() && !is_vector(deletes, NPY_UINT64))) return std::nullopt;
  const char* operation = deletes.is_none() ? "update_priorities" : "mutate_priorities";
  const double seconds = timeout_seconds(operation, timeout, HUGE_VAL);
  engine.check_writable(operation);
  Table& table = engine.table(index);
  table.check_priorities(operation, *values);
  const std::span<const uint64_t> updated = values_of<uint64_t>(keys);
  const std::span<const uint64_t> deleted =
      deletes.is_none() ? std::span<const uint64_t>() : values_of<uint64_t>(deletes);
  return call(operation, engine.arena(), seconds, 8 * (updated.size() + deleted.size()),
              [&] { return table.mutate(updated, *values, deleted); });
}

template <class Change>
auto with_lock(const char* operation, Engine& engine, py::handle timeout, const Change& change) {
  return call_released(operation, engine.arena(), timeout_seconds(operation, timeout, HUGE_VAL), [&] {
    const Lock lock(engine.arena());
    return change(lock);
  });
}

size_t intern(Engine& engine, const std::string& text, size_t max_texts, py::handle timeout,
              const std::string& operation) {
  return with_lock(operation.c_str(), engine, timeout,
                   [&](const Lock& lock) { return engine.catalog().intern(lock, text, max_texts); });
}

// Waits until one of these tables would admit an item.
void await_room(Engine& engine, const std::vector<size_t>& tables, double seconds) {
  const auto has_room = [&] {
    return std::ranges::any_of(tables,
                               [&](size_t table) { return engine.table(table).gate().can_insert(1); });
  };
  call("insert", engine.arena(), seconds, 0, [&] {
    if (has_room()) return;
    Blocked blocked = engine.table(tables.at(0)).gate().insert_obstacle(1);
    blocked.ready = has_room;
    throw blocked;
  });
}

void bind_tables(py::class_<Engine, std::shared_ptr<Engine>>& engine_class) {
  engine_class.def("mutate", mutate)
      .def("size", [](Engine& engine, size_t table) { return engine.table(table).size(); })
      .def("mass", [](Engine& engine, size_t table) { return sampling_mass(engine.table(table)); })
      .def("counts",
           [](Engine& engine, size_t table) {
             const TableState& state = engine.table(table).state();
             return std::pair(state.inserts.load(), state.samples.load());
           })
      .def("unique_samples", [](Engine& engine, size_t table) { return unique_samples(engine.table(table)); })
      .def("min_probability",
           [](Engine& engine, size_t table) { return min_probability(engine.table(table)); })
      .def("can_insert", [](Engine& engine, size_t table,
                            size_t count) { return engine.table(table).gate().can_insert(count); })
      .def("can_sample", [](Engine& engine, size_t table,
                            size_t count) { return engine.table(table).available(count) == count; })
      .def("await_samples",
           [](Engine& engine, size_t index, size_t count, double seconds) {
             const Table& table = engine.table(index);
             call_released("sample", engine.arena(), seconds, [&] {
               if (table.available(count) < count) throw table.sample_obstacle(count);
             });
           })
      .def("await_room", await_room)
      .def("next_seed",
           [](Engine& engine, size_t table) {
             return engine.table(table).state().next_random(engine.arena()).next();
           })
      .def("default_priority",
           [](Engine& engine, size_t table) { return engine.table(table).state().default_priority.load(); })
      .def("check_priority",
           [](Engine& engine, size_t table, const std::string& operation, double priority) {
             engine.table(table).check_priorities(operation.c_str(), {&priority, 1});
           })
      .def("set_default_priority",
           [](Engine& engine, size_t table, double priority) {
             engine.check_writable("default_priority");
             engine.table(table).check_priorities("default_priority", {&priority, 1});
             with_lock("default_priority", engine, py::none(), [&](const Lock& lock) {
               engine.table(table).state().set_default_priority(lock, priority);
             });
           })
      .def("clear", [](Engine& engine, size_t table, py::handle timeout) {
        engine.check_editable("clear");
        call_released("clear", engine.arena(), timeout_seconds("clear", timeout, HUGE_VAL),
                      [&] { engine.table(table).clear(); });
      });
}

}  // namespace

void bind_engine(py::module_& module) {
  py::class_<Engine, std::shared_ptr<Engine>> engine_class(module, "Engine");
  engine_class
      .def(py::init([](const py::list& tables, const std::string& description, const std::string& shared_name,
                       uint64_t max_bytes, bool hosted, bool is_of_steps, int steps_file, bool is_lent) {
             std::vector<TableOptions> options;
             for (const py::handle table : tables)
               options.emplace_back(options_from(table)).is_of_steps = is_of_steps;
             return std::make_shared<Engine>(
                 ArenaOptions{shared_name, max_bytes, hosted, steps_file, is_lent}, options, description);
           }),
           py::arg("tables"), py::arg("description"), py::arg("shared_name"), py::arg("max_bytes"),
           py::arg("hosted"), py::arg("is_of_steps") = false, py::arg("steps_file") = -1,
           py::arg("is_lent") = false)
      .def_static("attach",
                  [](int descriptor, const py::function& open_steps) {
                    return std::make_shared<Engine>(descriptor, [&](const FileIdentity& file) {
                      return open_steps(file[0], file[1]).cast<int>();
                    });
                  })
      .def("map_files",
           [](Engine& engine, const std::vector<uint64_t>& sizes, const py::function& open) {
             return engine.store().map_files(sizes, [&](size_t file) { return open(file).cast<int>(); });
           })
      .def("mapped_bytes",
           [](Engine& engine, HeapAddress address, Py_ssize_t bytes) {
             return py::memoryview::from_memory(static_cast<const void*>(engine.store().at(address)), bytes);
           })
      .def("seed_guest", [](Engine& engine, uint64_t seed) { engine.arena().seed_guest(seed); })
      .def("open_to_others", [](Engine& engine) { engine.arena().open_to_others(); })
      .def("descriptor", [](Engine& engine) { return engine.arena().descriptor(); })
      .def("table_count", &Engine::table_count)
      .def("nbytes", [](Engine& engine) { return engine.arena().committed_bytes(); })
      .def("close", [](Engine& engine) { engine.arena().close(); })
      .def("stop", &Engine::stop)
      .def("check_host", [](Engine& engine) { engine.arena().check_host(); })
      .def("forbid_writes", &Engine::forbid_writes)
      .def("texts", [](Engine& engine) { return engine.catalog().texts(); })
      .def("intern", intern, py::arg("text"), py::arg("max_texts"), py::arg("timeout"),
           py::arg("operation") = "add", py::pos_only());
  bind_tables(engine_class);
}

}  // namespace replaycore
