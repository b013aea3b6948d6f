// Fills a new engine from the bytes that Python read from a checkpoint's files.
#include "bindings/buffer.h"
#include "bindings/counters.h"
#include "engine/restorer.h"
#include "transitions/loaded_episodes.h"

namespace replaycore {
namespace {

template <class T>
std::span<const T> rows_in(const py::buffer_info& bytes) {
  const auto size = replaycore::narrow<size_t>(bytes.size * bytes.itemsize);
  require_sound(size % sizeof(T) == 0, "an index of impossible size");
  if (size == 0) return {};
  if (reinterpret_cast<uintptr_t>(bytes.ptr) % alignof(T) != 0)
    fail(Fault::kValue, "the index is misaligned");
  return {static_cast<const T*>(bytes.ptr), size / sizeof(T)};
}

std::vector<ChunkEntry> chunks_from(const py::buffer& index) {
  const py::buffer_info bytes = index.request();
  const std::span<const ChunkEntry> rows = rows_in<ChunkEntry>(bytes);
  return {rows.begin(), rows.end()};
}

using Places = std::vector<std::pair<uint32_t, uint32_t>>;  // offsets and sizes

RecordSplit split_from(const Places& places) {
  RecordSplit split;
  for (const auto& [offset, bytes] : places) split.fields.push_back({.offset = offset, .bytes = bytes});
  return split;
}

bool is_among(const Places& places, const Field& field) {
  return std::ranges::find(places, std::pair(field.offset, field.bytes)) != places.end();
}

std::optional<Restorer::WindowShape> windows_of(Buffer* buffer, const Places& places) {
  if (buffer == nullptr) return std::nullopt;
  const TransitionLayout& layout = buffer->format().layout();
  if (!buffer->engine().store().heap().is_mapped())
    return Restorer::WindowShape{layout.stride, layout.windows.length};
  require_sound(
      places.size() == layout.split.size() &&
          std::ranges::all_of(layout.split, [&](const Field& field) { return is_among(places, field); }),
      "mutable values in impossible places");
  return Restorer::WindowShape{narrow<uint32_t>(layout.stride + split_from(places).mutable_bytes()),
                               layout.windows.length};
}

// `rows` has the episodes and the streams, unless the checkpoint is of version 1.
void load_streams(Buffer& buffer, const std::vector<std::pair<uint64_t, std::string>>& runs,
                  const std::optional<std::pair<py::buffer, py::buffer>>& rows, const Places& saved_mutable,
                  bool had_other_writers) {
  std::vector<SavedStream> streams;
  streams.reserve(runs.size());
  for (const auto& [number, run] : runs) {
    require_sound(!run.empty(), "a damaged open run");
    streams.push_back({number, {}, run});
  }
  std::optional<SavedEpisodes> saved;
  py::buffer_info episodes, lineages;
  if (rows) {
    episodes = rows->first.request();
    lineages = rows->second.request();
    saved = {rows_in<EpisodeEntry>(episodes), rows_in<StreamEntry>(lineages), buffer.format().layout().split};
    std::erase_if(saved->newly_mutable, [&](const Field& field) { return is_among(saved_mutable, field); });
  }
  const WithoutGil released;
  restore_streams(buffer.engine(), buffer.format().layout(), buffer.writer(), std::move(streams), saved,
                  had_other_writers);
}

struct Loading {
  Loading(std::shared_ptr<Engine> target, Buffer* buffer, const py::buffer& chunks,
          const Places& mutable_places)
      : engine(std::move(target)),
        restorer(*engine, chunks_from(chunks), windows_of(buffer, mutable_places),
                 split_from(mutable_places)) {}

  void load_pieces(const std::vector<size_t>& numbers, const std::vector<size_t>& offsets,
                   const py::buffer& segment) {
    const py::buffer_info bytes = segment.request();
    const std::span<const Byte> contents(static_cast<const Byte*>(bytes.ptr),
                                         static_cast<size_t>(bytes.size * bytes.itemsize));
    const WithoutGil released;
    for (size_t i = 0; i < numbers.size(); ++i) restorer.load_piece(numbers[i], contents, offsets.at(i));
  }

  void map_pieces(const std::vector<size_t>& numbers, const std::vector<size_t>& offsets, HeapAddress file,
                  uint64_t file_bytes) {
    for (size_t i = 0; i < numbers.size(); ++i)
      restorer.map_piece(numbers[i], file, file_bytes, offsets.at(i));
  }

  void load_table(size_t table, const CounterValues& values, const py::buffer& items) {
    const py::buffer_info bytes = items.request();
    const std::span<const ItemEntry> entries = rows_in<ItemEntry>(bytes);
    const WithoutGil released;
    restorer.load_table(table, counters_from(values), entries);
  }

  std::shared_ptr<Engine> engine;
  Restorer restorer;
};

}  // namespace

void bind_loading(py::module_& module) {
  py::class_<Loading>(module, "Loading")
      .def(py::init<std::shared_ptr<Engine>, Buffer*, const py::buffer&, const Places&>())
      .def("reserve_table",
           [](Loading& loading, size_t table, size_t extent, size_t items, std::optional<size_t> episodes) {
             loading.restorer.reserve_table(table, extent, items, episodes);
           })
      .def("load_pieces", &Loading::load_pieces)
      .def("map_pieces", &Loading::map_pieces)
      .def("load_table", &Loading::load_table)
      .def("finish", [](Loading& loading) { loading.restorer.finish(); });
  module.def("load_streams", load_streams);
}

}  // namespace replaycore
