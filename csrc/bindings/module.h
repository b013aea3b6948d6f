// The parts of the module, each defined in the file of its name.
#pragma once

#include "bindings/python.h"

namespace replaycore {

void bind_errors();
void bind_engine(py::module_& module);
void bind_samples(py::module_& module);
void bind_output_format(py::module_& module);
void bind_buffer(py::module_& module);
void bind_row_reader(py::module_& module);
void bind_item_reader(py::module_& module);
void bind_view_reader(py::module_& module);
void bind_inspection(py::module_& module);
void bind_editing(py::module_& module);
void bind_packing(py::module_& module);
void bind_mixer(py::module_& module);
void bind_trajectory_column(py::module_& module);
void bind_history_column(py::module_& module);
void bind_writer(py::module_& module);
void bind_reader(py::module_& module);
void bind_saving(py::module_& module);
void bind_loading(py::module_& module);
void bind_c_api(py::module_& module);

}  // namespace replaycore
