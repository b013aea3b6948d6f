#define REPLAYCORE_IMPORTS_NUMPY
#include "bindings/module.h"

#include "base/cpu.h"
#include "base/sleeping.h"
#include "bindings/calls.h"
#include "port/workers.h"
#include "storage/codecs/patch.h"
#include "storage/field.h"
#include "trajectories/writer.h"

namespace replaycore {
namespace {

void bind_limits(py::module_& module) {
  module.attr("MOST_THREADS") = kMostThreads;
  module.attr("KEY_BITS") = kKeyBits;
  module.attr("LARGEST_TABLE") = kLargestTable;
  module.attr("LARGEST_STEP") = kLargestStep;
  module.attr("LARGEST_STACK") = kLargestStack;
  module.attr("LARGEST_BATCH") = kLargestBatch;
  module.attr("MOST_PENDING_ITEMS") = kMostPendingItems;
  module.attr("LEAST_PATCHED_FRAME") = kLeastPatchedFrame;
  module.attr("FIELD_COMPRESSED") = uint32_t{Field::kCompressed};
  module.attr("FIELD_SMALL") = uint32_t{Field::kSmall};
  module.attr("FIELD_PIXEL_SHIFT") = Field::kPixelShift;
  module.attr("FIELD_ROW_SHIFT") = Field::kRowShift;
  module.attr("FIELD_STACKED_LAST") = uint32_t{Field::kStackedLast};
  module.attr("FIELD_MUTABLE") = uint32_t{Field::kMutable};
  module.attr("FIELD_QUANTIZED") = uint32_t{Field::kQuantized};
}

}  // namespace

}  // namespace replaycore

PYBIND11_MODULE(_core, module, pybind11::mod_gil_not_used()) {
  using namespace replaycore;
  if (PyArray_ImportNumPyAPI() < 0) throw py::error_already_set();
  may_sleep = [] { return !holds_gil(); };
  bind_errors();
  module.attr("uses_avx2") = use_avx2();
  module.def("allow_threads", allow_threads);
  bind_limits(module);
  bind_engine(module);
  bind_samples(module);
  bind_output_format(module);
  bind_buffer(module);
  bind_row_reader(module);
  bind_item_reader(module);
  bind_view_reader(module);
  bind_inspection(module);
  bind_editing(module);
  bind_packing(module);
  bind_mixer(module);
  bind_trajectory_column(module);
  bind_history_column(module);
  bind_writer(module);
  bind_reader(module);
  bind_saving(module);
  bind_loading(module);
  bind_c_api(module);
}
