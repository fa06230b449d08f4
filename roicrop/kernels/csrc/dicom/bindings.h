#pragma once

#include <nanobind/nanobind.h>

namespace roicrop::dicom {

void add_functions(nanobind::module_& module);

}  // namespace roicrop::dicom
