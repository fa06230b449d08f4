#pragma once

#include <nanobind/nanobind.h>

namespace roicrop::inflate {

void add_inflater(nanobind::module_& module);

}  // namespace roicrop::inflate
