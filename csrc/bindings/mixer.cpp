// The native half of a MixedInput. It plans every batch and routes every update, and calls Python for the
// sources that it cannot reach itself.
#include "bindings/module.h"
#include "bindings/row_reader.h"
#include "mix/key_tags.h"
#include "mix/mix_schedule.h"
#include "mix/routes.h"

namespace replaycore {
namespace {

// For each of a reader's columns: where it goes in the batch, if anywhere, and by which cast, if any.
using RouteNumbers = std::vector<std::pair<std::optional<size_t>, std::optional<size_t>>>;
// A source's name, its number of key tags, its reader if it is a buffer or a view with known fields, and
// that reader's routes if the core can draw from it.
using FeedDescription = std::tuple<std::string, size_t, std::shared_ptr<RowReader>, RouteNumbers>;

struct Feed {
  explicit Feed(const FeedDescription& description)
      : name(std::get<0>(description)), reader(std::get<2>(description)), is_buffer(!reader.expired()) {
    const auto& [_, tags, opened, numbers] = description;
    for (const auto& [target, cast] : numbers) {
      const LeafFormat& leaf = opened->output().leaves().at(routes.size());
      const size_t row_bytes = leaf.field().sampled_bytes() * std::max<size_t>(opened->steps(), 1);
      routes.push_back({leaf.name(), row_bytes, target, cast});
    }
  }

  std::shared_ptr<RowReader> open(const char* operation) const {
    std::shared_ptr<RowReader> opened = reader.lock();
    if (!opened) fail(Fault::kClosed, operation, ": ", name, ": the buffer is closed");
    return opened;
  }

  std::string name;
  std::weak_ptr<RowReader> reader;  // so that closing the buffer frees its memory
  bool is_buffer;
  std::vector<Route> routes;
};

// Immutable but for its schedule, which it takes over from the `previous` mixer of the same mix.
class Mixer {
 public:
  // The output's last leaf is "source". With no output, it can only update. Source `last` is drawn last, as
  // the only one that may lose something by it.
  Mixer(const Mixer* previous, std::shared_ptr<OutputFormat> output,
        const std::vector<FeedDescription>& feeds, size_t last)
      : schedule_(previous != nullptr ? previous->schedule_ : std::make_shared<MixSchedule>(feeds.size())),
        output_(std::move(output)) {
    for (const FeedDescription& feed : feeds) {
      if (feeds_.size() != last) order_.push_back(feeds_.size());
      feeds_.emplace_back(feed);
      tags_.add_source(std::get<1>(feed));
    }
    order_.push_back(last);
  }

  // `fill(source, positions, sample, arrays)` writes each source's rows. If it is None, every source that
  // has a share must have routes.
  py::object sample(py::handle batch_size, const std::vector<double>& shares, py::handle timeout,
                    py::handle out, py::handle fill) const {
    const size_t rows = batch_size_from("sample", batch_size);
    const std::optional<double> seconds =
        timeout.is_none() ? std::nullopt : std::optional(timeout_seconds("sample", timeout, 0));
    SmallList<std::shared_ptr<RowReader>, 4> readers(feeds_.size());
    for (size_t i = 0; i < feeds_.size(); ++i) {
      if (shares.at(i) > 0 && fill.is_none()) readers[i] = feeds_[i].open("sample");
    }
    SmallList<py::object> arrays(output_->leaves().size());
    SmallList<Byte*> columns(output_->leaves().size());
    const auto outer = static_cast<npy_intp>(rows);
    output_->prepare(out, {&outer, 1}, arrays.span());
    std::ranges::transform(arrays.span(), columns.data(), data_of<Byte>);
    const InfoArrays info(rows);
    const MixedBatch batch{columns.span(), info.columns(), rows};
    // Built first, so that nothing can fail once items have been taken.
    py::object sample = info.sample_with(output_->nest().build(arrays.data()));

    const MixSchedule::Plan plan = schedule_->plan(rows, shares);
    const Placement& placement = *plan.placement;
    try {
      if (fill.is_none()) draw(readers.span(), placement, batch, seconds);
      for (size_t i = 0; i < feeds_.size() && !fill.is_none(); ++i) {
        fill(i, copied_vector<npy_intp>(NPY_INTP, placement.positions(i)), sample,
             std::vector(arrays.span().begin(), arrays.span().end() - 1));
      }
    } catch (...) {
      schedule_->cancel(plan);
      throw;
    }
    tags_.tag(batch.info.key, placement.sources());
    std::copy_n(placement.sources().data(), rows, data_of<int64_t>(arrays.span().back()));
    for (const std::shared_ptr<RowReader>& reader : readers.span()) {
      if (reader) reader->warn();
    }
    return sample;
  }

