// Gives Python a snapshot of an engine as bytes. Python decides what goes in which file.
#include <cmath>

#include "bindings/buffer.h"
#include "bindings/counters.h"
#include "engine/snapshot.h"
#include "transitions/loaded_episodes.h"

namespace replaycore {
namespace {

template <class Row>
py::bytes bytes_of(const std::vector<Row>& rows) {
  return {reinterpret_cast<const char*>(rows.data()), rows.size() * sizeof(Row)};
}

class Saving {
 public:
  Saving(std::shared_ptr<Engine> engine, Buffer* buffer, py::handle timeout) : engine_(std::move(engine)) {
    call_released("save", engine_->arena(), timeout_seconds("save", timeout, HUGE_VAL), [&] {
      const auto take = [&] {
        snapshot_.emplace(*engine_, RecordSplit{buffer != nullptr ? buffer->format().layout().split
                                                                  : std::vector<Field>()});
      };
      if (buffer == nullptr) {
        take();
      } else {
        streams_ = buffer->writer().save_streams(take);
      }
      snapshot().arrange();
    });
  }

  Snapshot& snapshot() {
    if (!snapshot_) fail(Fault::kState, "the save has finished");
    return *snapshot_;
  }
  void finish() { snapshot_.reset(); }

  py::list runs() const {
    py::list runs;
    for (const SavedStream& stream : streams_) {
      if (!stream.run.empty()) runs.append(py::make_tuple(stream.number, py::bytes(stream.run)));
    }
    return runs;
  }

  py::bytes streams() const {
    std::vector<StreamEntry> entries(engine_->table(0).options().has_episodes() ? streams_.size() : 0);
    for (size_t i = 0; i < entries.size(); ++i) entries[i] = entry_of(streams_[i]);
    return bytes_of(entries);
  }

  py::object items(size_t table, size_t first, size_t most) {
    const size_t count =
        std::min(most, snapshot().item_count(table) - std::min(first, snapshot().item_count(table)));
    py::object bytes = new_vector(NPY_UINT8, count * sizeof(ItemEntry));
    const WithoutGil released;
    snapshot().copy_items(table, first, {data_of<ItemEntry>(bytes), count});
    return bytes;
  }

  py::object piece_contents(const std::vector<size_t>& numbers) {
    py::object bytes = new_vector(NPY_UINT8, snapshot().piece_bytes(numbers));
    Byte* out = data_of(bytes);
    const WithoutGil released;
    snapshot().copy_pieces(numbers, out);
    return bytes;
  }

 private:
  std::shared_ptr<Engine> engine_;
  std::optional<Snapshot> snapshot_;
  std::vector<SavedStream> streams_;
};

}  // namespace

void bind_saving(py::module_& module) {
  py::class_<Saving>(module, "Saving")
      .def(py::init<std::shared_ptr<Engine>, Buffer*, py::handle>())
      .def("chunks", [](Saving& saving) { return bytes_of(saving.snapshot().chunks()); })
      .def("episodes", [](Saving& saving) { return bytes_of(saving.snapshot().episodes(0)); })
      .def("edit_serials", [](Saving& saving) { return bytes_of(saving.snapshot().edit_serials()); })
      .def("split",
           [](Saving& saving) {
             std::vector<std::pair<uint32_t, uint32_t>> places;
             for (const Field& field : saving.snapshot().split().fields)
               places.emplace_back(field.offset, field.bytes);
             return places;
           })
      .def("streams", &Saving::streams)
      .def("counters",
           [](Saving& saving, size_t table) { return counter_values(saving.snapshot().counters(table)); })
      .def("item_count", [](Saving& saving, size_t table) { return saving.snapshot().item_count(table); })
      .def("items", &Saving::items)
      .def("piece_contents", &Saving::piece_contents)
      .def("piece_addresses",
           [](Saving& saving, size_t count) {
             std::vector<HeapAddress> addresses(count);
             for (size_t i = 0; i < count; ++i) addresses[i] = saving.snapshot().piece_address(i);
             return bytes_of(addresses);
           })
      .def("runs", &Saving::runs)
      .def("finish", &Saving::finish);
}

}  // namespace replaycore