  // Checks every source's part before it applies any, and in a trial applies none. `others` has Python's
  // object for each source. None unless the arguments are plain vectors, which Python then makes them.
  std::optional<size_t> update(py::handle key_array, py::handle priority_array, py::handle timeout,
                               const py::list& others, bool is_trial) const {
    constexpr const char* kOperation = "update_priorities";
    const std::optional<std::vector<double>> priorities = priorities_for(key_array, priority_array);
    if (!priorities) return std::nullopt;
    const double seconds = timeout_seconds(kOperation, timeout, HUGE_VAL);
    const double deadline = std::isinf(seconds) ? seconds : now_seconds() + seconds;
    // A copy, so that what was checked is what is used.
    const std::span<const uint64_t> keys = values_of<uint64_t>(key_array);
    const SortedUpdates updates = tags_.sort(std::vector(keys.begin(), keys.end()), *priorities);
    const auto call_python = [&](size_t source, const char* method, auto... more) {
      return others[source].attr(method)(copied_vector<uint64_t>(NPY_UINT64, updates.keys(source)),
                                         copied_vector<double>(NPY_DOUBLE, updates.priorities(source)),
                                         more...);
    };
    SmallList<std::shared_ptr<RowReader>, 4> readers(feeds_.size());
    for (size_t i = 0; i < feeds_.size(); ++i) {
      if (updates.keys(i).empty()) continue;
      if (feeds_[i].is_buffer) {
        readers[i] = feeds_[i].open(kOperation);
        readers[i]->buffer().engine().check_writable(kOperation);
        const double highest = std::ranges::max(updates.priorities(i));
        readers[i]->buffer().table().check_priorities(kOperation, {&highest, 1});
      } else {
        call_python(i, "check_update");
      }
    }
    size_t applied = 0;
    for (size_t i = 0; i < feeds_.size() && !is_trial; ++i) {
      if (updates.keys(i).empty()) continue;
      const double left = std::isinf(deadline) ? deadline : std::max(deadline - now_seconds(), 0.0);
      if (readers[i]) {
        applied +=
            call(kOperation, readers[i]->buffer().engine().arena(), left, updates.keys(i).size_bytes(),
                 [&] { return readers[i]->buffer().table().mutate(updates.keys(i), updates.priorities(i)); });
      } else {
        applied +=
            call_python(i, "update", timeout.is_none() ? std::nullopt : std::optional(left)).cast<size_t>();
      }
    }
    return applied;
  }

 private:
  // Waits until every buffer can supply its rows, and only then takes any.
  void draw(std::span<const std::shared_ptr<RowReader>> readers, const Placement& placement,
            const MixedBatch& batch, std::optional<double> seconds) const {
    WithoutGil released;
    Patience patience{0, [&] { released.check_signals(); }};
    const auto for_each_buffer = [&](const auto& attempt) {
      for (const size_t source : order_) {
        const std::span<const uint32_t> positions = placement.positions(source);
        if (positions.empty()) continue;
        Buffer& buffer = readers[source]->buffer();
        patience.seconds = seconds.value_or(buffer.usual_timeout());
        try {
          buffer.engine().arena().check_open();
          buffer.engine().arena().patiently(patience,
                                            [&] { attempt(feeds_[source], *readers[source], positions); });
        } catch (const Error& error) {
          throw error.prefixed("sample: ", feeds_[source].name, ": ");
        }
      }
    };
    for_each_buffer([](const Feed& /*feed*/, RowReader& reader, std::span<const uint32_t> positions) {
      reader.check_available(positions.size());
    });
    for_each_buffer([&](const Feed& feed, RowReader& reader, std::span<const uint32_t> positions) {
      draw_routed([&](const Destination& to) { reader.draw(to, positions.size()); }, feed.routes, positions,
                  batch);
    });
  }

  std::shared_ptr<MixSchedule> schedule_;
  std::shared_ptr<OutputFormat> output_;
  std::vector<Feed> feeds_;
  std::vector<size_t> order_;
  KeyTags tags_;
};

// A plain method, since pybind11's dispatch shows in a small batch.
PyObject* sample_mix_directly(PyObject* self, PyObject* const* arguments, Py_ssize_t count) {
  return null_on_error([&] {
    if (count != 5) throw py::type_error("sample: wrong number of arguments");
    const auto shares = py::handle(arguments[1]).cast<std::vector<double>>();
    return py::handle(self)
        .cast<const Mixer&>()
        .sample(arguments[0], shares, arguments[2], arguments[3], arguments[4])
        .release()
        .ptr();
  });
}

}  // namespace

void bind_mixer(py::module_& module) {
  py::list casts;
  for (const Cast& cast : mix_casts()) casts.append(py::make_tuple(cast.from, cast.to));
  module.attr("MIXER_CASTS") = casts;
  static PyMethodDef sample = fast_method("sample", sample_mix_directly);
  py::class_<Mixer> mixer_class(module, "Mixer");
  add_method(mixer_class, sample);
  mixer_class
      .def(py::init<const Mixer*, std::shared_ptr<OutputFormat>, const std::vector<FeedDescription>&,
                    size_t>())
      .def("update", &Mixer::update);
}

}  // namespace replaycore
